//! Where a call gets its slot or mapping, and where that goes back to: the thread's cache if it can.

use super::cache::Cache;
use super::large::Request;
use super::routes::Route;
use super::state::HeapState;
use super::steps::{Owned, Refused};
use super::thread::Thread;
use super::watch::Attempt;
use crate::logic::class;
use crate::sys::region::Owner;
use crate::sys::{Claimed, Fit, Free, Large, SlotList};

impl Attempt<'_> {
    /// Makes a block in the next slot, wherever that comes from.
    #[inline(always)]
    pub(super) fn arm_next(&self, route: Route, request: Request) -> Result<Claimed, Refused> {
        let choice = match class::offset_bits(route.class, self.mode.entropy()) {
            0 => 0,
            bits => self.random_word().ok_or(Refused::OutOfMemory)? as usize % (1 << bits),
        };
        let slot = self.home_thread().and_then(|thread| next_cached(thread, route));
        let slot = slot.or_else(|| self.draw_one(route)).ok_or(Refused::OutOfMemory)?;
        let fit = Fit { size: request.size, align: request.align, choice };
        slot.arm(fit, self.mode).map_err(Refused::Written)
    }

    /// Takes a slot straight from its bin.
    #[inline(never)]
    fn draw_one(&self, route: Route) -> Option<Free> {
        let avoid = self.home_thread().and_then(|t| t.cache.borrow()?.last_put(route.class));
        let draw_in = |arena| self.heap.with_bin((arena, route.class), |bin| bin.draw_one(avoid));
        // A signal may have interrupted this thread inside its own arena's bin.
        let (slot, draw) = draw_in(self.arena).or_else(|| draw_in(self.arena ^ 1))??;
        self.heap.note_draw(route, draw, &SlotList::NONE);
        after_growth(self.heap, self.home_thread());
        Some(slot)
    }

    /// Takes a freed slot of this heap.
    #[inline(always)]
    pub(super) fn put(&self, slot: Free, owner: Owner) {
        match self.home_thread().and_then(|thread| thread.cache.borrow()) {
            Some(mut cache) => match cache.keep(slot, owner.class) {
                Some(slot) => cache.overflow(slot, owner),
                None => return,
            },
            None => self.heap.put_one(slot, owner),
        }
        self.heap.after_free();
    }

    /// Counts a new large block.
    pub(super) fn count_mapped(&self, block: Large) -> Owned {
        self.heap.ledger.change_large(0, block.data_len());
        after_growth(self.heap, self.home_thread());
        Owned::Large(block)
    }

    /// Changes a large block's size without copying it.
    pub(super) fn remap(&self, block: &mut Large, size: usize) -> bool {
        let before = block.data_len();
        let is_resized = self.heap.large.resize(block, size, self.mode);
        if block.data_len() != before {
            self.heap.ledger.change_large(before, block.data_len());
            after_growth(self.heap, self.home_thread());
        }
        is_resized
    }

    pub(super) fn unmap(&self, block: Large) {
        self.heap.ledger.change_large(block.data_len(), 0);
        self.heap.large.free(block);
    }
}

/// `thread` has a cache of the heap.
#[inline(always)]
fn after_growth(heap: &HeapState, thread: Option<&Thread>) {
    heap.after_growth(|| _ = thread.and_then(|thread| thread.with_cache(|cache| cache.shed(true))));
}

/// The next slot of a thread's cache. `None` means that the class has no cache now, or that there is
/// no memory.
fn next_cached(thread: &Thread, route: Route) -> Option<Free> {
    if !Cache::serves(route.class) {
        return None;
    }
    let pop = || thread.cache.borrow()?.with_lists(route.class, |lists| lists.drawn.pop())?;
    pop().or_else(|| refill(thread, route).and_then(|()| pop()))
}

/// Draws a batch for a list that is empty.
#[inline(always)]
pub(super) fn refill(thread: &Thread, route: Route) -> Option<()> {
    // This follows the last refill's growth, since it may empty the lists.
    after_growth(thread.heap, Some(thread));
    thread.cache.borrow()?.refill(route, thread.arena)
}
