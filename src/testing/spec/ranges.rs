//! Sets of addresses.

use core::ops::Range;
use std::vec::Vec;

/// Runs that neither overlap nor touch, from the highest down, which is how mappings are added.
#[derive(Clone, Default)]
pub(super) struct Ranges(Vec<Range<usize>>);

impl Ranges {
    pub(super) fn runs(&self) -> usize {
        self.0.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    /// The positions of the runs that reach into `range`, which is not empty.
    fn positions(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.0.partition_point(|run| run.start >= range.end);
        first..first + self.0[first..].iter().take_while(|run| run.end > range.start).count()
    }

    /// The runs that reach into `range`, whole, from the highest down.
    pub(super) fn meeting(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let below = &self.0[self.0.partition_point(|run| run.start >= range.end)..];
        below.iter().cloned().take_while(move |run| run.end > range.start && !range.is_empty())
    }

    /// The parts of the set that lie in `range`.
    pub(super) fn within(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Range { start, end } = range;
        self.meeting(range).map(move |run| run.start.max(start)..run.end.min(end))
    }

    pub(super) fn meets(&self, range: Range<usize>) -> bool {
        !self.0.is_empty() && self.meeting(range).next().is_some()
    }

    /// The lowest member in `range`.
    pub(super) fn first_in(&self, range: Range<usize>) -> Option<usize> {
        Some(self.within(range).last()?.start)
    }

    /// The end of the run that has `address`.
    pub(super) fn end_of_run(&self, address: usize) -> Option<usize> {
        let run = self.0.get(self.0.partition_point(|run| run.start > address))?;
        (run.end > address).then_some(run.end)
    }

    pub(super) fn covers(&self, range: Range<usize>) -> bool {
        range.is_empty() || self.end_of_run(range.start) >= Some(range.end)
    }

    pub(super) fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            let touched = self.positions(&(range.start - 1..range.end + 1));
            let join = |a: Range<usize>, b: &Range<usize>| a.start.min(b.start)..a.end.max(b.end);
            let joined = self.0[touched.clone()].iter().fold(range, join);
            self.0.splice(touched, [joined]);
        }
    }

    pub(super) fn remove(&mut self, range: Range<usize>) {
        if self.meets(range.clone()) {
            let met = self.positions(&range);
            let ends = [range.end..self.0[met.start].end, self.0[met.end - 1].start..range.start];
            self.0.splice(met, ends.into_iter().filter(|end| !end.is_empty()));
        }
    }
}
