//! The faults of many processes, with repeats merged.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::logs;
use crate::report::FaultReport;
use crate::sites::{self, Line, Wrappers};
use crate::suppress::{Finding, Suppressions};
use crate::symbols::{Frame, Place, Symbols};
use crate::text::{self, BOLD};

/// The faults of one kind that have the same stacks.
pub struct Fault {
    pub first: FaultReport,
    /// The first report, as the user sees it.
    pub text: String,
    pub count: u64,
    pub pids: BTreeSet<i32>,
    pub site: Place,
    /// Whether no earlier fault has its kind and site.
    pub is_first_at_site: bool,
    /// As in [`FaultReport::stacks`].
    pub stacks: [Vec<Place>; 3],
}

impl Fault {
    /// The stack that has its site.
    pub fn blamed(&self) -> &[Place] {
        &self.stacks[self.first.blamed()]
    }
}

#[derive(Default)]
pub struct Faults {
    /// In the order of their first reports.
    pub found: Vec<Fault>,
    pub suppressed: u64,
    /// Whether a process had more faults than it reported.
    pub withheld: bool,
    /// Whether a fault that was reported happened more often than that.
    pub has_more_repeats: bool,
    /// Where each is in `found`, or none if it is suppressed.
    index: HashMap<(String, [Vec<Frame>; 3]), Option<usize>>,
    sites: HashSet<(String, Line)>,
}

impl Faults {
    /// Counts the report in `lines`, and gives the fault that it belongs to unless that is suppressed.
    pub fn add(
        &mut self,
        (report, lines): (FaultReport, &[String]),
        suppressions: &mut Suppressions,
        wrappers: &Wrappers,
        symbols: &mut Symbols,
    ) -> Option<&Fault> {
        let (pid, key) = (report.process.pid, (report.kind.clone(), report.stacks.clone()));
        let index = *self.index.entry(key).or_insert_with(|| {
            let stacks = report.stacks.each_ref().map(|frames| symbols.resolve_stack(frames));
            if suppressions.hide(Finding::Fault { report: &report, stacks: &stacks }) {
                return None;
            }
            let (site, text) =
                (wrappers.site(&stacks[report.blamed()]), logs::render(lines, symbols));
            let is_first_at_site = self.sites.insert((report.kind.clone(), Line::of(&site)));
            let pids = BTreeSet::new();
            self.found.push(Fault {
                first: report,
                text,
                count: 0,
                pids,
                site,
                is_first_at_site,
                stacks,
            });
            Some(self.found.len() - 1)
        });
        self.suppressed += u64::from(index.is_none());
        let fault = &mut self.found[index?];
        fault.count += 1;
        fault.pids.insert(pid);
        Some(fault)
    }

    /// Leaves one fault for each kind and site. No more can be added.
    pub fn merge_by_site(&mut self) {
        let key = |fault: &Fault| (fault.first.kind.clone(), Line::of(&fault.site));
        sites::merge(&mut self.found, key, |first, other| {
            first.count += other.count;
            first.pids.extend(other.pids);
        });
    }

    /// A fault that was withheld can't be known to be suppressed.
    pub fn any(&self) -> bool {
        !self.found.is_empty() || self.withheld
    }

    /// A line for each fault, and the totals.
    pub fn summary(&self) -> String {
        let mut text = String::new();
        for Fault { first, count, site, .. } in &self.found {
            let (kind, times) = (text::printable(&first.kind), text::count(*count, "time"));
            text += &format!("    {kind}, {times}, from {site}\n");
        }
        let total = text::count(self.found.iter().map(|fault| fault.count).sum(), "fault");
        let least = if self.withheld || self.has_more_repeats { "at least " } else { "" };
        format!("{BOLD}slimguard: {least}{total}{BOLD:#}, {} suppressed\n{text}", self.suppressed)
    }
}
