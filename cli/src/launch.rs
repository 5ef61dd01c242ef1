//! Runs a program on the allocator, with the user's options and a command's.

use std::env::{self, VarError};
use std::ffi::OsString;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use slimguard::{CheckCopies, Options};

use crate::logs::{self, Logs, Receiver};
use crate::os::{self, Child, Exit};
use crate::{library, preload, text};

const UNSERVED: &str = "slimguard: this program is not served (pid ";
const POLL: Duration = Duration::from_millis(100);
/// Long enough for a background job to end, and no burden where a build leaves a daemon behind.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Launch {
    /// The set of defences to start from
    #[arg(long, value_parser = ["fast", "light", "default", "strict", "debug"])]
    preset: Option<String>,
    /// Set an allocator option; may be repeated
    #[arg(short = 'o', long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// What a command asks of a launch.
pub struct Plan<'a> {
    /// The preset, unless the command line gives one.
    pub preset: Option<&'a str>,
    /// The `stack_depth`, unless the user gives one.
    pub depth: u8,
    /// More options that the user's override.
    pub defaults: &'a [(&'a str, &'a str)],
    /// Options that override the user's.
    pub required: Vec<String>,
    /// The programs that get the options, or none for all.
    pub only: &'a [String],
    /// Whether the user may not send the log elsewhere.
    pub needs_log: bool,
    pub has_log_for_each_process: bool,
    /// Whether to go on reading for a while if descendants outlive the program.
    pub awaits_orphans: bool,
    /// The file in which processes note the programs that they start.
    pub children: Option<&'a Path>,
}

impl Default for Plan<'_> {
    fn default() -> Self {
        Self {
            preset: None,
            depth: 16,
            defaults: &[],
            required: Vec::new(),
            only: &[],
            needs_log: false,
            has_log_for_each_process: false,
            awaits_orphans: false,
            children: None,
        }
    }
}

pub struct Finished {
    pub pid: i32,
    pub exit: Exit,
    pub options: Options,
    /// Whether [`Plan::only`] is known to have left out every program.
    pub none_matched: bool,
    /// Whether the program, or one that `only` names, has a `malloc` of its own.
    pub is_unserved: bool,
}

/// The options in our own environment, which those on the command line override.
pub fn inherited_options() -> Result<String> {
    let text = match env::var(preload::OPTIONS) {
        Err(VarError::NotUnicode(_)) => bail!("{} is not UTF-8", preload::OPTIONS),
        text => text.unwrap_or_default(),
    };
    preload::check_options(&text).context(preload::OPTIONS)?;
    Ok(text)
}

pub fn path_option(key: &str, path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains('"'));
    let text = text.with_context(|| format!("{path:?} must be UTF-8, without double quotes"))?;
    Ok(format!("{key}=\"{text}\""))
}

/// Names a refused `-o`, with a hint for the two likely slips.
fn about_option(option: &str) -> String {
    let hint = match option.split_once('=') {
        None if option.contains(['.', '/']) => " (-o sets an allocator option, not a file)",
        Some((_, value)) if value.contains(' ') => " (a value with a space needs double quotes)",
        _ => "",
    };
    format!("-o {}{hint}", text::printable(option))
}

fn sets(options: &[String], key: &str) -> bool {
    // Every second piece between quotes is the inside of a value.
    let unquoted = options.iter().flat_map(|text| text.split('"').step_by(2));
    unquoted
        .flat_map(|text| text.split([',', ':', ' ']))
        .filter_map(|option| option.split('=').next())
        .any(|name| name.replace('-', "_").eq_ignore_ascii_case(key))
}

impl Launch {
    /// Those that `-o` gave.
    pub fn own_options(&self) -> &[String] {
        &self.options
    }

    /// Runs the program to its end, showing its reports as they come.
    pub fn start(&self, plan: &Plan) -> Result<Finished> {
        self.follow(plan, &mut logs::show)
    }

    /// Runs the program to its end, giving its reports to `receive`.
    pub fn follow(&self, plan: &Plan, receive: Receiver) -> Result<Finished> {
        let mut logs = Logs::new()?;
        let mut options = self.options(plan)?;
        let reads_log = !sets(&options, "log");
        ensure!(
            reads_log || !plan.needs_log,
            "the command reads the log itself; remove the log option"
        );
        if reads_log {
            options.push(path_option("log", &logs.path(plan.has_log_for_each_process))?);
        }
        options.extend_from_slice(&plan.required);
        options.retain(|option| !option.is_empty());
        let options = options.join(",");
        let parsed = preload::check_options(&options)?;

        let mut command = preload::command(&self.command);
        if plan.only.is_empty() {
            preload::check_program(&self.command[0])?;
            command.env_remove(preload::ONLY);
        } else {
            command.env(preload::ONLY, plan.only.join("\n"));
        }
        match plan.children {
            Some(file) => command.env(preload::CHILDREN, file),
            None => command.env_remove(preload::CHILDREN),
        };
        let checks_more = plan.children.is_some() || parsed.check_copies() == CheckCopies::All;
        preload::add(
            &mut command,
            &library::unpack(if checks_more { &library::CHECKING } else { &library::SHARED })?,
        );
        if plan.awaits_orphans {
            os::adopt_orphans();
        }
        let child = Child::spawn(command.env(preload::OPTIONS, options))?;
        let (own, mut is_unserved) = (format!("{UNSERVED}{})", child.pid), false);
        let start = if plan.only.is_empty() { &own } else { UNSERVED };
        let receive: Receiver = &mut |lines, symbols| {
            is_unserved |= lines.iter().any(|line| line.starts_with(start));
            receive(lines, symbols);
        };
        let exit = child.wait(POLL, || logs.read(false, receive))?.exit;
        if plan.awaits_orphans {
            await_orphans();
        }
        logs.read(true, receive);
        let none_matched = !plan.only.is_empty() && reads_log && logs.is_empty();
        if none_matched {
            text::warn("no program matched --only, so nothing was checked");
        }
        Ok(Finished { pid: child.pid, exit, options: parsed, none_matched, is_unserved })
    }

    /// The user's options, and then the defaults for those that they left out.
    fn options(&self, plan: &Plan) -> Result<Vec<String>> {
        let mut options = vec![inherited_options()?];
        options.extend(
            self.preset.as_deref().or(plan.preset).map(|preset| format!("preset={preset}")),
        );
        for option in &self.options {
            preload::check_options(option).with_context(|| about_option(option))?;
            options.push(option.clone());
        }
        let depth = plan.depth.to_string();
        for (key, value) in
            [("stack_depth", &*depth), ("explain_segv", "on")].iter().chain(plan.defaults)
        {
            if !sets(&options, key) {
                options.push(format!("{key}={value}"));
            }
        }
        Ok(options)
    }
}

fn await_orphans() {
    let began = Instant::now();
    while os::has_orphans() {
        if began.elapsed() > ORPHAN_PATIENCE {
            return text::warn(
                "processes of the program still run; what they do now is not checked",
            );
        }
        thread::sleep(POLL / 10);
    }
}
