//! A thread's lists for the narrow classes, each in a place that stands for its shape.
//!
//! Nothing but a list of that shape is ever left in a place, so the cached path need not compare.

use super::shape::Shape;
use super::slot_list::{Next, SlotList, Vacancy};
use crate::logic::class::MAX_NARROW_SLOT;

/// A thread's slots of one class. `drawn` has room for one batch, and `freed` for two. The pair
/// fills a cache line.
#[repr(align(64))]
pub(crate) struct Lists {
    pub(crate) drawn: SlotList,
    pub(crate) freed: SlotList,
}

impl Lists {
    pub(crate) const NONE: Self = Self { drawn: SlotList::NONE, freed: SlotList::NONE };
}

pub(crate) struct NarrowLists([Lists; MAX_NARROW_SLOT / 8]);

impl NarrowLists {
    pub(crate) const fn new() -> Self {
        Self([Lists::NONE; MAX_NARROW_SLOT / 8])
    }

    /// As [`SlotList::next`], of the slots that were drawn.
    #[inline(always)]
    pub(crate) fn next(&mut self, shape: Shape) -> Option<Next<'_>> {
        // SAFETY: the list has this shape, or no room for any slot.
        unsafe { self.0.get_mut(shape.rank())?.drawn.next_unchecked(shape) }
    }

    /// As [`SlotList::vacancy`], among the slots that were freed.
    pub(crate) fn vacancy(&mut self, shape: Shape) -> Option<Vacancy<'_>> {
        // SAFETY: as in `next`.
        unsafe { self.0.get_mut(shape.rank())?.freed.vacancy_unchecked(shape) }
    }

    /// Lends the lists for a shape. If `work` leaves one of another shape, its slots are lost.
    #[inline(always)]
    pub(crate) fn with<T>(&mut self, of: Shape, work: impl FnOnce(&mut Lists) -> T) -> Option<T> {
        /// It also acts if `work` unwinds.
        struct Loan<'a>(&'a mut Lists, Shape);
        impl Drop for Loan<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                if self.0.drawn.shape() != self.1 || self.0.freed.shape() != self.1 {
                    *self.0 = Lists::NONE;
                }
            }
        }
        let loan = Loan(self.0.get_mut(of.rank())?, of);
        Some(work(loan.0))
    }
}
