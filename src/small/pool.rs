//! The pool: the free slots that the next block is drawn from.

use crate::random::Random;
use crate::sys::PackedVec;

/// A free slot. Exactly one bitmap, pool or cache holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(16))]
pub(crate) struct Slot {
    /// The aligned address, one byte after the slot's start. A slot drawn from a class with
    /// offsets has the number of its offset above the address's 48 bits.
    pub(crate) base: usize,
    /// The address of its record.
    pub(crate) record: usize,
}

const LOT_SHIFT: u32 = 48;

impl Slot {
    pub(crate) const NONE: Self = Self { base: 0, record: 0 };

    /// Separates a drawn slot from the number of its offset.
    #[inline(always)]
    pub(crate) fn split(self) -> (Self, usize) {
        (Self { base: self.base & ((1 << LOT_SHIFT) - 1), ..self }, self.base >> LOT_SHIFT)
    }
}

/// Holds 2^`bits` slots whenever one is drawn, since each draw puts another in its place.
pub(crate) struct Pool {
    slots: PackedVec<Slot>,
    bits: u32,
    offset_bits: u32,
}

impl Pool {
    pub(super) fn new(bits: u32, offset_bits: u32) -> Self {
        Self { slots: PackedVec::new(), bits, offset_bits }
    }

    /// The number of slots that a draw needs.
    pub(crate) fn size(&self) -> usize {
        1 << self.bits
    }

    pub(crate) fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// Makes the pool ready for draws with slots from `source`, which fills what it can of a
    /// slice and returns the count.
    pub(super) fn fill(&mut self, mut source: impl FnMut(&mut [Slot]) -> usize) -> Option<()> {
        let (had, size) = (self.slots.len(), self.size());
        if had < size {
            self.slots.reserve(size - had)?;
            (had..size).try_for_each(|_| self.slots.push(Slot::NONE))?;
            let added = source(&mut self.slots[had..]);
            self.slots.truncate(had + added);
        }
        (self.slots.len() == size).then_some(())
    }

    /// Empties the pool, which has to be filled again before the next draw.
    pub(super) fn dissolve(&mut self) -> PackedVec<Slot> {
        core::mem::replace(&mut self.slots, PackedVec::new())
    }

    /// Exchanges each slot of `batch` in turn for a random one of the filled pool.
    #[inline]
    pub(super) fn exchange(&mut self, batch: &mut [Slot], random: &mut Random) {
        let (bits, offset_bits) = (self.bits, self.offset_bits);
        let Some(slots) = self.slots.get_mut(..1 << bits) else { return };
        if let (Ok(slots), 0) = (<&mut [Slot; 256]>::try_from(&mut *slots), offset_bits) {
            for chunk in batch.chunks_mut(8) {
                for (slot, byte) in chunk.iter_mut().zip(random.word().to_le_bytes()) {
                    core::mem::swap(slot, &mut slots[usize::from(byte)]);
                }
            }
            return;
        }
        for chunk in batch.chunks_mut(4) {
            let mut word = random.word() as usize;
            for slot in chunk {
                core::mem::swap(slot, &mut slots[word & (slots.len() - 1)]);
                slot.base |= (word >> bits & ((1 << offset_bits) - 1)) << LOT_SHIFT;
                word >>= 16;
            }
        }
    }

    /// Like `exchange` for one slot, but never draws the slot at `avoid`. If the pool has that
    /// one, `slot` takes its chance, so there are still as many candidates.
    pub(super) fn exchange_avoiding(
        &mut self,
        slot: Slot,
        avoid: usize,
        random: &mut Random,
    ) -> Slot {
        let mut batch = [slot];
        self.exchange(&mut batch, random);
        let (drawn, lot) = batch[0].split();
        if drawn.base == avoid
            && let Some(place) = self.slots.iter_mut().find(|held| **held == slot)
        {
            *place = drawn;
            return Slot { base: slot.base | lot << LOT_SHIFT, ..slot };
        }
        batch[0]
    }
}
