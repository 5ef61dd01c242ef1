//! Sets of addresses.

use core::ops::Range;
use std::collections::BTreeMap;
use std::vec::Vec;

/// The start and end of runs that neither overlap nor touch.
#[derive(Clone, Default)]
pub(super) struct Ranges(BTreeMap<usize, usize>);

impl Ranges {
    pub(super) fn runs(&self) -> usize {
        self.0.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    /// The runs that reach into `range`, whole, from the highest down.
    pub(super) fn meeting(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let below = self.0.range(..range.end).rev().map(|(&start, &end)| start..end);
        below.take_while(move |run| run.end > range.start && !range.is_empty())
    }

    /// The parts of the set that lie in `range`.
    pub(super) fn within(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let clip = |run: Range<usize>| run.start.max(range.start)..run.end.min(range.end);
        self.meeting(range.clone()).map(clip).collect()
    }

    fn last_meeting(&self, range: Range<usize>) -> Option<Range<usize>> {
        if self.0.is_empty() { None } else { self.meeting(range).next() }
    }

    pub(super) fn meets(&self, range: Range<usize>) -> bool {
        self.last_meeting(range).is_some()
    }

    /// The lowest member in `range`.
    pub(super) fn first_in(&self, range: Range<usize>) -> Option<usize> {
        Some(self.meeting(range.clone()).last()?.start.max(range.start))
    }

    /// The end of the run that has `address`.
    pub(super) fn end_of_run(&self, address: usize) -> Option<usize> {
        self.0.range(..=address).next_back().map(|(_, &end)| end).filter(|&end| end > address)
    }

    pub(super) fn covers(&self, range: Range<usize>) -> bool {
        range.is_empty() || self.end_of_run(range.start) >= Some(range.end)
    }

    pub(super) fn insert(&mut self, mut range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        while let Some(run) = self.last_meeting(range.start - 1..range.end + 1) {
            self.0.remove(&run.start);
            range = range.start.min(run.start)..range.end.max(run.end);
        }
        self.0.insert(range.start, range.end);
    }

    pub(super) fn remove(&mut self, range: Range<usize>) {
        while let Some(run) = self.last_meeting(range.clone()) {
            self.0.remove(&run.start);
            let ends = [(run.start, range.start), (range.end, run.end)];
            self.0.extend(ends.into_iter().filter(|(start, end)| start < end));
        }
    }
}
