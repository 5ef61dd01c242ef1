//! The stock: wiped pages of freed large blocks, moved to new addresses to save later page faults.
//!
//! It starts with no room at all, and gains some each time that a block is mapped after one was
//! dropped. So only a program that churns large blocks pays for it.

#[cfg(any(test, fuzzing))]
mod audit;

use crate::beacon::{SPARE_BYTES as MOST_BYTES, SPARES as SLOTS};
use crate::sys::Mapping;

/// Whether two lengths are within a factor of four.
fn is_near(one: usize, other: usize) -> bool {
    one / 4 <= other && other / 4 <= one
}

struct Stocked {
    mapping: Mapping,
    /// The length that its block had. The mapping may have fewer pages.
    len: usize,
    /// Whether it was there when this second began.
    is_old: bool,
}

#[derive(Default)]
pub(super) struct Stock {
    /// Oldest first.
    mappings: [Option<Stocked>; SLOTS],
    allowance: usize,
    /// Bytes that were dropped and not yet mapped again.
    dropped: usize,
    /// The start and end of each mapping, for the command to read.
    pub(super) listed: [[usize; 2]; SLOTS],
}

impl Stock {
    pub(super) fn bytes(&self) -> usize {
        self.mappings.iter().flatten().map(|stocked| stocked.mapping.data().len()).sum()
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

    /// Adds the mapping of a block of `len` bytes. Returns the oldest if there was no slot.
    pub(super) fn add(&mut self, mapping: Mapping, len: usize) -> Option<Mapping> {
        let evicted = if self.mappings[SLOTS - 1].is_some() { self.remove(0) } else { None };
        if let Some(slot) = self.mappings.iter_mut().find(|slot| slot.is_none()) {
            *slot = Some(Stocked { mapping, len, is_old: false });
        }
        self.list();
        evicted
    }

    /// Takes the mapping whose block was nearest to `len` bytes, within a factor of four.
    pub(super) fn take(&mut self, len: usize) -> Option<Mapping> {
        let lengths = self.mappings.iter().flatten().map(|stocked| stocked.len);
        let near = lengths.enumerate().filter(|&(_, had)| is_near(had, len));
        let Some((position, _)) = near.min_by_key(|&(_, had)| had.abs_diff(len)) else {
            if len <= self.dropped {
                self.dropped -= len;
                self.allowance = (self.allowance + len).min(MOST_BYTES);
            }
            return None;
        };
        self.remove(position)
    }

    /// Takes the oldest mapping if the stock is over its allowance, or over `most` bytes.
    pub(super) fn take_excess(&mut self, most: usize) -> Option<Mapping> {
        let bytes = self.bytes();
        let oldest = if bytes > self.allowance.min(most) { self.remove(0)? } else { return None };
        if bytes <= most {
            self.note_dropped(oldest.data().len());
        }
        Some(oldest)
    }

    /// Takes a mapping that has been unused for a whole second. When none is left, the next second begins.
    pub(super) fn take_old(&mut self) -> Option<Mapping> {
        if self.mappings[0].as_ref()?.is_old {
            return self.remove(0);
        }
        self.mappings.iter_mut().flatten().for_each(|stocked| stocked.is_old = true);
        None
    }

    fn remove(&mut self, position: usize) -> Option<Mapping> {
        let later = self.mappings.get_mut(position..)?;
        let stocked = later.first_mut()?.take()?;
        later.rotate_left(1);
        self.list();
        Some(stocked.mapping)
    }

    fn list(&mut self) {
        let data = |slot: &Option<Stocked>| slot.as_ref().map_or(0..0, |it| it.mapping.data());
        self.listed = self.mappings.each_ref().map(data).map(|data| [data.start, data.end]);
    }
}

#[cfg(test)]
mod tests;
