//! Where a call gets its slot or mapping, and where that goes back to: the thread's cache if it can.

use super::cache::{Cache, Lists};
use super::large::Request;
use super::state::{HeapState, Route};
use super::thread::{Thread, with_random};
use super::watch::Attempt;
use crate::logic::class;
use crate::sys::{Claimed, Fit, Free, Large};

impl Attempt<'_> {
    /// Runs `work` on the thread's lists for a class, if it has any.
    #[inline(always)]
    fn with_lists<T>(&self, class: usize, work: impl FnOnce(&mut Lists) -> T) -> Option<T> {
        let mut cache = self.home_thread()?.cache.try_borrow_mut().ok()?;
        Some(work(cache.lists_for(class, self.mode)?))
    }

    /// Makes a block in the cache's next slot, if that is unwritten. The inline copy never refills.
    #[inline(always)]
    pub(super) fn arm_cached(
        &self,
        route: Route,
        Request { size, align }: Request,
    ) -> Option<Claimed> {
        if !self.mode.is_inline()
            && self.with_lists(route.class, |lists| lists.drawn.is_empty()) != Some(false)
        {
            refill(self.thread?, route)?;
        }
        self.with_lists(
            route.class,
            #[inline(always)]
            |lists| {
                let choice = if self.mode.is_narrow_only() { 0 } else { lists.next_choice() };
                Free::arm_last(&mut lists.drawn, Fit { size, align, choice }, self.mode)
            },
        )?
    }

    /// Makes a block in the next slot, wherever that comes from. A slot that was written while it
    /// was free is the error. `None` is out of memory.
    #[inline(always)]
    pub(super) fn arm_next(
        &self,
        route: Route,
        Request { size, align }: Request,
    ) -> Option<Result<Claimed, Free>> {
        let cached = || self.with_lists(route.class, |lists| lists.drawn.pop()).flatten();
        let slot = cached()
            .or_else(|| refill(self.home_thread()?, route).and_then(|()| cached()))
            .or_else(|| draw_one(self.heap, self.thread, self.arena, route))?;
        let choice = match class::offset_bits(route.class, self.mode.entropy()) {
            0 => 0,
            bits => with_random(self.thread, |random| random.bits(bits)).unwrap_or(0),
        };
        Some(slot.arm(Fit { size, align, choice }, self.mode))
    }

    /// Takes a freed slot.
    #[inline(always)]
    pub(super) fn put(&self, slot: Free) {
        let (class, mut slot) = (slot.region().class(), Some(slot));
        self.with_lists(
            class,
            #[inline(always)]
            |lists| {
                slot = slot.take().and_then(|slot| lists.freed.push_within_capacity(slot).err());
            },
        );
        match (slot, self.thread) {
            (None, _) => {}
            // This spares the fast copies a register.
            (Some(slot), Some(thread)) if self.mode.is_cached() => {
                put_back(thread.heap, self.thread, slot)
            }
            (Some(slot), _) => put_back(self.heap, self.thread, slot),
        }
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

/// The base of the slot that this thread last freed past its cache, if that is of `class`.
fn last_freed(thread: &Thread, class: usize) -> Option<usize> {
    Some(thread.last_freed.get()).filter(|&(its, _)| its == class).map(|(_, base)| base)
}

/// `None` means that the class has no cache now, or that there is no memory.
#[inline(never)]
fn refill(thread: &Thread, route: Route) -> Option<()> {
    Cache::serves(route.class).then_some(())?;
    // This follows the last refill's growth, since it may empty the lists.
    after_growth(thread.heap, Some(thread));
    thread
        .with_cache(|cache, around| cache.refill(route, last_freed(thread, route.class), around))?
}

#[inline(never)]
fn draw_one(heap: &HeapState, thread: Option<&Thread>, arena: usize, route: Route) -> Option<Free> {
    let avoid = thread.and_then(|thread| last_freed(thread, route.class));
    let (slot, draw) = with_random(thread, |random| {
        let mut draw_in = |arena| {
            heap.with_bin(arena, route.class, |bin, view| bin.draw_one(avoid, view, random))
        };
        // A signal may have interrupted this thread inside its own arena's bin.
        draw_in(arena).or_else(|| {
            thread.inspect(|thread| thread.process.note_several_arenas());
            draw_in(arena ^ 1)
        })?
    })??;
    heap.note_draw(route, draw, &[]);
    after_growth(heap, thread);
    Some(slot)
}

/// Makes room in the cache for a freed slot, or else returns it to its bin.
#[inline(never)]
fn put_back(heap: &HeapState, thread: Option<&Thread>, slot: Free) {
    let (class, mut slot) = (slot.region().class(), Some(slot));
    if let Some(thread) = thread.filter(|_| heap.id == 0 && Cache::serves(class)) {
        thread.with_cache(|cache, around| {
            slot = slot.take().and_then(|slot| cache.overflow(slot, around).err())
        });
    }
    if let Some(slot) = slot {
        thread.inspect(|thread| thread.last_freed.set((class, slot.base())));
        with_random(thread, |random| heap.put_one(slot, random));
    }
    heap.after_free();
}
