//! A bin: the free slots of one class in one arena.
//!
//! ```text
//! freed -> delay -> shelf -> pool -> drawn
//!               \__________/
//! ```
//!
//! A slot enters the delay and the pool by taking the place of a random member. One that leaves the
//! delay while a thread is drawing goes straight on to the pool.

#[cfg(any(test, fuzzing))]
#[path = "../../verification/spec/audit/bin.rs"]
mod audit;

use super::shelf::{FixedOptions, HeapView, Shelf};
use crate::block::Block;
use crate::logic::class;
use crate::logic::pool::{self, DELAY_PERIOD};
use crate::sync::Relaxed;
use crate::sys::region::Owner;
use crate::sys::{Abandoned, Free, Listed, Random, Shape, SlotList};

/// An idle bin keeps its pool at least while the ledger's clock advances by this many times the
/// pool's bytes. Refilling a pool advances that clock, so long pools could dissolve one another.
const POOLS_OF_PATIENCE: usize = 8;

/// The outcome of a draw.
#[derive(Clone, Copy, Debug)]
pub(super) struct Draw {
    pub(super) count: usize,
    /// By how much it raised the recent peak of slots that are out.
    pub(super) rise: usize,
}

pub(crate) struct Bin {
    pub(crate) shelf: Shelf,
    /// Has `pool_size` slots whenever one is drawn.
    pool: SlotList,
    pub(super) pool_size: usize,
    delay: Delay,
    /// Room for the one slot of a caller with no cache.
    single: SlotList,
    /// The base of the last slot that such a caller freed.
    last_freed: usize,
    /// Whether slots came back since the last draw.
    had_returns: bool,
    /// The most slots that were out since the pool was last dissolved, and ever.
    recent_peak: usize,
    pub(crate) peak: usize,
    /// The ledger's clock at the last draw.
    drawn_at: usize,
    /// Whether the pool was dissolved for being idle, or by a trim, since then.
    is_resting: bool,
    was_trimmed: bool,
    /// Doubles each time that the bin turns out to have been rested too soon.
    patience: usize,
    /// Whether it drew after each of the last two trims.
    is_used_between_trims: bool,
}

/// Freed slots that wait before they can be reused.
struct Delay {
    slots: SlotList,
    /// It may always have `least`, and has earned `aim`, which is at most `most`. Those beyond the
    /// least are charged to the heap's budget.
    least: usize,
    aim: usize,
    most: usize,
    /// The frees since `aim` was set, and the heap's count of them at that time.
    frees: usize,
    heap_frees: usize,
}

impl Bin {
    pub(super) fn new(owner: Owner, options: FixedOptions, heap: HeapView) -> Self {
        let (shelf, pool_size) =
            (Shelf::new(owner, options), 1 << class::pool_bits(owner.class, options.entropy));
        let least = pool::least_delay(options.reuse_delay, pool_size, shelf.slot_size);
        let most = (1usize << options.reuse_delay).saturating_sub(pool_size).max(least);
        let (heap_frees, shape) =
            (heap.ledger.competing_frees.load(Relaxed), Shape::of(owner.class));
        Self {
            shelf,
            pool: SlotList::new(shape),
            pool_size,
            delay: Delay {
                slots: SlotList::new(shape),
                least,
                aim: most.min(least + 8),
                most,
                frees: 0,
                heap_frees,
            },
            single: SlotList::new(shape),
            last_freed: 0,
            had_returns: false,
            recent_peak: 0,
            peak: 0,
            drawn_at: 0,
            is_resting: false,
            was_trimmed: false,
            patience: 1,
            is_used_between_trims: false,
        }
    }

