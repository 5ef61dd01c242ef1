//! Where a slot's record is kept, and what that record says of the slot.

use core::hint::assert_unchecked;
use core::ptr::NonNull;

use super::bytes;
use super::extent::{Extent, WORD};
use super::vector::VECTOR;
use crate::logic::class::{
    self, CANARY_BYTES, MAX_NARROW_SLOT, NARROW_CLASSES, NARROW_LIMIT, ZERO_CLASS,
};
use crate::logic::record::{self, MAX_SLACK, Step};
use crate::sync::{AcqRel, Acquire, AtomicU8, AtomicU32, Relaxed, Release};

/// The two forms of a record, which [`record`] describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Narrow,
    Wide,
}

impl Width {
    #[inline(always)]
    pub(super) fn bytes(self) -> usize {
        if self == Self::Narrow { 1 } else { 4 }
    }
}

/// All that it takes to make a block in a slot: the slot's size, the width of its record, and
/// whether its bytes are accessible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    stored: StoredShape,
    /// What `stored` says. It stands apart so that the compiler can follow it.
    width: Width,
}

/// A shape as one number, so that one instruction compares two. It is where the last vector of a
/// slot starts, with two flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredShape(usize);

const WIDE: usize = 1 << 32;
const INACCESSIBLE: usize = 1 << 33;

impl StoredShape {
    /// No slot has this.
    pub(super) const NONE: Self = Self(INACCESSIBLE);

    #[inline(always)]
    pub(super) fn get(self) -> Shape {
        let is_narrow = self.0 <= MAX_NARROW_SLOT - VECTOR;
        Shape { stored: self, width: if is_narrow { Width::Narrow } else { Width::Wide } }
    }

    #[inline(always)]
    pub(super) fn is_whole_words(self) -> bool {
        self.0.is_multiple_of(8)
    }

    /// The shape, if it has this width, which the compiler then knows.
    #[inline(always)]
    pub(crate) fn known(self, width: Width) -> Option<Shape> {
        (self.get().width == width).then_some(Shape { stored: self, width })
    }
}

impl Shape {
    pub(crate) fn of(class: usize) -> Self {
        let flags = match class {
            ..NARROW_CLASSES => 0,
            ZERO_CLASS => WIDE | INACCESSIBLE,
            _ => WIDE,
        };
        StoredShape((class::slot_size(class) - VECTOR) | flags).get()
    }

    /// That of the tight class for a block, if that is narrow.
    #[inline(always)]
    pub(crate) fn narrow(size: usize, align: usize) -> Option<Self> {
        (1..=NARROW_LIMIT).contains(&size).then(|| {
            let slot_size = class::narrow_slot_size(size, align);
            // SAFETY: `narrow_slot_fits` proves this. It saves `Free::plan` from asking.
            unsafe { assert_unchecked(slot_size.wrapping_sub(CANARY_BYTES + size) <= MAX_SLACK) };
            Self { stored: StoredShape(slot_size - VECTOR), width: Width::Narrow }
        })
    }

    #[inline(always)]
    pub(super) fn stored(self) -> StoredShape {
        self.stored
    }

    #[inline(always)]
    pub(crate) fn slot_size(self) -> usize {
        VECTOR + if self.width == Width::Narrow { self.stored.0 } else { self.stored.0 % WIDE }
    }

    /// Counts the narrow shapes from zero, and gives a wide one a higher number.
    #[inline(always)]
    pub(crate) fn rank(self) -> usize {
        self.stored.0 / 8
    }

    #[inline(always)]
    pub(crate) fn width(self) -> Width {
        self.width
    }

    #[inline(always)]
    pub(super) fn is_accessible(self) -> bool {
        self.stored.0 & INACCESSIBLE == 0
    }
}

