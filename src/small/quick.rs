//! The life of a slot when all is well, for the fast path.
//!
//! These steps work on records without decoding them, and explain nothing: one that meets anything
//! unusual changes nothing and gives up. `life` then takes the same steps with care.

use super::examine::PINNED;
use super::pool::Slot;
use crate::bytes;
use crate::canary::Extent;
use crate::class::Class;
use crate::mode::Mode;
use crate::record::{Family, NARROW_SLACK, Narrow, Record, State, Wide};
use crate::region::Region;
use crate::sync::{AcqRel, Acquire, AtomicU8, AtomicU32, Relaxed, Release, fence};

/// A width of record, as the cell that holds one.
pub(crate) trait Cell: Sized + 'static {
    type Bits: Copy;
    /// Claimed, with no size yet.
    const CLAIMED: Self::Bits;

    /// The cell, base and slot size for an address in the default heap, if it has this width.
    fn find(region: &Region, address: usize) -> Option<(&'static Self, usize, usize)>;
    /// The class of a region that has this width.
    fn class(region: &Region) -> Class;
    fn get(&self) -> Self::Bits;
    fn set(&self, bits: Self::Bits);
    fn replace(&self, old: Self::Bits, new: Self::Bits) -> bool;
    fn with(bits: Self::Bits, state: State) -> Self::Bits;
    fn encode(record: Record, slot_size: usize) -> Self::Bits;
    /// The offset and size of a block whose state is [`State::Live`].
    fn live(bits: Self::Bits, slot_size: usize) -> Option<(usize, usize)>;
    /// Whether a block of `size` may stay in a slot that it fits.
    fn is_snug(size: usize, old_size: usize, slot_size: usize) -> bool;
    /// # Safety
    /// The slot is accessible, and the caller's alone.
    unsafe fn wipe(base: usize, slot_size: usize, extent: Extent);
    /// Whether as much of a free slot is zero as `mode` asks.
    ///
    /// # Safety
    /// The slot is accessible.
    unsafe fn verify(&self, base: usize, slot_size: usize, mode: Mode) -> bool;
}

macro_rules! access {
    ($bits:ident) => {
        type Bits = $bits;
        const CLAIMED: $bits = $bits::CLAIMED;

        #[inline(always)]
        fn get(&self) -> $bits {
            $bits(self.load(Acquire))
        }

        #[inline(always)]
        fn set(&self, bits: $bits) {
            self.store(bits.0, Release);
        }

        #[inline(always)]
        fn replace(&self, old: $bits, new: $bits) -> bool {
            self.compare_exchange(old.0, new.0, AcqRel, Relaxed).is_ok()
        }

        #[inline(always)]
        fn with(bits: $bits, state: State) -> $bits {
            bits.with(state)
        }
    };
}

impl Cell for AtomicU8 {
    access!(Narrow);

    #[inline(always)]
    fn class(region: &Region) -> Class {
        region.narrow_class()
    }

    #[inline(always)]
    fn find(region: &Region, address: usize) -> Option<(&'static Self, usize, usize)> {
        region.narrow_slot(address).map(|(cell, slot_size)| (cell, address, slot_size))
    }

    #[inline(always)]
    fn encode(record: Record, slot_size: usize) -> Narrow {
        record.to_narrow(slot_size)
    }

    #[inline(always)]
    fn live(bits: Narrow, slot_size: usize) -> Option<(usize, usize)> {
        bits.is_sound().then(|| (0, bits.size(slot_size)))
    }

    #[inline(always)]
    fn is_snug(size: usize, _: usize, slot_size: usize) -> bool {
        size + NARROW_SLACK >= slot_size
    }

    #[inline(always)]
    unsafe fn wipe(base: usize, slot_size: usize, _: Extent) {
        // SAFETY: that is the slot.
        unsafe { bytes::wipe_short(base - 1, slot_size) }
    }

    #[inline(always)]
    unsafe fn verify(&self, base: usize, slot_size: usize, mode: Mode) -> bool {
        // SAFETY: that is the slot.
        !mode.verifies_narrow() || unsafe { bytes::is_zero_short(base - 1, slot_size) }
    }
}

impl Cell for AtomicU32 {
    access!(Wide);

    #[inline(always)]
    fn class(region: &Region) -> Class {
        region.class()
    }

    #[inline(always)]
    fn find(region: &Region, address: usize) -> Option<(&'static Self, usize, usize)> {
        region.wide_slot(address)
    }

    #[inline(always)]
    fn encode(record: Record, _: usize) -> Wide {
        Wide(record.to_wide())
    }

    #[inline(always)]
    fn live(bits: Wide, _: usize) -> Option<(usize, usize)> {
        bits.is_sound().then(|| (bits.offset(), bits.size()))
    }