    /// The slots in the pool and the delay.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = Listed<'_>> {
        self.pool.iter().chain(self.delay.slots.iter())
    }

    /// The blocks, live or freed, of the slabs that are not empty.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block> {
        self.shelf.regions().flat_map(|slabs| {
            let used = (0..slabs.len()).filter(|&slab| !slabs.is_slab_empty(slab));
            used.flat_map(|slab| slabs.places(slab)).filter_map(|place| place.block())
        })
    }

    /// The slots that are live, cached or retired.
    pub(crate) fn out(&self) -> usize {
        self.shelf.taken - self.pool.len() - self.delay.slots.len()
    }

    /// Fills the empty `batch` to its capacity, in exchange for slots of `freed`. They are to be
    /// handed out last first, and that one is not the slot at `avoid`. `None` is out of memory.
    #[inline(always)]
    pub(super) fn draw(
        &mut self,
        (batch, freed): (&mut SlotList, &mut SlotList),
        avoid: Option<usize>,
        heap: HeapView,
        random: &mut Random,
    ) -> Option<Draw> {
        if self.pool.len() < self.pool_size {
            self.pool.reserve(self.pool_size - self.pool.len())?;
            self.shelf.take(&mut self.pool, self.pool_size, heap, random);
            if self.pool.len() < self.pool_size {
                return None;
            }
        }
        // After a long run of frees, these are its end, and rejoin their neighbours on the shelf.
        // Otherwise they were in use just now, and the processor's cache still has them.
        if core::mem::take(&mut self.had_returns) && self.shelf.goes_round() {
            self.pass_through_delay(freed, 0, heap, random);
            self.shelf.put(freed, 0, heap);
        } else {
            batch.take_from(freed, usize::MAX);
            self.pass_through_delay(batch, 0, heap, random);
        }
        let reused = batch.len();
        if reused < batch.capacity() {
            self.shelf.take(batch, usize::MAX, heap, random);
        }
        let count = batch.len();
        if self.pool_size > 1 {
            self.pool.exchange(batch, 0..count, random);
        } else {
            batch.reverse_from(reused);
        }
        if batch.last_base()? == avoid.unwrap_or(self.last_freed) {
            self.pool.exchange(batch, count - 1..count, random);
        }
        Some(self.note_draw(batch.len(), heap))
    }

    /// Takes back the slots from `from` on.
    #[inline]
    pub(super) fn put(
        &mut self,
        slots: &mut SlotList,
        from: usize,
        heap: HeapView,
        random: &mut Random,
    ) {
        self.had_returns = true;
        self.pass_through_delay(slots, from, heap, random);
        self.shelf.put(slots, from, heap);
    }

    /// As `draw`, for a caller with no cache.
    pub(super) fn draw_one(
        &mut self,
        avoid: Option<usize>,
        heap: HeapView,
        random: &mut Random,
    ) -> Option<(Free, Draw)> {
        let mut single = self.take_single()?;
        let draw = self.draw((&mut single, &mut SlotList::none()), avoid, heap, random);
        let slot = single.pop();
        self.single = single;
        slot.zip(draw)
    }

    /// As `put`, for a caller with no cache.
    pub(super) fn put_one(&mut self, slot: Free, heap: HeapView, random: &mut Random) {
        self.last_freed = slot.base();
        match self.take_single() {
            Some(mut single) => {
                let _ = single.push(slot);
                self.put(&mut single, 0, heap, random);
                self.single = single;
            }
            // There is no memory even for that, so the slot is lost to this bin.
            None => slot.retire(),
        }
    }

    fn take_single(&mut self) -> Option<SlotList> {
        let single = core::mem::replace(&mut self.single, SlotList::none());
        if single.capacity() == 1 {
            Some(single)
        } else {
            SlotList::with_capacity(self.pool.shape(), 1)
        }
    }

    /// Replaces the slots from `from` on by those whose wait is over, which may be fewer.
    #[inline(always)]
    fn pass_through_delay(
        &mut self,
        slots: &mut SlotList,
        from: usize,
        heap: HeapView,
        random: &mut Random,
    ) {
        if self.delay.most > 0 {
            self.delay_slots(slots, from, heap, random);
        }
    }

    fn delay_slots(
        &mut self,
        slots: &mut SlotList,
        from: usize,
        heap: HeapView,
        random: &mut Random,
    ) {
        self.delay.frees += slots.len() - from;
        if self.delay.frees >= DELAY_PERIOD.max(self.delay.aim)
            && self.delay.least < self.delay.most
        {
            let (own, delay) = (core::mem::take(&mut self.delay.frees), &mut self.delay);
            let now = heap.ledger.competing_frees.fetch_add(own, Relaxed) + own;
            let all = now - core::mem::replace(&mut delay.heap_frees, now);
            // Going half-way evens out the chance of which class frees when.
            let earned =
                delay.most.min(delay.least + pool::earned_delay(own, all, self.shelf.slot_size));
            let step = delay.aim.abs_diff(earned).div_ceil(2);
            delay.aim = if earned < delay.aim { delay.aim - step } else { delay.aim + step };
            self.shorten_delay(self.delay.aim, heap);
        }
        let (delay, size) = (&mut self.delay, self.shelf.slot_size);
        while delay.slots.len() < delay.aim
            && slots.len() > from
            && delay.slots.reserve(1).is_some()
            && (delay.slots.len() < delay.least || heap.ledger.charge_delay(size))
        {
            delay.slots.take_from(slots, 1);
        }
        delay.slots.exchange(slots, from..slots.len(), random);
    }

    fn shorten_delay(&mut self, len: usize, heap: HeapView) {
        let refunded = self.delay.slots.len().saturating_sub(len.max(self.delay.least));
        if self.delay.slots.len() > len {
            heap.ledger.delayed.fetch_sub(refunded * self.shelf.slot_size, Relaxed);
            self.shelf.put(&mut self.delay.slots, len, heap);
        }
    }

    #[inline]
    fn note_draw(&mut self, count: usize, heap: HeapView) -> Draw {
        self.drawn_at = heap.ledger.clock();
        if core::mem::take(&mut self.is_resting) {
            self.patience = self.patience.saturating_mul(2);
        }
        self.is_used_between_trims |= core::mem::take(&mut self.was_trimmed);
        let rise = self.out().saturating_sub(self.recent_peak);
        self.recent_peak += rise;
        self.peak = self.peak.max(self.recent_peak);
        Draw { count, rise }
    }

    /// Whether most blocks are gone. The waiting slots then lie scattered, and each keeps a page.
    pub(super) fn has_collapsed(&self) -> bool {
        self.recent_peak > 2 * self.pool_size.max(self.delay.least).max(16)
            && self.out() < self.recent_peak / 4
    }

    /// True once, when nothing was drawn while the clock advanced by `step` or more.
    pub(super) fn has_turned_idle(&mut self, step: usize, heap: HeapView) -> bool {
        let quiet_for = heap.ledger.clock().saturating_sub(self.drawn_at);
        let least = POOLS_OF_PATIENCE * self.pool_size.max(self.delay.least) * self.shelf.slot_size;
        let is_idle = quiet_for >= self.patience.saturating_mul(step.max(least));
        is_idle && !core::mem::replace(&mut self.is_resting, true)
    }

    /// Notes a trim, and says whether the bin should keep its pool: a program that trims after each
    /// request would only fault it in again.
    pub(super) fn outlasts_trim(&mut self) -> bool {
        self.is_used_between_trims &= !core::mem::replace(&mut self.was_trimmed, true);
        self.is_used_between_trims && !self.has_collapsed()
    }

    /// Returns the waiting slots to the bitmaps. The next draw fills a new pool first.
    pub(super) fn dissolve(&mut self, heap: HeapView) {
        self.shorten_delay(0, heap);
        self.shelf.put(&mut self.pool, 0, heap);
        let shape = self.pool.shape();
        (self.pool, self.delay.slots) = (SlotList::new(shape), SlotList::new(shape));
        self.recent_peak = self.out();
    }

    pub(super) fn abandon(mut self, abandoned: &Abandoned, heap: HeapView) {
        self.dissolve(HeapView { quarantine: 0, ..heap });
        self.shelf.abandon(abandoned);
    }
}
