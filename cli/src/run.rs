//! `slimguard run`, and the launch that `leaks` and `trace` share with it.

use std::env::{self, VarError};
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::os::{Child, Exit};
use crate::report::{LeakReport, Logs};
use crate::{library, preload, text};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard run -- ./app input.txt
  slimguard run --preset debug -- ./app       give each block a guard page
  slimguard run -o on_fault=report -- ./app   block each fault and go on
  slimguard run -o help=on -- true            list the options")]
pub struct Args {
    #[command(flatten)]
    launch: Launch,
}

pub fn run(args: &Args) -> Result<Exit> {
    Ok(args.launch.start(&[], false)?.exit)
}

#[derive(clap::Args)]
pub struct Launch {
    /// The set of defences to start from
    #[arg(long, value_parser = ["light", "default", "strict", "debug"])]
    preset: Option<String>,
    /// Set an allocator option; may be repeated
    #[arg(short = 'o', long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub struct Finished {
    pub pid: i32,
    pub exit: Exit,
    pub leaks: Vec<LeakReport>,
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
    /// Runs the program to its end, showing its reports as they come. `required` options override
    /// the user's. With `collect_leaks`, leak reports are returned instead of shown.
    pub fn start(&self, required: &[String], collect_leaks: bool) -> Result<Finished> {
        self.start_with_depth(16, required, collect_leaks)
    }

    /// As [`start`](Self::start), with this `stack_depth` unless the user gives one.
    pub fn start_with_depth(
        &self,
        depth: u8,
        required: &[String],
        collect_leaks: bool,
    ) -> Result<Finished> {
        let mut options = vec![inherited_options()?];
        options.extend(self.preset.iter().map(|preset| format!("preset={preset}")));
        for option in &self.options {
            preload::check_options(option).with_context(|| about_option(option))?;
            options.push(option.clone());
        }
        for (key, value) in [("stack_depth", &*depth.to_string()), ("explain_segv", "on")] {
            if !sets(&options, key) {
                options.push(format!("{key}={value}"));
            }
        }
        let mut logs = Logs::new(collect_leaks)?;
        if sets(&options, "log") {
            ensure!(!collect_leaks, "`leaks` reads the log itself; remove the log option");
        } else {
            options.push(path_option("log", &logs.path())?);
        }
        options.extend_from_slice(required);
        options.retain(|option| !option.is_empty());
        let options = options.join(",");
        preload::check_options(&options)?;
        preload::check_program(&self.command[0])?;

        let mut command = preload::command(&self.command);
        preload::add(&mut command, &library::unpack()?);
        let child = Child::spawn(command.env(preload::OPTIONS, options))?;
        let usage = child.wait(Duration::from_millis(100), || logs.poll())?;
        Ok(Finished { pid: child.pid, exit: usage.exit, leaks: logs.finish() })
    }
}
