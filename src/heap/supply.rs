//! Where a call gets its slot or mapping, and where that goes back to: the thread's cache if it can.

use super::cache::Cache;
use super::heap_call::{HeapCall, Refused};
use super::request::Request;
use super::routes::Route;
use super::thread::Thread;
use crate::logic::class;
use crate::sys::region::Owner;
use crate::sys::{BlockLayout, Claimed, ClaimedBlock, Free, Large, SlotList};

impl HeapCall<'_> {
    /// Makes a block in the next slot, wherever that comes from.
    #[inline(always)]
    pub(super) fn make_in_next_slot(
        &self,
        route: Route,
        request: Request,
    ) -> Result<Claimed, Refused> {
        let choice = match class::offset_bits(route.class, self.mode.entropy()) {
            0 => 0,
            bits => self.random_word().ok_or(Refused::OutOfMemory)? as usize % (1 << bits),
        };
        let thread = self.home_thread();
        thread.inspect(|thread| thread.process.wide_routes.learn(request, route.class, self.mode));
        let slot = thread.and_then(|thread| next_cached(thread, route));
        let slot = slot.or_else(|| self.draw_one(route)).ok_or(Refused::OutOfMemory)?;
        let layout = BlockLayout { size: request.size, align: request.align, choice };
        slot.make_block(layout, self.mode).map_err(Refused::Written)
    }

    /// Takes a slot straight from its bin.
    #[inline(never)]
    fn draw_one(&self, route: Route) -> Option<Free> {
        let avoid =
            self.thread.and_then(|thread| thread.keep_cache()?.last_put(self.heap.id, route.class));
        let draw_in = |arena| self.heap.with_bin((arena, route.class), |bin| bin.draw_one(avoid));
        // A signal may have interrupted this thread inside its own arena's bin.
        let arena = self.heap.arenas.choose(self.arena, route.class);
        let (slot, rise) = draw_in(arena).or_else(|| draw_in(arena ^ 1))??;
        self.heap.note_draw(route, rise, &SlotList::NONE);
        self.heap.after_growth(self.home_thread());
        Some(slot)
    }

    /// Changes a small block's size without copying it, if that suits the request.
    pub(super) fn resize_in_slot(
        &self,
        block: &mut Claimed,
        request: Request,
        _must_stay: bool,
    ) -> bool {
        request.size < self.mode.large_threshold() && block.resize(request.size, self.mode)
    }

    /// Wipes a block of this heap, and passes its slot on.
    #[inline(always)]
    pub(super) fn release(&self, block: Claimed, owner: Owner) {
        if block.state().is_damaged() {
            return block.retire(self.mode);
        }
        let mut slot = Some(block.release(self.mode));
        if let Some(mut cache) = self.thread.and_then(Thread::keep_cache) {
            if self.heap.id == 0 {
                let Some(left) = slot.and_then(|slot| cache.keep(slot, owner.class)) else {
                    return;
                };
                slot = cache.overflow(left, owner.class);
            }
            slot.as_ref().inspect(|slot| cache.note_put(owner.heap, owner.class, slot.base()));
        }
        slot.into_iter().for_each(|slot| self.heap.put_one(slot, owner));
        self.heap.after_free();
    }

    /// Changes a large block's size without copying it, if that suits the request. One that `must_stay` is to
    /// shrink, and there was no memory to copy it.
    #[inline(always)]
    pub(super) fn remap(&self, block: &mut Large, request: Request, must_stay: bool) -> bool {
        let (Request { size, align }, before) = (request, block.data_len());
        let suits =
            must_stay || size >= self.mode.large_threshold() && !block.is_better_copied(size);
        // A mapping that moves keeps only the alignment of a page.
        let may_stay = suits && align <= 4096 && !block.is_isolated();
        let is_resized = may_stay && self.heap.large.resize(block, size, self.mode);
        if block.data_len() != before {
            self.count_large(before, block.data_len());
        }
        is_resized
    }

    pub(super) fn unmap(&self, block: Large) {
        self.heap.ledger.change_large(block.data_len(), 0);
        self.heap.large.free(block);
    }

    /// Notes that a large block's pages went from `old` bytes to `new`.
    pub(super) fn count_large(&self, old: usize, new: usize) {
        self.heap.ledger.change_large(old, new);
        self.heap.after_growth(self.home_thread());
    }
}

/// The next slot of a thread's cache. `None` means that the class has no cache now, or that there is
/// no memory.
fn next_cached(thread: &Thread, route: Route) -> Option<Free> {
    if !Cache::serves(thread.heap, route.class) {
        return None;
    }
    let pop = || thread.cache.borrow()?.with_lists(route.class, |lists| lists.drawn.pop())?;
    pop().or_else(|| refill(thread, route).and_then(|()| pop()))
}

/// Draws a batch for a list that is empty.
#[inline(always)]
pub(super) fn refill(thread: &Thread, route: Route) -> Option<()> {
    // The growth from the last refill is dealt with only now, since doing so may empty the lists.
    thread.heap.after_growth(Some(thread));
    thread.cache.borrow()?.refill(route, thread.arena)
}
