//! The steps of the fast path plus a history and a trace, for a default heap that asks for nothing
//! else. The general path would make finding leaks cost half as much again.
//!
//! Like the fast path, each function changes nothing if it gives up.

use super::registry::Handle;
use super::thread::{self, Thread};
use super::watch::{Event, observer};
use super::{DEFAULT, fast};
use crate::call::Call;
use crate::class::QUANTUM;
use crate::mode::Mode;
use crate::region::{Region, page_map};
use crate::small::quick::{Cell, Claimed};
use crate::stack::{self, StackId};
use crate::sync::{AtomicU8, AtomicU32};

/// A call that may go this way.
pub(super) struct Recorded {
    thread: &'static Thread,
    mode: Mode,
    call: Call,
}

impl Recorded {
    #[inline(always)]
    pub(super) fn admit(call: Call) -> Option<Self> {
        let mode = Some(DEFAULT.mode()).filter(|mode| mode.only_records())?;
        Some(Self { thread: thread::on_fast_path()?, mode, call })
    }

    #[inline(always)]
    pub(super) fn allocate(&self, size: usize, align: usize) -> Option<usize> {
        let block = fast::allocate_small(self.thread, size, align, self.call.function, self.mode)?;
        self.note(block, 0, size, align);
        Some(block)
    }

    /// `size` is the size that the caller claims, if it gives one.
    #[inline(always)]
    pub(super) fn free(&self, address: usize, size: Option<usize>) -> Option<()> {
        let region = page_map::lookup(address)?;
        self.free_with::<AtomicU8>(region, address, size)
            .or_else(|| self.free_with::<AtomicU32>(region, address, size))
    }

    #[inline(always)]
    pub(super) fn reallocate(
        &self,
        address: usize,
        old_size: Option<usize>,
        size: usize,
        align: usize,
    ) -> Option<usize> {
        let is_small = size != 0 && size < self.mode.large_threshold();
        let is_aligned = align <= 8 || align == QUANTUM && address.is_multiple_of(QUANTUM);
        let region = page_map::lookup(address).filter(|_| is_small && is_aligned)?;
        match self.claim::<AtomicU8>(region, address, old_size) {
            Some(old) => self.resize_or_move(region, address, old, size, align),
            None => {
                let old = self.claim::<AtomicU32>(region, address, old_size)?;
                self.resize_or_move(region, address, old, size, align)
            }
        }
    }

    #[inline(always)]
    fn claim<C: Cell>(
        &self,
        region: &Region,
        address: usize,
        size: Option<usize>,
    ) -> Option<Claimed<C>> {
        fast::claim(self.thread, region, address, size, self.call, self.mode)
    }

    #[inline(always)]
    fn free_with<C: Cell>(
        &self,
        region: &Region,
        address: usize,
        size: Option<usize>,
    ) -> Option<()> {
        let claimed = self.claim::<C>(region, address, size)?;
        let stack = self.stack();
        self.tell(address, 0, claimed.size(), 0, stack);
        self.release(region, claimed, stack);
        Some(())
    }

    #[inline(always)]
    fn resize_or_move<C: Cell>(
        &self,
        region: &Region,
        address: usize,
        old: Claimed<C>,
        size: usize,
        align: usize,
    ) -> Option<usize> {
        let Err(old) = old.resize(size, self.mode) else {
            self.note(address, address, size, align);
            return Some(address);
        };
        let Some(block) =
            fast::allocate_small(self.thread, size, align, self.call.function, self.mode)
        else {
            old.restore();
            return None;
        };
        let stack = self.note(block, address, size, align);
        let (from, to) = (address as *const u8, block as *mut u8);
        // SAFETY: both blocks are ours, distinct, and at least this long.
        unsafe { to.copy_from_nonoverlapping(from, size.min(old.size())) };
        self.release(region, old, stack);
        Some(block)
    }

    #[inline(always)]
    fn release<C: Cell>(&self, region: &Region, claimed: Claimed<C>, stack: StackId) {
        let slot = claimed.free(self.mode);
        region.set_freed_at(slot.record, stack);
        fast::cache(self.thread, region.class(), slot);
    }

    #[inline(always)]
    fn stack(&self) -> StackId {
        stack::intern(self.call.caller, DEFAULT.stack_depth())
    }

    /// Records a block that was made or resized.
    #[inline(always)]
    fn note(&self, block: usize, old_address: usize, size: usize, align: usize) -> StackId {
        let stack = self.stack();
        DEFAULT.note_allocated(block, stack, self.mode);
        self.tell(block, old_address, size, align, stack);
        stack
    }

    #[inline(always)]
    fn tell(&self, address: usize, old_address: usize, size: usize, align: usize, stack: StackId) {
        if self.mode.trace() {
            let (call, heap) = (self.call, Handle::DEFAULT);
            (observer().event)(&Event { call, heap, address, old_address, size, align, stack });
        }
    }
}
