//! The bitmaps of a region: which of its slots are in no list and have no block.
//!
//! Each has a bit for each record, so a slot goes back with no division, and no slab keeps a count.

use core::hint::assert_unchecked;
use core::ops::Range;

use super::mapped_vec::PackedVec;
use super::random::Random;
use crate::logic::bitmap;

/// A slot is in at most one of the first three bitmaps.
#[derive(Default)]
pub(super) struct FreeMap {
    /// The slots that can be taken. Their pages are resident, and their slabs open.
    pub(super) ready: PackedVec<u64>,
    /// The slots that touch a page which is released or closed. It has room for as many words as
    /// `ready`, but gets them only when a slot is parked, so a growing heap never touches that room.
    pub(super) parked: PackedVec<u64>,
    /// The slots that are never used. It has no words unless there are any.
    pub(super) spacers: PackedVec<u64>,
    /// The next of those, and the length of a group.
    spacing: (usize, usize),
    /// These two have a bit for each word of `ready`: whether it may have a slot, and whether it
    /// has gained one since it was last swept.
    pub(super) nonempty: PackedVec<u64>,
    pub(super) unswept: PackedVec<u64>,
    /// The slots of the slabs that were added, and how many are ready.
    slots: usize,
    pub(super) ready_count: usize,
    /// The word of `ready` from which the next slot is looked for.
    pub(super) cursor: usize,
}

/// The words that have the numbers of a range.
fn words_of(numbers: &Range<usize>) -> Range<usize> {
    numbers.start / 64..numbers.end.div_ceil(64)
}

/// How many numbers of a range are in a set.
fn count(words: &[u64], numbers: &Range<usize>) -> usize {
    let mask = |index| bitmap::bits_between(index, numbers.start, numbers.end);
    let members = words_of(numbers).map(|index| bitmap::word(words, index) & mask(index));
    members.map(|word| word.count_ones() as usize).sum()
}

impl FreeMap {
    /// Takes room for all of a region's slots, which costs no memory until they are added. In each
    /// group of `one_in`, unless that is zero, a random one will be a spacer.
    pub(super) fn new(slots: usize, one_in: usize) -> Option<Self> {
        let set = |count: usize| PackedVec::with_capacity(count.div_ceil(64));
        let (ready, parked, spacers) = (set(slots)?, set(slots)?, set(slots * one_in.min(1))?);
        let (nonempty, unswept) = (set(ready.capacity())?, set(ready.capacity())?);
        let spacing = (Random::new()?.below(one_in), one_in);
        Some(Self { ready, parked, spacers, spacing, nonempty, unswept, ..Self::default() })
    }

    /// Adds the slots of a new slab, as the next to be taken. Returns how many are not spacers.
    pub(super) fn add_slab(&mut self, slots: Range<usize>) -> Option<usize> {
        let (random, words, zero) = (Random::new()?, slots.end.div_ceil(64), || Some(0));
        self.ready.fill_to(words, zero);
        self.spacers.fill_to(words, zero);
        self.nonempty.fill_to(words.div_ceil(64), zero);
        self.unswept.fill_to(words.div_ceil(64), zero);
        bitmap::insert_range(&mut self.ready, slots.start, slots.end);
        self.slots = slots.end;
        while let (spacer, one_in @ 1..) = self.spacing
            && spacer < slots.end
        {
            bitmap::remove(&mut self.ready, spacer);
            bitmap::insert(&mut self.spacers, spacer);
            self.spacing.0 = (spacer / one_in + 1) * one_in + random.below(one_in);
        }
        let usable = self.ready_among(&slots);
        self.note_ready(&slots, usable);
        Some(usable)
    }

    /// Takes note of `count` slots of a range that became ready, and moves the cursor to its start.
    fn note_ready(&mut self, slots: &Range<usize>, count: usize) {
        let words = words_of(slots);
        bitmap::insert_range(&mut self.nonempty, words.start, words.end);
        bitmap::insert_range(&mut self.unswept, words.start, words.end);
        self.ready_count += count;
        self.cursor = words.start;
    }

    /// Moves the cursor on to the next word that may have a ready slot, and returns that.
    pub(super) fn next_word(&mut self) -> Option<usize> {
        let later = self.nonempty.get(self.cursor / 64)? >> (self.cursor % 64);
        self.cursor = match later {
            0 => bitmap::first(&self.nonempty, self.cursor / 64 + 1)?,
            _ => self.cursor + later.trailing_zeros() as usize,
        };
        Some(self.cursor)
    }

    /// Writes back the cursor's word, after slots were taken from it.
    pub(super) fn finish_word(&mut self, left: u64, taken: usize) {
        self.ready[self.cursor] = left;
        self.ready_count -= taken;
        if left == 0 {
            bitmap::remove(&mut self.nonempty, self.cursor);
        }
    }

    /// Makes slots ready that were in no bitmap, as far as the first that doesn't exist, and counts
    /// them. With `rewinds`, the cursor goes back to the lowest.
    #[inline(always)]
    pub(super) fn put(&mut self, slots: impl Iterator<Item = usize>, rewinds: bool) -> usize {
        let (ready, unswept, mut count) = (&mut *self.ready, &mut *self.unswept, 0);
        for slot in slots.take_while(|&slot| slot < self.slots) {
            // SAFETY: `add_slab` lengthens the bitmaps before it counts their slots.
            unsafe { assert_unchecked(slot / 64 < ready.len() && slot / 64 / 64 < unswept.len()) };
            let is_first = ready[slot / 64] == 0;
            bitmap::insert(ready, slot);
            bitmap::insert(unswept, slot / 64);
            if is_first {
                bitmap::insert(&mut self.nonempty, slot / 64);
                self.cursor = if rewinds { self.cursor.min(slot / 64) } else { self.cursor };
            }
            count += 1;
        }
        self.ready_count += count;
        count
    }

    /// Parks the ready slots of a range, and returns whether there were any.
    pub(super) fn park(&mut self, slots: Range<usize>) -> bool {
        let count = self.ready_among(&slots);
        self.parked.fill_to(self.ready.len(), || Some(0));
        bitmap::move_range(&mut self.ready, &mut self.parked, slots.start, slots.end);
        self.ready_count -= count;
        count > 0
    }

    /// Makes the parked slots of a range ready, and moves the cursor to its start.
    pub(super) fn unpark(&mut self, slots: Range<usize>) {
        let (count, end) = (count(&self.parked, &slots), slots.end.min(64 * self.parked.len()));
        bitmap::move_range(&mut self.parked, &mut self.ready, slots.start, end);
        self.note_ready(&slots, count);
    }

    pub(super) fn ready_among(&self, slots: &Range<usize>) -> usize {
        count(&self.ready, slots)
    }

    /// How many slots of a range are ready or parked.
    pub(super) fn free_among(&self, slots: &Range<usize>) -> usize {
        self.ready_among(slots) + count(&self.parked, slots)
    }

    /// Whether every slot of a range is in one of the bitmaps.
    pub(super) fn has_all(&self, slots: Range<usize>) -> bool {
        bitmap::cover(&self.ready, &self.parked, &self.spacers, slots.start, slots.end)
    }
}