/// A store releases and a load acquires, so whoever reads a state also sees the canaries or the
/// zeros that it promises.
#[derive(Clone, Copy)]
pub(super) enum RecordCell {
    Narrow(&'static AtomicU8),
    Wide(&'static AtomicU32),
}

impl RecordCell {
    /// # Safety
    /// There is a record of this width at `address`.
    #[inline(always)]
    pub(super) unsafe fn at(address: NonNull<u8>, width: Width) -> Self {
        // SAFETY: as the caller promised, and records are never freed.
        unsafe {
            match width {
                Width::Narrow => Self::Narrow(address.cast().as_ref()),
                Width::Wide => Self::Wide(address.cast().as_ref()),
            }
        }
    }

    #[inline(always)]
    pub(super) fn address(self) -> NonNull<u8> {
        match self {
            Self::Narrow(cell) => NonNull::from(cell).cast(),
            Self::Wide(cell) => NonNull::from(cell).cast(),
        }
    }

    #[inline(always)]
    pub(super) fn load(self) -> usize {
        match self {
            Self::Narrow(cell) => cell.load(Acquire).into(),
            Self::Wide(cell) => cell.load(Acquire) as usize,
        }
    }

    #[inline(always)]
    pub(super) fn store(self, record: usize) {
        match self {
            Self::Narrow(cell) => cell.store(bytes::settled(record) as u8, Release),
            Self::Wide(cell) => cell.store(record as u32, Release),
        }
    }

    /// Stores `new` if the record is still `old`.
    #[inline(always)]
    pub(super) fn replace(self, old: usize, new: usize) -> bool {
        match self {
            Self::Narrow(c) => c.compare_exchange(old as u8, new as u8, AcqRel, Relaxed).is_ok(),
            Self::Wide(c) => c.compare_exchange(old as u32, new as u32, AcqRel, Relaxed).is_ok(),
        }
    }

    /// The offset from the slot's base, and the size, of the block in `record`.
    #[inline(always)]
    pub(super) fn bounds(self, record: usize, slot_size: usize) -> (usize, usize) {
        match self {
            Self::Narrow(_) => (0, slot_size.wrapping_sub(1 + record::narrow_room(record))),
            Self::Wide(_) => (record::wide_offset(record), record::wide_size(record)),
        }
    }

    /// The extent of the block in `record`, in the slot at `base`. An empty block has no canaries,
    /// since its slot may be inaccessible.
    ///
    /// # Safety
    /// `record` is or was this cell's, with no state, for a block with these bounds in that slot. The result is used only as far as
    /// the caller has the right.
    #[inline(always)]
    pub(super) unsafe fn extent_of(
        self,
        record: usize,
        (offset, size): (usize, usize),
        base: *mut u8,
        slot_size: usize,
    ) -> Extent {
        // SAFETY: the block lies inside the slot.
        let block = unsafe { NonNull::new_unchecked(base.add(offset)) };
        match self {
            // SAFETY: as the caller promised.
            Self::Narrow(_) => unsafe { Extent::narrow(block, size, slot_size, record) },
            Self::Wide(_) if size == 0 => Extent::new(block, 0, 0, false, WORD),
            Self::Wide(_) => {
                let room = slot_size - 1 - offset - size;
                // SAFETY: every block has room for a canary.
                unsafe { assert_unchecked(room > 0) };
                Extent::new(block, size, room, true, WORD)
            }
        }
    }
}

/// A record with no state, for [`after_step`].
#[inline(always)]
pub(super) fn stateless(record: usize) -> usize {
    bytes::settled(record::with_state(record, 0))
}

/// A record with no state, after a step by its owner, who knows that it is in `state`.
///
/// The types of the callers allow only steps that [`record::next`] accepts, and the compiler sees
/// that and removes the test. A refusal would mean that two threads may own one block.
#[inline(always)]
pub(super) fn after_step(record: usize, state: usize, step: Step) -> usize {
    match record::next(state, step) {
        Some(next) => record + next,
        // SAFETY: it has no preconditions.
        None => unsafe { libc::abort() },
    }
}
