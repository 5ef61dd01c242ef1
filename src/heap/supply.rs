//! Where a call gets its slot or mapping, and where that goes back to: the thread's cache if it can.

use super::cache::Cache;
use super::large::Request;
use super::state::{HeapState, Route};
use super::thread::{Thread, with_random};
use super::watch::Context;
use crate::sys::{Free, Large};

impl Context<'_> {
    /// The next slot of a class. The inline copy gives up rather than refill.
    #[inline(always)]
    pub(super) fn take(&self, route: Route) -> Option<Free> {
        if let Some(Ok(mut cache)) = self.home_thread().map(|thread| thread.cache.try_borrow_mut())
            && let Some(lists) = if self.mode.is_inline() {
                cache.narrow.get_mut(route.class)
            } else {
                cache.lists(route.class)
            }
            && let Some(slot) = lists.drawn.pop()
        {
            if let Some(next) = lists.drawn.last() {
                next.prefetch(slot.region().slot_size(), self.mode);
            }
            return Some(slot);
        }
        if self.mode.is_inline() { None } else { draw(self.heap, self.thread, self.arena, route) }
    }

    /// Undoes [`take`](Self::take) in the inline copy.
    #[inline(always)]
    pub(super) fn untake(&self, class: usize, slot: Free) {
        if let Some(Ok(mut cache)) = self.thread.map(|thread| thread.cache.try_borrow_mut())
            && let Some(lists) = cache.narrow.get_mut(class)
        {
            let _ = lists.drawn.push_within_capacity(slot);
        }
    }

    /// Takes a freed slot.
    #[inline(always)]
    pub(super) fn put(&self, mut slot: Free) {
        let class = slot.region().class();
        if let Some(Ok(mut cache)) = self.home_thread().map(|thread| thread.cache.try_borrow_mut())
            && let Some(lists) =
                if self.mode.is_inline() { cache.narrow.get_mut(class) } else { cache.lists(class) }
        {
            let Err(unwanted) = lists.freed.push_within_capacity(slot) else { return };
            slot = unwanted;
        }
        put_back(self.heap, self.thread, slot);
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
    #[inline]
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

fn after_growth(heap: &HeapState, thread: Option<&Thread>) {
    let home = thread.filter(|_| heap.id == 0);
    heap.after_growth(|| {
        _ = home.and_then(|thread| thread.with_cache(|cache, around| cache.shed(true, around)))
    });
}

/// Refills the cache and takes from it, or else draws one slot.
#[inline(never)]
fn draw(heap: &HeapState, thread: Option<&Thread>, arena: usize, route: Route) -> Option<Free> {
    let last_freed = thread.map(|thread| thread.last_freed.get());
    let avoid = last_freed.filter(|&(class, _)| class == route.class).map(|(_, base)| base);
    let refill = |thread: &Thread| {
        thread.with_cache(|cache: &mut Cache, around| {
            cache.refill(route, avoid, around)?;
            cache.lists(route.class)?.drawn.pop()
        })?
    };
    let slot = thread.filter(|_| heap.id == 0).and_then(refill).or_else(|| {
        // A signal may have interrupted this thread inside its own arena's bin.
        let (slot, draw) = with_random(thread, |random| {
            let mut draw_in = |arena| {
                heap.with_bin(arena, route.class, |bin, view| bin.draw_one(avoid, view, random))
            };
            draw_in(arena).or_else(|| {
                thread.inspect(|thread| thread.process.note_several_arenas());
                draw_in(arena ^ 1)
            })?
        })??;
        heap.note_draw(route, draw, &[]);
        Some(slot)
    });
    after_growth(heap, thread);
    slot
}

/// Makes room in the cache for a freed slot, or else returns it to its bin.
#[inline(never)]
fn put_back(heap: &HeapState, thread: Option<&Thread>, slot: Free) {
    let mut slot = Some(slot);
    if let Some(thread) = thread.filter(|_| heap.id == 0) {
        thread.with_cache(|cache, around| {
            slot = slot.take().and_then(|slot| cache.overflow(slot, around).err())
        });
    }
    if let Some(slot) = slot {
        thread.inspect(|thread| thread.last_freed.set((slot.region().class(), slot.base())));
        with_random(thread, |random| heap.put_one(slot, random));
    }
    heap.after_free();
}
