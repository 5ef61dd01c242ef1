//! Takes the library's messages while the program runs.

use super::faults::Faults;
use super::leaks::Leaks;
use super::unguarded::Unguarded;
use crate::report::{FaultReport, LeakReport, REPEATING, WITHHOLDING};
use crate::sites::Wrappers;
use crate::suppress::{Subject, Suppressions};
use crate::symbols::Symbols;
use crate::{logs, text};

pub struct Collector {
    subject: Subject,
    /// Whether faults are counted for a verdict, and not only shown.
    counts_faults: bool,
    pub suppressions: Suppressions,
    pub wrappers: Wrappers,
    pub faults: Faults,
    pub leak_reports: Vec<LeakReport>,
    pub unguarded: Unguarded,
}

impl Collector {
    pub fn new(
        subject: Subject,
        counts_faults: bool,
        suppressions: Suppressions,
        wrappers: Wrappers,
    ) -> Self {
        let (faults, leak_reports, unguarded) = Default::default();
        Self { subject, counts_faults, suppressions, wrappers, faults, leak_reports, unguarded }
    }

    pub fn take(&mut self, lines: &[String], symbols: &mut Symbols) {
        if self.subject != Subject::Faults
            && let Some(report) = LeakReport::parse(lines)
        {
            self.take_leaks(report, symbols);
        } else if let Some(report) = FaultReport::parse(lines).filter(|_| self.counts_faults) {
            let (suppressions, wrappers) = (&mut self.suppressions, &self.wrappers);
            let fault = self.faults.add((report, lines), suppressions, wrappers, symbols);
            let new = fault.filter(|it| {
                it.count == 1 && (it.is_first_at_site || self.subject != Subject::Both)
            });
            new.inspect(|fault| text::to_stderr(&fault.text));
        } else if self.counts_faults && lines.iter().any(|line| line.starts_with(REPEATING)) {
            self.faults.has_more_repeats = true;
        } else if self.subject != Subject::Both || self.unguarded.take(lines).is_none() {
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
