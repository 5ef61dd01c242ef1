//! All that it takes to make a block in a slot: the slot's size, the width of its record, and
//! whether its bytes are accessible.

use core::hint::assert_unchecked;

use super::vector::VECTOR;
use crate::logic::class::{
    self, CANARY_BYTES, MAX_NARROW_SLOT, NARROW_CLASSES, NARROW_LIMIT, ZERO_CLASS,
};
use crate::logic::record::MAX_SLACK;

/// The two forms of a [record](crate::logic::record), by their bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Narrow = 1,
    Wide = 4,
}

/// It is one number, so that one instruction compares two: where the last vector of a slot starts,
/// with two flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape(usize);

const WIDE: usize = 1 << 32;
const INACCESSIBLE: usize = 1 << 33;

impl Shape {
    /// No slot has this.
    pub(super) const NONE: Self = Self(INACCESSIBLE);

    #[inline(always)]
    pub(crate) fn of(class: usize) -> Self {
        let flags = match class {
            ..NARROW_CLASSES => 0,
            ZERO_CLASS => WIDE | INACCESSIBLE,
            _ => WIDE,
        };
        Self((class::slot_size(class) - VECTOR) | flags)
    }

    /// The shape of the tight class for a block, if that is narrow.
    #[inline(always)]
    pub(crate) fn narrow(size: usize, align: usize) -> Option<Self> {
        (1..=NARROW_LIMIT).contains(&size).then(|| {
            let slot_size = class::narrow_slot_size(size, align);
            // SAFETY: `narrow_slot_fits` proves this. It saves `Free::plan` from asking.
            unsafe { assert_unchecked(slot_size.wrapping_sub(CANARY_BYTES + size) <= MAX_SLACK) };
            Self(slot_size - VECTOR)
        })
    }

    pub(crate) fn slot_size(self) -> usize {
        VECTOR + if self.width() == Width::Narrow { self.0 } else { self.0 % WIDE }
    }

    /// Counts the narrow shapes from zero, and gives a wide one a higher number.
    pub(crate) fn rank(self) -> usize {
        self.0 / 8
    }

    pub(crate) fn width(self) -> Width {
        if self.0 < MAX_NARROW_SLOT { Width::Narrow } else { Width::Wide }
    }

    pub(super) fn is_accessible(self) -> bool {
        self.0 & INACCESSIBLE == 0
    }
}
