//! The steps of the fast path. Each gives up, with nothing changed, if anything is unusual.

use super::DEFAULT;
use super::thread::Thread;
use super::watch::{self, Seen};
use crate::bytes;
use crate::call::Call;
use crate::class::{Class, NARROW_LIMIT, QUANTUM};
use crate::mode::Mode;
use crate::record::{Record, State};
use crate::region::{Region, page_map};
use crate::small::life;
use crate::small::quick::{self, Cell, Claimed};
use crate::sync::{AtomicU8, AtomicU32};

/// A call by a thread whose current heap is the default one, in a mode that is not detoured.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) thread: &'static Thread,
    pub(super) mode: Mode,
    pub(super) call: Call,
}

/// The arguments of a `realloc`.
#[derive(Clone, Copy)]
pub(super) struct Resize {
    pub(super) address: usize,
    pub(super) old_size: Option<usize>,
    pub(super) size: usize,
    pub(super) align: usize,
}

impl Caller {
    /// Allocates from the size's tight class. The size is from 1 to [`NARROW_LIMIT`], and the
    /// alignment at most 16.
    #[inline(always)]
    pub(super) fn allocate_narrow(self, size: usize, align: usize) -> Option<Seen> {
        let Self { thread, mode, call: Call { function, .. } } = self;
        let (class, slot_size) = Class::narrow(size, align);
        let lists = thread.lists(class);
        let slot = lists.peek()?;
        let record = Record { state: State::Live(function.family()), size, offset: 0 };
        // SAFETY: a slot in this thread's list for a narrow class is accessible and its own, and
        // `Class::narrow` left room for the canaries.
        let address = unsafe {
            let cell = slot.cell_as::<AtomicU8>();
            bytes::prefetch_short(lists.upcoming().base.wrapping_sub(1), slot_size);
            cell.verify(slot.base, slot_size, mode).then_some(())?;
            lists.advance();
            quick::hand_out(cell, slot.base, slot_size, record, mode, |_| {
                if function.zeroes() && !mode.verifies_narrow() {
                    bytes::wipe_short(slot.base - 1, slot_size);
                }
            })
        };
        Some(Seen { address, size, record: slot.record })
    }

    /// Allocates from whichever class serves the size, refilling the cache if need be.
    #[inline(always)]
    pub(super) fn allocate(self, size: usize, align: usize) -> Option<Seen> {
        let Self { thread, mode, call: Call { function, .. } } = self;
        let route = DEFAULT.usual_route(size, align, mode)?;
        let (slot, lot) = thread.peek(route)?.split();
        if size <= NARROW_LIMIT && route.class.is_narrow() {
            return self.allocate_narrow(size, align);
        }
        let (lists, slot_size) = (thread.lists(route.class), route.class.slot_size());
        let record = Record { state: State::Live(function.family()), size, offset: lot * QUANTUM };
        // SAFETY: a slot in this thread's list for a wide tight or roomy class is accessible and
        // its own, and the route left room for the canaries at every offset.
        let address = unsafe {
            let cell = slot.cell_as::<AtomicU32>();
            let (upcoming, lot) = lists.upcoming().split();
            bytes::prefetch(upcoming.record);
            bytes::prefetch(upcoming.base + lot * QUANTUM + size);
            bytes::prefetch_short(upcoming.base.wrapping_sub(1), NARROW_LIMIT + QUANTUM);
            cell.verify(slot.base, slot_size, mode).then_some(())?;
            lists.advance();
            let was_unused = cell.get().is_unused();
            quick::hand_out(cell, slot.base, slot_size, record, mode, |extent| {
                if function.zeroes() {
                    life::zero(extent, was_unused);
                }
            })
        };
        Some(Seen { address, size, record: slot.record })
    }

    /// Frees a block whose record has the width of `C`.
    #[inline(always)]
    pub(super) fn free<C: Cell>(
        self,
        region: &Region,
        address: usize,
        size: Option<usize>,
    ) -> bool {
        let Some(claimed) = self.claim::<C>(region, address, size) else { return false };
        self.note(None, Some(Seen { address, size: claimed.size(), record: claimed.record() }), 0);
        self.thread.cache(C::class(region), claimed.free(self.mode));
        true
    }

    #[inline(always)]
    pub(super) fn reallocate(self, resize: Resize) -> Option<usize> {
        let Resize { address, old_size, size, align } = resize;
        let is_aligned = align <= 8 || align == QUANTUM && address.is_multiple_of(QUANTUM);
        if size == 0 || size >= self.mode.large_threshold() || !is_aligned {
            return None;
        }
        let region = page_map::lookup(address)?;
        match self.claim::<AtomicU8>(region, address, old_size) {
            Some(old) => self.resize_or_move(region, old, resize),
            None => {
                let old = self.claim::<AtomicU32>(region, address, old_size)?;
                self.resize_or_move(region, old, resize)
            }
        }
    }

    #[inline(always)]
    fn resize_or_move<C: Cell>(
        self,
        region: &Region,
        old: Claimed<C>,
        resize: Resize,
    ) -> Option<usize> {
        let Resize { address, size, align, .. } = resize;
        let freed = Seen { address, size: old.size(), record: old.record() };
        let Err(old) = old.resize(size, self.mode) else {
            self.note(Some(Seen { size, ..freed }), Some(freed), align);
            return Some(address);
        };
        let narrow = if size <= NARROW_LIMIT { self.allocate_narrow(size, align) } else { None };
        let made = if narrow.is_some() { narrow } else { self.allocate_out_of_line(size, align) };
        let Some(made) = made else {
            old.restore();
            return None;
        };
        self.note(Some(made), Some(freed), align);
        let (from, to) = (address as *const u8, made.address as *mut u8);
        // SAFETY: both blocks are ours, distinct, and at least this long.
        unsafe { to.copy_from_nonoverlapping(from, size.min(freed.size)) };
        self.thread.cache(C::class(region), old.free(self.mode));
        Some(made.address)
    }

    #[inline(never)]
    fn allocate_out_of_line(self, size: usize, align: usize) -> Option<Seen> {
        self.allocate(size, align)
    }

    #[inline(always)]
    fn claim<C: Cell>(
        self,
        region: &Region,
        address: usize,
        size: Option<usize>,
    ) -> Option<Claimed<C>> {
        let size = size.filter(|_| self.call.function.is_rust());
        Claimed::new(region, address, size, self.mode, || self.thread.is_alone())
    }

    #[inline(always)]
    pub(super) fn note(self, made: Option<Seen>, freed: Option<Seen>, align: usize) {
        if self.mode.is_watched() {
            watch::note(made, freed, align, self.call, self.mode);
        }
    }
}
