//! The invariants of the mapping of a large block.

use super::closed::Closed;
use super::{Guard, Mapping, OWN, Purpose};
use crate::sync::Relaxed;
use crate::testing::spec::audit::{Census, guards_are_complete};
use crate::testing::spec::system::{machine, system};

/// What a crowded machine's budget of mappings starts with: all but three for ordinary blocks.
fn spent_at_start() -> usize {
    if machine().is_crowded { Purpose::Any as usize - 3 } else { 0 }
}

pub(crate) fn start_budget() {
    OWN.store(spent_at_start(), Relaxed);
}

pub(in crate::sys) fn own() -> usize {
    OWN.load(Relaxed) - spent_at_start()
}

impl Mapping {
    /// Whether it is a cell that is given up when its block goes.
    pub(crate) fn is_never_renewed(&self) -> bool {
        self.closure.is_some_and(|closure| closure.is_spoiled)
            || self.own.is_none() && !super::cells::can_be_renewed(self.start)
    }

    pub(crate) fn audit(&self, census: &mut Census) {
        census.splits += self.guards.iter().filter(|&&guard| guard == Guard::Protected).count();
        census.own += usize::from(self.own.is_some());
        census.cells.extend(self.own.is_none().then(|| self.range()));
        census.mappings.push(self.range());
        if self.data().is_empty() {
            return;
        }
        census.splitting += usize::from(self.closure.is_some_and(|it| it.by == Guard::Protected));
        assert!(system().is_open(self.data()), "the data of {self:x?} is inaccessible");
        for ((start, len), guard) in self.guard_ranges().into_iter().zip(self.guards) {
            let is_closed = system().is_closed(start..start + len);
            let is_excused = match guard {
                _ if self.closure.is_some() => false,
                Guard::Absent => !guards_are_complete(),
                // Only a call on several pages can fail half-way.
                _ => len > super::page_size() && system().failures > 0,
            };
            assert!(len > 0 && (is_closed || is_excused), "{self:x?} lacks a guard");
        }
    }
}

impl Closed {
    pub(crate) fn audit(&self, census: &mut Census) {
        assert!(system().is_closed(self.0.range()));
        self.0.audit(census);
    }
}
