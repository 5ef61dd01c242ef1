//! A queue, first in, first out.

use crate::sys::PackedVec;

pub(super) struct Queue<T> {
    /// Newest first.
    older: PackedVec<T>,
    newer: PackedVec<T>,
}

impl<T> Queue<T> {
    pub(super) const fn new() -> Self {
        Self { older: PackedVec::new(), newer: PackedVec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.older.len() + self.newer.len()
    }

    /// Makes sure that the next `push` succeeds.
    pub(super) fn reserve(&mut self) -> Option<()> {
        self.newer.reserve(1)
    }

    pub(super) fn push(&mut self, value: T) -> Result<(), T> {
        self.newer.push_within_capacity(value)
    }

    pub(super) fn oldest(&self) -> Option<&T> {
        self.older.last().or(self.newer.first())
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        if self.older.is_empty() {
            core::mem::swap(&mut self.older, &mut self.newer);
            self.older.reverse();
        }
        self.older.pop()
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.older.retain(&keep);
        self.newer.retain(&keep);
    }
}
