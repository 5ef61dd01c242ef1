//! What `run`, `leaks` and `check` share: collecting a program's faults and leaks, and giving a verdict.

mod children;
mod collector;
mod faults;
mod json;
mod leaks;
mod sarif;
mod unguarded;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use slimguard::OnFault;

use crate::launch::{Finished, Launch, Plan};
use crate::os::Exit;
use crate::output::Output;
use crate::sites::Wrappers;
use crate::suppress::{self, Subject, Suppressions};
use crate::symbols::Symbols;
use crate::text::{self, printable};
use children::Unchecked;
use collector::Collector;
use faults::Faults;
use leaks::Leaks;
use unguarded::Unguarded;

/// The reports that a process may write in 10 seconds while we count them. An endless run of
/// faults then adds about a megabyte a second to its log.
const REPORT_LIMIT: &str = "10000";

/// With few reports of each fault, one in a loop leaves room for the others.
const CHECK_DEFAULTS: [(&str, &str); 5] = [
    ("show_command", "on"),
    ("repeat_limit", "200"),
    ("report_limit", "100000"),
    ("on_fault", "report"),
    ("resume_segv", "on"),
];

#[derive(clap::Args)]
pub struct Checks {
    /// Exit with this status if any process had a fault, or lost blocks where those are looked for
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    error_exitcode: Option<u8>,
    /// Write the report as JSON, to standard output unless --output is given
    #[arg(long)]
    json: bool,
    /// Write the report to a file, apart from the program's output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the findings to a file as SARIF, for a code-scanning service
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Check only the programs with this name; * and ? are wild; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = NonEmpty::new())]
    only: Vec<String>,
    /// Ignore findings with this text in a function, file or module of a stack; * and ? are wild
    #[arg(long, value_name = "PATTERN", value_parser = NonEmpty::new())]
    suppress: Vec<String>,
    /// Read such patterns from a file, one to a line, or a Valgrind suppression file
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Blame the callers of this function, such as xmalloc; * and ? are wild; may be repeated
    #[arg(long, value_name = "FUNCTION", value_parser = NonEmpty::new())]
    wrapper: Vec<String>,
    #[command(flatten)]
    launch: Launch,
}

/// What a command looks for. With [`Subject::Both`], every check is on.
pub struct Search {
    pub subject: Subject,
    /// Options that override the user's.
    pub options: Vec<String>,
    /// The file for suppressions that hide the findings.
    pub new_suppressions: Option<PathBuf>,
}

impl Search {
    pub fn plain(subject: Subject) -> Self {
        Self { subject, options: Vec::new(), new_suppressions: None }
    }
}

struct Findings {
    faults: Faults,
    /// `run` has none.
    leaks: Option<Leaks>,
    /// What escaped the checks. Only `check` knows.
    gaps: Option<(Unguarded, Vec<Unchecked>)>,
    suppressions: Suppressions,
    /// Whether all that was to be checked is known to have been.
    is_complete: bool,
}

