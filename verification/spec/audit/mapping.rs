//! The invariants of the mapping of a large block.

use super::{Fence, MOVED, Mapping, Unfenced};
use crate::spec::audit::{Census, guards_are_complete};
use crate::spec::system::system;

pub(in crate::sys) fn moved() -> usize {
    MOVED.load(crate::sync::Relaxed)
}

impl Mapping {
    pub(crate) fn audit(&self, census: &mut Census) {
        census.splits += self.fences.iter().filter(|&&fence| fence == Fence::Protected).count();
        census.moved += usize::from(self.is_moved);
        census.mappings.push(self.range());
        if self.data().is_empty() {
            return;
        }
        assert!(system().is_open(self.data()), "the data of {self:x?} is inaccessible");
        for ((start, len), fence) in self.guards().into_iter().zip(self.fences) {
            let is_closed = system().is_closed(start..start + len);
            let is_excused = match fence {
                Fence::Open => !guards_are_complete(),
                // Only a call on several pages can fail half-way.
                _ => len > super::page_size() && system().failures > 0,
            };
            assert!(len > 0 && (is_closed || is_excused), "{self:x?} lacks a guard");
        }
    }
}

impl Unfenced {
    pub(crate) fn audit(&self, census: &mut Census) {
        assert!(system().is_open(self.0.range()));
        self.0.audit(census);
    }
}
