//! Where a call gets its slot or mapping, and where that goes back to: the thread's cache if it can.

use super::cache::Cache;
use super::large::Request;
use super::routes::Route;
use super::state::HeapState;
use super::steps::Refused;
use super::thread::{Thread, with_random};
use super::watch::Attempt;
use crate::logic::class;
use crate::sys::region::Owner;
use crate::sys::{Claimed, Fit, Free, Large, SlotList};

impl Attempt<'_> {
    /// Makes a block in the next slot, wherever that comes from.
    #[inline(always)]
    pub(super) fn arm_next(&self, route: Route, request: Request) -> Result<Claimed, Refused> {
        let slot = self.home_thread().and_then(|thread| next_cached(thread, route));
        let slot = slot.or_else(|| self.draw_one(route)).ok_or(Refused::OutOfMemory)?;
        let choice = match class::offset_bits(route.class, self.mode.entropy()) {
            0 => 0,
            bits => (self.thread.and_then(|thread| thread.random_bits(bits as u32)))
                .or_else(|| with_random(None, |random| random.below(1 << bits)))
                .unwrap_or(0),
        };
        let fit = Fit { size: request.size, align: request.align, choice };
        slot.arm(fit, self.mode).map_err(Refused::Written)
    }

    /// Takes a slot straight from its bin.
    #[inline(never)]
    fn draw_one(&self, route: Route) -> Option<Free> {
        let (heap, thread) = (self.heap, self.thread);
        let avoid = thread.and_then(|thread| last_freed(thread, route.class));
        let (slot, draw) = with_random(thread, |random| {
            let mut draw_in = |arena| {
                heap.with_bin(arena, route.class, |bin, view| bin.draw_one(avoid, view, random))
            };
            // A signal may have interrupted this thread inside its own arena's bin.
            draw_in(self.arena).or_else(|| draw_in(self.arena ^ 1))?
        })??;
        heap.note_draw(route, draw, &SlotList::none());
        after_growth(heap, thread);
        Some(slot)
    }

    /// Takes a freed slot of this heap.
    #[inline(always)]
    pub(super) fn put(&self, slot: Free, owner: Owner) {
        let mut slot = Some(slot);
        if let Some(mut cache) = self.home_thread().and_then(|thread| thread.cache.borrow()) {
            cache.keep(&mut slot, owner.class);
        }
        if slot.is_some() {
            self.put_back(slot, owner);
        }
    }

    /// Makes room in the cache for a freed slot, or else returns it to its bin.
    #[inline(never)]
    fn put_back(&self, mut slot: Option<Free>, owner: Owner) {
        if let Some(thread) = self.home_thread().filter(|_| Cache::serves(owner.class)) {
            thread.with_cache(|cache, around| cache.overflow(&mut slot, owner.class, around));
        }
        if let Some(slot) = slot {
            self.thread.inspect(|thread| thread.last_freed.set((owner.class, slot.base())));
            with_random(self.thread, |random| self.heap.put_one(slot, owner, random));
        }
        self.heap.after_free();
    }

    pub(super) fn map(
        &self,
        request: Request,
        is_isolated: bool,
        is_growing: bool,
    ) -> Option<Large> {
        let (large, owner) = (self.heap.large, (self.heap.id, self.mode));
        let block = with_random(self.thread, |random| match is_isolated {
            true => large.isolate(request, owner, random),
            false => large.allocate(request, is_growing, owner, random),
        })??;
        self.heap.ledger.change_large(0, block.data_len());
        after_growth(self.heap, self.thread);
        Some(block)
    }

    /// Changes a large block's size without copying it.
    #[inline(always)]
    pub(super) fn remap(&self, block: &mut Large, size: usize) -> bool {
        let before = block.data_len();
        let Ok(vacated) = self.heap.large.resize(block, size, self.mode) else { return false };
        if let Some(held) = vacated {
            with_random(self.thread, |random| self.heap.large.hold(held, false, random));
        }
        if block.data_len() != before {
            self.heap.ledger.change_large(before, block.data_len());
            after_growth(self.heap, self.thread);
        }
        true
    }

    pub(super) fn unmap(&self, block: Large) {
        self.heap.ledger.change_large(block.data_len(), 0);
        with_random(self.thread, |random| self.heap.large.free(block, random));
    }
}

#[inline(always)]
fn after_growth(heap: &HeapState, thread: Option<&Thread>) {
    let home = thread.filter(|_| heap.id == 0);
    heap.after_growth(|| {
        _ = home.and_then(|thread| thread.with_cache(|cache, around| cache.shed(true, around)))
    });
}

/// The base of the slot that this thread last freed past its cache, if that is of `class`.
fn last_freed(thread: &Thread, class: usize) -> Option<usize> {
    Some(thread.last_freed.get()).filter(|&(its, _)| its == class).map(|(_, base)| base)
}

/// The next slot of a thread's cache. `None` means that the class has no cache now, or that there is
/// no memory.
#[inline(always)]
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
    let avoid = last_freed(thread, route.class);
    thread.with_cache(
        #[inline(always)]
        |cache, around| cache.refill(route, avoid, around),
    )?
}