impl Checks {
    pub fn run(&self, search: &Search) -> Result<Exit> {
        let (subject, is_check) = (search.subject, search.subject == Subject::Both);
        let suppressions = Suppressions::new(&self.suppress, &self.suppressions, subject)?;
        let [output, sarif, new_suppressions] = self.open_outputs(search)?;
        let counts_faults = is_check
            || self.json
            || self.error_exitcode.is_some()
            || self.sarif.is_some()
            || (self.output.is_some() && subject == Subject::Faults)
            || suppressions.has_any_for_faults();
        let notes = is_check
            .then(tempfile::NamedTempFile::new)
            .transpose()
            .context("cannot make a temporary file")?;
        let plan = Plan {
            children: notes.as_ref().map(|file| file.path()),
            ..self.plan(search, counts_faults, suppressions.depth())
        };
        let mut collector =
            Collector::new(subject, counts_faults, suppressions, Wrappers::new(&self.wrapper));
        let finished = self.launch.follow(&plan, &mut |lines, s| collector.take(lines, s))?;
        let Collector {
            mut suppressions, wrappers, faults, leak_reports: reports, unguarded, ..
        } = collector;

        let leaks = (subject != Subject::Faults)
            .then(|| Leaks::new(&reports, &mut suppressions, &wrappers, &mut Symbols::default()));
        let is_whole = reports.iter().all(|report| report.complete);
        let is_checked = leaks.is_none()
            || reports.iter().any(|r| r.process.pid == finished.pid || !self.only.is_empty());
        let missed_the_program = finished.none_matched || finished.is_unserved && plan.needs_log;
        let is_complete = is_whole && is_checked && !missed_the_program;
        let unchecked =
            plan.children.map(|notes| children::unchecked(notes, &self.only)).transpose()?;
        let gaps = unchecked.map(|unchecked| (unguarded, unchecked));
        let mut findings = Findings { faults, leaks, gaps, suppressions, is_complete };

        let entries = new_suppressions.as_ref().map(|_| findings.entries_to_hide(&wrappers));
        let document = sarif.as_ref().map(|_| sarif::document(&findings, &wrappers));
        if is_check {
            findings.faults.merge_by_site();
            findings.leaks.iter_mut().for_each(Leaks::merge_by_site);
        }
        if is_check || counts_faults && (findings.faults.any() || findings.faults.suppressed != 0) {
            text::to_stderr(&findings.faults.summary());
        }
        self.write(&findings, subject, output)?;
        if let Some((file, document)) = sarif.zip(document) {
            file.write(format!("{document:#}\n"))?;
        }
        if let Some((file, entries)) = new_suppressions.zip(entries) {
            suppress::save(file, &entries, &self.suppressions)?;
        }
        findings.warn(&finished);
        if !is_whole {
            text::warn("a leak report was cut short, so there may be more leaks");
        }
        if !is_checked && !missed_the_program {
            text::warn(format_args!(
                "the program {} without a leak report: the check runs in exit(), which a signal or \
                 _exit() skips; -o leaks_signal=40 lets you ask for one earlier",
                finished.exit
            ));
        }

        let has_leaks = findings.leaks.as_ref().is_some_and(|leaks| leaks.lost.blocks != 0);
        match self.error_exitcode.or(is_check.then_some(1)) {
            Some(code) if has_leaks || findings.faults.any() => Ok(Exit::Code(code.into())),
            _ if finished.exit != Exit::SUCCESS => Ok(finished.exit),
            _ if missed_the_program => Ok(Exit::Code(2)),
            _ if has_leaks => Ok(Exit::Code(1)),
            _ if findings.leaks.is_some() && (reports.is_empty() || !is_whole) => {
                bail!("the leak check did not finish")
            }
            _ => Ok(Exit::SUCCESS),
        }
    }

    fn open_outputs(&self, search: &Search) -> Result<[Option<Output>; 3]> {
        let open = |path: &Option<PathBuf>| path.as_deref().map(Output::open).transpose();
        let files = [open(&self.output)?, open(&self.sarif)?, open(&search.new_suppressions)?];
        let flags = ["--output", "--sarif", "--gen-suppressions"];
        for (a, b) in [(0, 1), (0, 2), (1, 2)] {
            let is_same =
                files[a].as_ref().zip(files[b].as_ref()).is_some_and(|(a, b)| a.is_same_file(b));
            ensure!(!is_same, "{} and {} name the same file", flags[a], flags[b]);
        }
        Ok(files)
    }

