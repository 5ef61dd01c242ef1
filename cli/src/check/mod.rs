//! What `run` and `leaks` share: collecting a program's faults and leaks, and giving a verdict.

mod faults;
mod json;
mod leaks;
mod sarif;
mod sites;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser as NonEmpty;

use crate::launch::{Launch, Plan};
use crate::logs;
use crate::os::Exit;
use crate::output::Output;
use crate::report::{FaultReport, LeakReport, WITHHOLDING};
use crate::suppress::{Subject, Suppressions};
use crate::symbols::Symbols;
use crate::text::{self, printable};
use faults::Faults;
use leaks::Leaks;
use sites::Wrappers;

/// The reports that a process may write in 10 seconds while we count them. An endless run of
/// faults then adds about a megabyte a second to its log.
const REPORT_LIMIT: &str = "10000";

#[derive(clap::Args)]
pub struct Checks {
    /// Exit with this status if any process had a fault, or lost blocks under `leaks`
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

struct Findings {
    faults: Faults,
    /// Only `leaks` has them.
    leaks: Option<Leaks>,
    suppressions: Suppressions,
    /// Whether all that was to be checked is known to have been.
    is_complete: bool,
}

/// Takes the library's messages while the program runs.
struct Collector {
    subject: Subject,
    /// Whether faults are counted for a verdict, and not only shown.
    counts_faults: bool,
    suppressions: Suppressions,
    wrappers: Wrappers,
    faults: Faults,
    leak_reports: Vec<LeakReport>,
}

impl Collector {
    fn take(&mut self, lines: &[String], symbols: &mut Symbols) {
        if self.subject == Subject::Leaks
            && let Some(report) = LeakReport::parse(lines)
        {
            self.take_leaks(report, symbols);
        } else if let Some(report) = FaultReport::parse(lines).filter(|_| self.counts_faults) {
            let (suppressions, wrappers) = (&mut self.suppressions, &self.wrappers);
            let fault = self.faults.add((report, lines), suppressions, wrappers, symbols);
            fault.filter(|fault| fault.count == 1).inspect(|fault| text::to_stderr(&fault.text));
        } else {
            self.faults.withheld |= lines.iter().any(|line| line.starts_with(WITHHOLDING));
            logs::show(lines, symbols);
        }
    }

    fn take_leaks(&mut self, report: LeakReport, symbols: &mut Symbols) {
        let (pid, request) = (report.process.pid, report.request);
        if let Some(number) = request {
            let reports = std::slice::from_ref(&report);
            let leaks = Leaks::new(reports, &mut self.suppressions, &self.wrappers, symbols);
            text::say(text::BOLD, format_args!("leak check {number} of pid {pid}, as it runs:"));
            text::to_stderr(&leaks.text());
        }
        // A process's later report has all that its earlier ones had.
        self.leak_reports.retain(|old| {
            old.process.pid != pid || old.request.is_none() || old.request == request
        });
        self.leak_reports.push(report);
    }
}

impl Checks {
    pub fn run(&self, subject: Subject) -> Result<Exit> {
        let suppressions = Suppressions::new(&self.suppress, &self.suppressions, subject)?;
        let (output, sarif) = (open(&self.output)?, open(&self.sarif)?);
        if let (Some(output), Some(sarif)) = (&output, &sarif) {
            ensure!(!output.is_same_file(sarif), "--output and --sarif name the same file");
        }
        let counts_faults = self.json
            || self.error_exitcode.is_some()
            || self.sarif.is_some()
            || (self.output.is_some() && subject == Subject::Faults)
            || suppressions.has_any_for_faults();
        let plan = self.plan(subject, counts_faults, suppressions.depth());
        let (wrappers, faults) = (Wrappers::new(&self.wrapper), Faults::default());
        let leak_reports = Vec::new();
        let mut collector =
            Collector { subject, counts_faults, suppressions, wrappers, faults, leak_reports };
        let finished = self.launch.follow(&plan, &mut |lines, s| collector.take(lines, s))?;
        let Collector { mut suppressions, wrappers, faults, leak_reports: reports, .. } = collector;

        let leaks = (subject == Subject::Leaks)
            .then(|| Leaks::new(&reports, &mut suppressions, &wrappers, &mut Symbols::default()));
        let is_whole = reports.iter().all(|report| report.complete);
        let is_checked = leaks.is_none()
            || reports.iter().any(|r| r.process.pid == finished.pid || !self.only.is_empty());
        let missed_the_program = finished.none_matched || finished.is_unserved && plan.needs_log;
        let is_complete = is_whole && is_checked && !missed_the_program;
        let findings = Findings { faults, leaks, suppressions, is_complete };
        if findings.faults.suppressed != 0 && finished.aborts_on_fault {
            text::warn(
                "a suppressed fault still ends its process, unless -o on_fault=report is given",
            );
        }
        if counts_faults && (findings.faults.any() || findings.faults.suppressed != 0) {
            text::to_stderr(&findings.faults.summary());
        }
        self.write(&findings, output, sarif)?;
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
        match self.error_exitcode {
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

    fn plan(&self, subject: Subject, counts_faults: bool, depth: usize) -> Plan<'_> {
        let is_for_leaks = subject == Subject::Leaks;
        let mut plan = Plan {
            only: &self.only,
            needs_log: counts_faults || is_for_leaks,
            has_log_for_each_process: is_for_leaks,
            awaits_orphans: self.error_exitcode.is_some(),
            ..Plan::default()
        };
        plan.depth = plan.depth.max(depth.min(64) as u8);
        plan.required.extend(is_for_leaks.then(|| "leaks=on".into()));
        if counts_faults {
            plan.defaults = &[("show_command", "on"), ("report_limit", REPORT_LIMIT)];
        }
        plan
    }

    fn write(
        &self,
        findings: &Findings,
        output: Option<Output>,
        sarif: Option<Output>,
    ) -> Result<()> {
        let report = match &findings.leaks {
            _ if self.json => Some(format!("{:#}\n", json::document(findings))),
            // With no check behind it, the text would read as a pass.
            Some(leaks) => (leaks.processes != 0).then(|| leaks.text()),
            None if output.is_some() => {
                let reports = findings.faults.found.iter().map(|fault| &*fault.text);
                Some(reports.collect::<String>() + &findings.faults.summary())
            }
            None => None,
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
        for unused in findings.suppressions.unused() {
            let origin =
                unused.origin.as_ref().map(|(path, n)| format!(" at {}:{n}", path.display()));
            let line = format!("unused suppression{}: {}", origin.unwrap_or_default(), unused.text);
            text::say(text::BOLD, printable(&line));
        }
        sarif.map_or(Ok(()), |file| file.write(format!("{:#}\n", sarif::document(findings))))
    }
}

fn open(path: &Option<PathBuf>) -> Result<Option<Output>> {
    path.as_deref().map(Output::open).transpose()
}
