//! Where a slot's record is kept, and what that record says of the slot.

use core::hint::assert_unchecked;
use core::ptr::NonNull;

use super::bytes;
use super::extent::{Extent, WORD};
use super::shape::{Shape, Width};
use crate::logic::record::{self, Step};
use crate::sync::{AcqRel, Acquire, AtomicU8, AtomicU32, Relaxed, Release};

/// A store releases and a load acquires, so whoever reads a state also sees the canaries or the
/// zeros that it promises.
#[derive(Clone, Copy)]
pub(super) struct RecordCell {
    /// There is a record here, of a slot with this shape. Records are never freed.
    pub(super) address: NonNull<u8>,
    pub(super) shape: Shape,
}

enum Atomic {
    Narrow(&'static AtomicU8),
    Wide(&'static AtomicU32),
}

/// A block's offset from its slot's base, or in its data pages, and its size.
pub(super) type Bounds = (usize, usize);

impl RecordCell {
    fn atomic(self) -> Atomic {
        // SAFETY: as the fields say.
        unsafe {
            match self.shape.width() {
                Width::Narrow => Atomic::Narrow(self.address.cast().as_ref()),
                Width::Wide => Atomic::Wide(self.address.cast().as_ref()),
            }
        }
    }

    #[inline(always)]
    pub(super) fn load(self) -> usize {
        match self.atomic() {
            Atomic::Narrow(cell) => cell.load(Acquire).into(),
            Atomic::Wide(cell) => cell.load(Acquire) as usize,
        }
    }

    #[inline(always)]
    pub(super) fn store(self, record: usize) {
        match self.atomic() {
            Atomic::Narrow(cell) => cell.store(bytes::computed_once(record) as u8, Release),
            Atomic::Wide(cell) => cell.store(record as u32, Release),
        }
    }

    /// Stores `new` if the record is still `old`.
    #[inline(always)]
    pub(super) fn replace(self, old: usize, new: usize) -> bool {
        match self.atomic() {
            Atomic::Narrow(c) => c.compare_exchange(old as u8, new as u8, AcqRel, Relaxed).is_ok(),
            Atomic::Wide(c) => c.compare_exchange(old as u32, new as u32, AcqRel, Relaxed).is_ok(),
        }
    }

    /// The offset and size of the block in `record`.
    #[inline(always)]
    pub(super) fn bounds(self, record: usize) -> Bounds {
        let last = self.shape.slot_size() - 1;
        match self.shape.width() {
            Width::Narrow => (0, last.wrapping_sub(record::narrow_room(record))),
            Width::Wide => (record::wide_offset(record), record::wide_size(record)),
        }
    }

    /// The extent of the block in `record`, in the slot at `base`. An empty block has no canaries,
    /// since its slot may be inaccessible.
    ///
    /// # Safety
    /// `record` is or was this cell's, with no state, for a block with these bounds in that slot. The
    /// result is used only as far as the caller has the right.
    #[inline(always)]
    pub(super) unsafe fn extent(self, record: usize, bounds: Bounds, base: *mut u8) -> Extent {
        let ((offset, size), slot_size) = (bounds, self.shape.slot_size());
        // SAFETY: the block lies inside the slot.
        let block = unsafe { NonNull::new_unchecked(base.add(offset)) };
        match self.shape.width() {
            // SAFETY: as the caller promised.
            Width::Narrow => unsafe { Extent::narrow(block, size, slot_size, record) },
            Width::Wide if size == 0 => {
                Extent { has_lead: false, ..Extent::new(block, 0, 0, WORD) }
            }
            Width::Wide => {
                let room = slot_size - 1 - offset - size;
                // SAFETY: every block has room for a canary.
                unsafe { assert_unchecked(room > 0) };
                Extent::new(block, size, room, WORD)
            }
        }
    }
}

/// A record with no state, for [`after_step`].
#[inline(always)]
pub(super) fn stateless(record: usize) -> usize {
    bytes::computed_once(record::with_state(record, 0))
}

/// A record with no state, after a step by its owner, who knows that it is in `state`.
///
/// The types of the callers allow only steps that [`record::next`] accepts, and the compiler sees
/// that and removes the test. A refusal would mean that two threads may own one block.
#[inline(always)]
pub(super) fn after_step(record: usize, state: usize, step: Step) -> usize {
    record + record::next(state, step).unwrap_or_else(|| super::host::abort())
}