    #[inline(always)]
    fn is_snug(size: usize, old_size: usize, slot_size: usize) -> bool {
        size >= old_size.min(slot_size / 2)
    }

    #[inline(always)]
    unsafe fn wipe(_: usize, _: usize, extent: Extent) {
        let (start, len) = extent.with_canaries();
        // SAFETY: the extent lies inside the slot.
        unsafe { bytes::wipe(start, len) }
    }

    #[inline(always)]
    unsafe fn verify(&self, base: usize, _: usize, mode: Mode) -> bool {
        let last = self.get();
        if !last.is_wiped() {
            return last.0 != PINNED.to_wide();
        }
        // SAFETY: the last block lay inside the slot.
        unsafe { bytes::is_zero(base + last.offset(), last.size().min(mode.verify())) }
    }
}

/// Makes a block at `offset` in a free slot that was verified.
///
/// # Safety
/// The slot is accessible and the caller's alone, `cell` is its record, and it has room.
#[inline(always)]
pub(crate) unsafe fn hand_out<C: Cell>(
    cell: &C,
    base: usize,
    slot_size: usize,
    record: Record,
    mode: Mode,
    prepare: impl FnOnce(Extent),
) -> usize {
    let extent =
        Extent { block: base + record.offset, size: record.size, limit: base + slot_size - 1 };
    // Tell a check of the whole heap that the zeros are about to go.
    cell.set(C::CLAIMED);
    fence(Release);
    prepare(extent);
    if mode.canary() {
        // SAFETY: as the caller promised.
        unsafe { extent.plant() };
    }
    cell.set(C::encode(record, slot_size));
    extent.block
}

/// A sound block that this thread took from the program.
#[must_use]
pub(crate) struct Claimed<C: Cell> {
    cell: &'static C,
    /// The record as it was.
    live: C::Bits,
    base: usize,
    slot_size: usize,
    extent: Extent,
}

impl<C: Cell> Claimed<C> {
    /// Takes the block at `address`, if it is live, has the size claimed and has its canaries.
    /// `is_alone` says that no other thread exists to race with this one.
    #[inline(always)]
    pub(crate) fn new(
        region: &Region,
        address: usize,
        claimed_size: Option<usize>,
        mode: Mode,
        is_alone: impl FnOnce() -> bool,
    ) -> Option<Self> {
        let era = region.era();
        let (cell, base, slot_size) = C::find(region, address)?;
        let live = cell.get();
        let (offset, size) = C::live(live, slot_size)?;
        if base + offset != address || claimed_size.is_some_and(|claimed| claimed != size) {
            return None;
        }
        if !is_alone() {
            let taken = C::with(live, State::Claimed);
            cell.replace(live, taken).then_some(())?;
            if region.era() != era {
                cell.replace(taken, live);
                return None;
            }
        }
        let extent = Extent { block: address, size, limit: base + slot_size - 1 };
        let claimed = Self { cell, live, base, slot_size, extent };
        // SAFETY: the record was live, and no other thread can have taken it, so the slot is ours.
        // `find` gives no slot of the zero class.
        if mode.canary() && !unsafe { extent.is_intact() } {
            claimed.restore();
            return None;
        }
        Some(claimed)
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.extent.size
    }

    /// The address of its record.
    #[inline(always)]
    pub(crate) fn record(&self) -> usize {
        core::ptr::from_ref(self.cell) as usize
    }

    /// Gives the block back to the program.
    #[inline(always)]
    pub(crate) fn restore(self) {
        self.cell.set(self.live);
    }

    /// Gives the block back with a new size that is not zero, if its slot suits that.
    #[inline(always)]
    pub(crate) fn resize(self, size: usize, mode: Mode) -> Result<(), Self> {
        let Extent { block, size: old_size, limit } = self.extent;
        if size >= limit - block || !C::is_snug(size, old_size, self.slot_size) {
            return Err(self);
        }
        // SAFETY: the slot is ours, and the new size fits it.
        unsafe { self.extent.resize(size, mode) };
        let record = Record { state: State::Live(Family::Malloc), size, offset: block - self.base };
        self.cell.set(C::encode(record, self.slot_size));
        Ok(())
    }

    /// Frees the block, and returns its slot.
    #[inline(always)]
    pub(crate) fn free(self, mode: Mode) -> Slot {
        if mode.wipe() {
            // SAFETY: `new` took the record, so the slot is ours alone until it is cached.
            unsafe { C::wipe(self.base, self.slot_size, self.extent) };
        }
        self.cell.set(C::with(self.live, if mode.wipe() { State::Wiped } else { State::Dirty }));
        Slot { base: self.base, record: self.record() }
    }
}