    fn plan(&self, search: &Search, counts_faults: bool, depth: usize) -> Plan<'_> {
        let (has_leaks, is_check) =
            (search.subject != Subject::Faults, search.subject == Subject::Both);
        let mut plan = Plan {
            required: search.options.clone(),
            only: &self.only,
            needs_log: counts_faults || has_leaks,
            has_log_for_each_process: has_leaks,
            awaits_orphans: is_check || self.error_exitcode.is_some(),
            ..Plan::default()
        };
        plan.required.extend(has_leaks.then(|| "leaks=on".into()));
        if is_check {
            // Unoptimised C++ has a dozen frames of its library inside the caller's.
            (plan.preset, plan.depth) = (Some("debug"), 30);
            plan.defaults = &CHECK_DEFAULTS;
        } else if counts_faults {
            plan.defaults = &[("show_command", "on"), ("report_limit", REPORT_LIMIT)];
        }
        plan.depth = plan.depth.max(depth.min(64) as u8);
        plan
    }

    fn write(&self, findings: &Findings, subject: Subject, output: Option<Output>) -> Result<()> {
        // With no check behind it, the text would read as a pass.
        let leaks = findings.leaks.as_ref().filter(|leaks| leaks.processes != 0).map(Leaks::text);
        let report = match subject {
            _ if self.json => Some(format!("{:#}\n", json::document(findings))),
            Subject::Faults | Subject::Both if output.is_some() => {
                let reports = findings.faults.found.iter().map(|fault| &*fault.text);
                let gaps = findings
                    .warnings_of_gaps()
                    .into_iter()
                    .map(|line| format!("slimguard: warning: {line}\n"));
                Some(
                    reports.collect::<String>()
                        + &findings.faults.summary()
                        + &leaks.unwrap_or_default()
                        + &gaps.collect::<String>(),
                )
            }
            _ => leaks,
        };
        match (report, output) {
            (None, _) => {}
            (Some(report), Some(file)) if self.json => file.write(report)?,
            (Some(report), Some(file)) => {
                file.write(anstream::adapter::strip_str(&report).to_string())?
            }
            (Some(report), None) if self.json => io::stdout().write_all(report.as_bytes())?,
            (Some(report), None) => text::to_stderr(&report),
        }
        Ok(())
    }
}

impl Findings {
    fn entries_to_hide(&self, wrappers: &Wrappers) -> Vec<String> {
        let faults = self.faults.found.iter().map(|fault| (&*fault.first.kind, fault.blamed()));
        let leaks = self
            .leaks
            .iter()
            .flat_map(|leaks| &leaks.found)
            .flat_map(|leak| &leak.stacks)
            .map(|stack| ("leak", &stack[..]));
        let entry =
            |(kind, stack): (&str, _)| suppress::entry(kind, stack, wrappers.outside(stack).len());
        faults.chain(leaks).map(entry).collect()
    }

    fn warnings_of_gaps(&self) -> Vec<String> {
        let Some((unguarded, unchecked)) = &self.gaps else { return Vec::new() };
        unguarded.warning().into_iter().chain(unchecked.iter().map(Unchecked::warning)).collect()
    }

    /// Says what keeps the findings from being the whole story.
    fn warn(&self, finished: &Finished) {
        for unused in self.suppressions.unused() {
            let origin =
                unused.origin.as_ref().map(|(path, n)| format!(" at {}:{n}", path.display()));
            let line = format!("unused suppression{}: {}", origin.unwrap_or_default(), unused.text);
            text::say(text::BOLD, printable(&line));
        }
        self.warnings_of_gaps().into_iter().for_each(text::warn);
        let has_crashed =
            matches!(finished.exit, Exit::Signal(libc::SIGSEGV | libc::SIGBUS | libc::SIGABRT));
        if self.faults.suppressed != 0 && finished.options.on_fault() == OnFault::Abort {
            text::warn(
                "a suppressed fault still ends its process, unless -o on_fault=report is given",
            );
        } else if self.faults.suppressed != 0 && has_crashed && !self.faults.any() {
            text::warn(
                "a suppressed fault may have led to the crash: its call was blocked, or it read zeros",
            );
        } else if finished.options.exact() && finished.exit != Exit::SUCCESS && !self.faults.any() {
            text::warn(
                "--exact misaligns blocks, which can make a correct program fail; try without it",
            );
        }
    }
}
