//! How a region is cut into slabs and slots.
//!
//! ```text
//! | 15 bytes | slot | slot | ... | tail | guard page | 15 bytes | slot | ...
//! |<-------------- slab -------------->|
//! |<-------------------- stride -------------------->|
//! ```
//!
//! A slot starts one byte before an aligned address, and that byte is its leading canary.

use crate::class::QUANTUM;

/// The offset in a slab of the first slot.
pub(crate) const FIRST_SLOT: usize = QUANTUM - 1;
/// Divisions by reciprocal are exact for offsets below this.
pub(crate) const MAX_REGION: usize = 64 << 20;

const STRIDE_SHIFT: u32 = 48;
const SLOT_SHIFT: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub(crate) slot_size: usize,
    pub(crate) slots_per_slab: usize,
    pub(crate) stride: usize,
    pub(super) slot_reciprocal: usize,
    pub(super) stride_reciprocal: usize,
}

impl Geometry {
    /// Slabs have at most about this many pages, so that a bit for each fits in a word.
    pub(crate) const LONGEST_AIM: usize = 32;

    /// The slab within 30% of `guard_interval` pages that wastes least, or else the shortest that
    /// holds a slot.
    pub(crate) fn new(slot_size: usize, page: usize, guard_interval: usize) -> Self {
        let aim = if guard_interval == 0 {
            Self::LONGEST_AIM
        } else {
            guard_interval.min(Self::LONGEST_AIM)
        };
        let slots_in = |pages: usize| (pages * page - FIRST_SLOT) / slot_size;
        let pages_for = |slots: usize| (FIRST_SLOT + slots * slot_size).div_ceil(page);
        let spread = aim * 3 / 10;
        // Each page away from the aim has to save 0.2%.
        let cost = |&pages: &usize| {
            let waste = pages * page - slots_in(pages) * slot_size;
            1000 * waste / (pages * page) + 2 * pages.abs_diff(aim)
        };
        let candidates = (aim - spread).max(pages_for(1))..=aim + spread;
        let slots_per_slab = candidates.min_by_key(cost).map_or(1, slots_in);
        let stride = (pages_for(slots_per_slab) + 1) * page;
        Self {
            slot_size,
            slots_per_slab,
            stride,
            slot_reciprocal: (1usize << SLOT_SHIFT).div_ceil(slot_size),
            stride_reciprocal: (1usize << STRIDE_SHIFT).div_ceil(stride),
        }
    }

    /// The position of the byte `offset` bytes after the start of a region's first slot, unless
    /// that byte is in no slot.
    #[inline(always)]
    pub(crate) fn locate(&self, offset: usize) -> Option<Position> {
        let slab = offset.wrapping_mul(self.stride_reciprocal) >> STRIDE_SHIFT;
        let in_slab = offset.wrapping_sub(slab.wrapping_mul(self.stride));
        let slot = in_slab.wrapping_mul(self.slot_reciprocal) >> SLOT_SHIFT;
        let within = in_slab.wrapping_sub(slot.wrapping_mul(self.slot_size));
        (slot < self.slots_per_slab).then_some(Position { slab, slot, within })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    /// In its region.
    pub(crate) slab: usize,
    /// In its slab.
    pub(crate) slot: usize,
    /// Bytes from the slot's start.
    pub(crate) within: usize,
}
