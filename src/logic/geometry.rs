//! How a region is cut into slabs and slots.
//!
//! ```text
//! | 15 bytes | slot | slot | ... | tail | guard page | 15 bytes | slot | ...
//! |<-------------- slab -------------->|
//! |<-------------------- stride -------------------->|
//! ```
//!
//! A slot starts one byte before its *base*, which is aligned. That byte is its leading canary.
//! Offsets here count from the start of the region's first slot.

use super::bitmap;

/// The bytes of a slab before its first slot.
pub(crate) const FIRST_SLOT: usize = 15;
/// Divisions by reciprocal are exact for offsets below this.
pub(crate) const MAX_REGION: usize = 64 << 20;
/// Slabs have at most about this many pages, so that a bit for each fits in a word.
pub(crate) const LONGEST_INTERVAL: usize = 32;

const STRIDE_SHIFT: usize = 48;
const SLOT_SHIFT: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub(crate) slot_size: usize,
    pub(crate) slots_per_slab: usize,
    pub(crate) stride: usize,
    pub(crate) slot_reciprocal: usize,
    pub(crate) stride_reciprocal: usize,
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

impl Geometry {
    /// The slab within 30% of `guard_interval` pages that wastes least, or else the shortest that
    /// holds a slot. `page` is 4, 16 or 64 KiB, and `slot_size` that of a class.
    //@ requires is_slot_size(slot_size) && is_page_size(page)
    //@ ensures result.slot_size == slot_size && is_geometry(result, page)
    pub(crate) fn new(slot_size: usize, page: usize, guard_interval: usize) -> Self {
        let aim = if guard_interval == 0 {
            LONGEST_INTERVAL
        } else {
            guard_interval.min(LONGEST_INTERVAL)
        };
        let spread = aim * 3 / 10;
        let mut pages = (aim - spread).max((FIRST_SLOT + slot_size).div_ceil(page));
        let (mut slots_per_slab, mut least_cost) = (1usize, usize::MAX);
        //@ invariant pages * page >= FIRST_SLOT + slot_size && slots_per_slab >= 1
        //@ invariant FIRST_SLOT + slots_per_slab * slot_size <= 63 * page
        //@ decreases aim + spread - pages
        while pages <= aim + spread {
            let slots = (pages * page - FIRST_SLOT) / slot_size;
            let waste = pages * page - slots * slot_size;
            // Each page away from the aim has to save 0.2%.
            let cost = 1000 * waste / (pages * page) + 2 * pages.abs_diff(aim);
            if cost < least_cost {
                slots_per_slab = slots;
                least_cost = cost;
            }
            pages += 1;
        }
        let stride = ((FIRST_SLOT + slots_per_slab * slot_size).div_ceil(page) + 1) * page;
        Self {
            slot_size,
            slots_per_slab,
            stride,
            slot_reciprocal: (1usize << SLOT_SHIFT).div_ceil(slot_size),
            stride_reciprocal: (1usize << STRIDE_SHIFT).div_ceil(stride),
        }
    }

    /// The offset of a slot's start.
    //@ requires is_bounded(self) && slab < MAX_REGION && slot <= self.slots_per_slab
    #[inline(always)]
    pub(crate) fn offset_of(self, slab: usize, slot: usize) -> usize {
        slab * self.stride + slot * self.slot_size
    }

    /// The slab whose stride has `offset`.
    #[inline(always)]
    pub(crate) fn slab_at(self, offset: usize) -> usize {
        offset.wrapping_mul(self.stride_reciprocal) >> STRIDE_SHIFT
    }

    /// The position of the byte at `offset`, unless it is in no slot. The arithmetic wraps because
    /// a lookup that races with the end of a region may bring any numbers.
    #[inline(always)]
    pub(crate) fn locate(self, offset: usize) -> Option<Position> {
        let slab = self.slab_at(offset);
        let in_slab = offset.wrapping_sub(slab.wrapping_mul(self.stride));
        let slot = in_slab.wrapping_mul(self.slot_reciprocal) >> SLOT_SHIFT;
        let within = in_slab.wrapping_sub(slot.wrapping_mul(self.slot_size));
        if slot < self.slots_per_slab { Some(Position { slab, slot, within }) } else { None }
    }

    /// The pages of a slab, without its guard page.
    //@ requires is_geometry(self, page)
    pub(crate) fn pages(self, page: usize) -> usize {
        self.stride / page - 1
    }

    /// The first slot that touches page `index` of a slab, and the one after the last.
    //@ requires is_geometry(self, page) && index < 64
    //@ ensures result.1 <= self.slots_per_slab
    //@ ensures forall |n: usize| touches(self, n, index, page) == (result.0 <= n && n < result.1)
    pub(crate) fn slots_on_page(self, index: usize, page: usize) -> (usize, usize) {
        let first = (index * page).saturating_sub(FIRST_SLOT) / self.slot_size;
        let end = ((index + 1) * page - FIRST_SLOT).div_ceil(self.slot_size);
        (first, end.min(self.slots_per_slab))
    }

    /// Whether a page may be released: each slot that touches it is in one of the slab's two
    /// bitmaps. `spacers` is empty if there are none.
    //@ requires is_geometry(self, page) && index < 64
    //@ requires self.slots_per_slab <= 64 * free.len() && free.len() <= MAX_WORDS
    //@ ensures forall |n: usize| result && touches(self, n, index, page) ==> in_either(free, spacers, n)
    pub(crate) fn is_page_empty(
        self,
        index: usize,
        page: usize,
        free: &[u64],
        spacers: &[u64],
    ) -> bool {
        let (mut slot, end) = self.slots_on_page(index, page);
        //@ invariant forall |n: usize| n < slot && touches(self, n, index, page) ==> in_either(free, spacers, n)
        //@ decreases end - slot
        while slot < end {
            slot = bitmap::first_absent(free, slot, end);
            if slot < end {
                if !bitmap::contains(spacers, slot) {
                    return false;
                }
                slot += 1;
            }
        }
        true
    }
}
