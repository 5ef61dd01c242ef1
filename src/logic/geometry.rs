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

/// The bytes of a slab before its first slot.
pub(crate) const FIRST_SLOT: usize = 15;
/// Divisions by reciprocal are exact for offsets below this.
pub(crate) const MAX_REGION: usize = 64 << 20;
/// Slabs have at most about this many pages, so that a bit for each fits in a word.
pub(crate) const LONGEST_INTERVAL: usize = 32;

/// What a lookup reads comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Geometry {
    /// A reciprocal is a fraction of 2^64, rounded up.
    pub(crate) stride_reciprocal: usize,
    /// The share of a stride that its slots have, as such a fraction, and the bytes that they don't.
    pub(crate) filled: usize,
    pub(crate) gap: usize,
    pub(crate) slot_reciprocal: usize,
    pub(crate) slot_size: usize,
    pub(crate) slots_per_slab: usize,
    pub(crate) stride: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) slab: usize,
    /// The slot's number among those of the region.
    pub(crate) index: usize,
    /// Bytes from the slot's start.
    pub(crate) within: usize,
    /// Whether `within` is zero, which takes less work to find.
    pub(crate) is_start: bool,
}

/// A number divided by another whose reciprocal is given: the whole part, and the fraction.
pub(crate) fn divide(number: usize, reciprocal: usize) -> (usize, usize) {
    let product = number as u128 * reciprocal as u128;
    ((product >> 64) as usize, product as usize)
}

impl Geometry {
    /// The slab within 30% of `guard_interval` pages that wastes least, or else the shortest that
    /// holds a slot. `page` is 4, 16 or 64 KiB, and `slot_size` that of a class.
    //@ requires is_slot_size(slot_size) && is_page_size(page)
    //@ ensures result.slot_size == slot_size && is_geometry(result, page)
    //@ ensures result.stride < FIRST_SLOT + result.slots_per_slab * slot_size + 2 * page
    //@ ensures result.slots_per_slab == 1 || result.pages(page) <= longest_slab(guard_interval)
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
        //@ invariant slots_per_slab == 1 || FIRST_SLOT + slots_per_slab * slot_size <= (aim + spread) * page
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
        let stride_reciprocal = usize::MAX / stride + 1;
        Self {
            stride_reciprocal,
            filled: slots_per_slab * slot_size * stride_reciprocal,
            gap: stride - slots_per_slab * slot_size,
            slot_reciprocal: usize::MAX / slot_size + 1,
            slot_size,
            slots_per_slab,
            stride,
        }
    }

    /// The offset of a slot's start.
    //@ requires is_bounded(self) && slab < MAX_REGION && slot <= self.slots_per_slab
    pub(crate) fn offset_of(self, slab: usize, slot: usize) -> usize {
        slab * self.stride + slot * self.slot_size
    }

    /// The slab whose stride has `offset`.
    pub(crate) fn slab_at(self, offset: usize) -> usize {
        divide(offset, self.stride_reciprocal).0
    }

    /// The position of the byte at `offset`, unless it is in no slot. It is exact for an offset
    /// below [`MAX_REGION`].
    #[inline(always)]
    pub(crate) fn locate(self, offset: usize) -> Option<Position> {
        let (slab, of_stride) = divide(offset, self.stride_reciprocal);
        if of_stride >= self.filled {
            return None;
        }
        // Where the byte would be if there were no gaps.
        let packed = offset.wrapping_sub(slab.wrapping_mul(self.gap));
        let (index, of_slot) = divide(packed, self.slot_reciprocal);
        let within = packed.wrapping_sub(index.wrapping_mul(self.slot_size));
        Some(Position { slab, index, within, is_start: of_slot < self.slot_reciprocal })
    }

    /// The pages of a slab, without its guard page.
    //@ requires is_geometry(self, page)
    pub(crate) fn pages(self, page: usize) -> usize {
        self.stride / page - 1
    }

    /// The first slot that touches page `index` of a slab, and the one after the last. The slab's
    /// slots count from `first`.
    //@ requires is_geometry(self, page) && index < 64 && first < 1 << 63
    //@ ensures result.1 <= first + self.slots_per_slab
    //@ ensures forall |n: usize| (n >= first && touches(self, n - first, index, page)) == (result.0 <= n && n < result.1)
    pub(crate) fn slots_on_page(self, first: usize, index: usize, page: usize) -> (usize, usize) {
        let start = (index * page).saturating_sub(FIRST_SLOT) / self.slot_size;
        let end = ((index + 1) * page - FIRST_SLOT).div_ceil(self.slot_size);
        (first + start, first + end.min(self.slots_per_slab))
    }
}
