//! The stock: wiped pages of freed large blocks, moved to new addresses to save later page faults.
//!
//! It starts with no room at all, and gains some each time that a block is mapped after one was
//! dropped. So only a program that churns large blocks pays for it.

#[cfg(any(test, fuzzing))]
#[path = "../../verification/spec/audit/stock.rs"]
mod audit;

use crate::sys::Mapping;

const SLOTS: usize = 16;
const MOST_BYTES: usize = 32 << 20;
/// Moving a block with less written, and under a quarter of it, costs more than its faults would.
const LEAST_WORTH_MOVING: usize = 64 << 10;
const LONGEST_PAUSE: usize = 63;

/// After a block that was barely touched, some more of about its length are not offered a place.
#[derive(Default)]
struct Pause {
    len: usize,
    /// How many blocks are passed over, which doubles with each barely touched one in a row.
    blocks: usize,
    passed: usize,
}

impl Pause {
    fn passes_over(&mut self, len: usize) -> bool {
        let is_passed = self.passed < self.blocks && is_near(self.len, len);
        self.passed += usize::from(is_passed);
        is_passed
    }

    fn note(&mut self, len: usize, written: usize) {
        if written < LEAST_WORTH_MOVING.min(len / 4) {
            *self = Self { len, blocks: (2 * self.blocks + 1).min(LONGEST_PAUSE), passed: 0 };
        } else if is_near(self.len, len) {
            *self = Self::default();
        }
    }
}

/// Whether two lengths are within a factor of four.
fn is_near(one: usize, other: usize) -> bool {
    one / 4 <= other && other / 4 <= one
}

#[derive(Default)]
pub(super) struct Stock {
    /// Oldest first, each with the length that its block had. A mapping may have fewer pages.
    mappings: [Option<(Mapping, usize)>; SLOTS],
    allowance: usize,
    /// Bytes that were dropped and not yet mapped again.
    dropped: usize,
    pause: Pause,
}

impl Stock {
    pub(super) fn bytes(&self) -> usize {
        self.mappings.iter().flatten().map(|(mapping, _)| mapping.data().len()).sum()
    }

    /// Whether a freed block of this length is worth keeping.
    pub(super) fn wants(&mut self, len: usize) -> bool {
        if len > self.allowance && len <= MOST_BYTES {
            self.note_dropped(len);
        }
        len <= self.allowance && !self.pause.passes_over(len)
    }

    fn note_dropped(&mut self, len: usize) {
        self.dropped = (self.dropped + len).min(MOST_BYTES);
    }

    /// Adds the mapping of a block of `len` bytes, of which some were `written`. Returns the oldest if
    /// there was no slot.
    pub(super) fn add(&mut self, mapping: Mapping, len: usize, written: usize) -> Option<Mapping> {
        self.pause.note(len, written);
        let evicted = if self.mappings[SLOTS - 1].is_some() { self.remove(0) } else { None };
        if let Some(slot) = self.mappings.iter_mut().find(|slot| slot.is_none()) {
            *slot = Some((mapping, len));
        }
        evicted
    }

    /// Takes the mapping whose block was nearest to `len` bytes, within a factor of four.
    pub(super) fn take(&mut self, len: usize) -> Option<Mapping> {
        let lengths = self.mappings.iter().flatten().map(|&(_, had)| had);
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

    fn remove(&mut self, position: usize) -> Option<Mapping> {
        let later = self.mappings.get_mut(position..)?;
        let (mapping, _) = later.first_mut()?.take()?;
        later.rotate_left(1);
        Some(mapping)
    }
}
