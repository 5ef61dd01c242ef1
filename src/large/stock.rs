//! The stock: pages of freed large blocks, moved to new addresses to save later page faults.
//!
//! It starts with no room at all, and gains some each time that a block is mapped after one was
//! dropped. So only a program that churns large blocks pays for it.

use super::mapping::Mapping;

const SLOTS: usize = 16;
const MOST_BYTES: usize = 32 << 20;

pub(crate) struct Stock {
    /// Oldest first.
    pub(super) mappings: [Option<Mapping>; SLOTS],
    allowance: usize,
    /// Bytes that were dropped and not yet mapped again.
    dropped: usize,
}

impl Stock {
    pub(super) const fn new() -> Self {
        Self { mappings: [None; SLOTS], allowance: 0, dropped: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.mappings.iter().flatten().map(|mapping| mapping.data().len()).sum()
    }

    /// Whether a freed block of this length is worth keeping.
    pub(super) fn wants(&mut self, len: usize) -> bool {
        if len > self.allowance && len <= MOST_BYTES {
            self.note_dropped(len);
        }
        len <= self.allowance
    }

    fn note_dropped(&mut self, len: usize) {
        self.dropped = (self.dropped + len).min(MOST_BYTES);
    }

    /// Adds a mapping, and returns the oldest if there was no slot.
    pub(super) fn add(&mut self, mapping: Mapping) -> Option<Mapping> {
        let evicted = if self.mappings[SLOTS - 1].is_some() { self.take_oldest() } else { None };
        if let Some(slot) = self.mappings.iter_mut().find(|slot| slot.is_none()) {
            *slot = Some(mapping);
        }
        evicted
    }

    /// Takes the mapping nearest to `len` bytes of data, within a factor of four.
    pub(super) fn take(&mut self, len: usize) -> Option<Mapping> {
        let lengths = self.mappings.iter().flatten().map(|mapping| mapping.data().len());
        let near = lengths.enumerate().filter(|&(_, has)| has / 4 <= len && len / 4 <= has);
        let Some((position, _)) = near.min_by_key(|&(_, has)| has.abs_diff(len)) else {
            if len <= self.dropped {
                self.dropped -= len;
                self.allowance = (self.allowance + len).min(MOST_BYTES);
            }
            return None;
        };
        self.remove(position)
    }

    /// Takes the oldest mapping if the stock is over its allowance.
    pub(super) fn take_excess(&mut self) -> Option<Mapping> {
        let oldest = if self.bytes() > self.allowance { self.take_oldest()? } else { return None };
        self.note_dropped(oldest.data().len());
        Some(oldest)
    }

    pub(super) fn take_oldest(&mut self) -> Option<Mapping> {
        self.remove(0)
    }

    fn remove(&mut self, position: usize) -> Option<Mapping> {
        let later = self.mappings.get_mut(position..)?;
        let mapping = later.first_mut()?.take();
        later.rotate_left(1);
        mapping
    }
}
