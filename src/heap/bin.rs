//! A bin: the free slots of one class in one arena.
//!
//! ```text
//! freed -> delay -> bitmaps -> pool -> drawn
//!               \____________/
//! ```
//!
//! A slot enters the delay and the pool by taking the place of a random member. One that leaves the
//! delay while a thread is drawing goes straight on to the pool.

#[cfg(any(test, fuzzing))]
mod audit;

use core::mem::{replace, take};

use super::delay::Delay;
use super::region_list::RegionList;
use crate::block::Block;
use crate::options::Id;
use crate::sys::{Abandoned, Free, Listed, Lists, Shape, SlotList, Sweep};

/// A bin that nobody has used for a whole period of either kind gives up all the memory that it can.
#[derive(Clone, Copy)]
pub(super) enum Period {
    Second,
    /// The time in which the heap's peak rises by [`growth_period`](crate::logic::ledger::growth_period).
    Growth,
}

pub(crate) struct Bin {
    pub(crate) regions: RegionList,
    /// Has `regions.pool_size` slots whenever one is drawn.
    pool: SlotList,
    delay: Delay,
    /// Room for the one slot of a caller with no cache.
    single: SlotList,
    /// The base of the last slot that such a caller freed.
    last_freed: usize,
    /// Whether slots came back since the last draw.
    had_returns: bool,
    /// The most slots that were out of the bitmaps since the pool was last renewed.
    most_taken: usize,
    /// The most slots that were out since the pool was last dissolved, and ever.
    recent_peak: usize,
    pub(crate) peak: usize,
    /// For each [`Period`], whether a slot has come or gone in the present one.
    is_used: [bool; 2],
}

impl Bin {
    pub(super) fn new(regions: RegionList) -> Option<Self> {
        let shape = Shape::of(regions.owner.class);
        Some(Self {
            pool: SlotList::new(shape),
            delay: Delay::new(&regions),
            regions,
            single: SlotList::with_capacity(shape, 1)?,
            last_freed: 0,
            had_returns: false,
            most_taken: 0,
            recent_peak: 0,
            peak: 0,
            is_used: [true; 2],
        })
    }

    /// The slots in the pool and the delay.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = Listed<'_>> {
        self.pool.iter().chain(self.delay.slots.iter())
    }

    /// The blocks, live or freed, of the slabs that are not empty.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block> {
        self.regions.iter().flat_map(|slabs| {
            let used = (0..slabs.len()).filter(|&slab| !slabs.is_slab_empty(slab));
            used.flat_map(|slab| slabs.places(slab)).filter_map(|place| place.block())
        })
    }

    /// The slots that are live, cached or retired.
    pub(crate) fn out(&self) -> usize {
        self.regions.slots_taken - self.pool.len() - self.delay.slots.len()
    }

    /// Refills a thread's empty list `drawn` to its capacity, and takes in the slots of its list `freed`.
    ///
    /// The last slot of `drawn` is handed out first, and is never the one at `avoid`. The result is how far
    /// the draw raised `recent_peak`, which measures demand. `None` is out of memory.
    #[inline(always)]
    pub(super) fn draw(&mut self, lists: &mut Lists, avoid: Option<usize>) -> Option<usize> {
        let (Lists { drawn, freed }, regions, pool) = (lists, &mut self.regions, &mut self.pool);
        if pool.len() < regions.pool_size {
            pool.reserve(regions.pool_size - pool.len())?;
            regions.take_slots(pool, regions.pool_size);
            if pool.len() < regions.pool_size {
                return None;
            }
        }
        // If the thread has been returning slots in bulk, those in `freed` are the last of that run, and join
        // their neighbours in the bitmaps. Otherwise they were in use just now, so the processor's cache
        // still has them, and they make up the new batch.
        if take(&mut self.had_returns) && regions.uses_next_fit() {
            self.delay.pass(freed, 0, regions);
            regions.put_slots(freed, 0);
        } else {
            drawn.take_from(freed, usize::MAX);
            self.delay.pass(drawn, 0, regions);
        }
        let reused = drawn.len();
        if reused < drawn.capacity() {
            regions.take_slots(drawn, usize::MAX);
        }
        let count = drawn.len();
        if regions.pool_size > 1 {
            pool.exchange(drawn, 0..count, &regions.random);
        } else {
            drawn.reverse_from(reused);
        }
        if drawn.last_base()? == avoid.unwrap_or(self.last_freed) {
            pool.exchange(drawn, count - 1..count, &regions.random);
        }
        Some(self.note_draw())
    }

    /// Takes back the slots of a list, from position `from` on. They go through the delay to the bitmaps.
    pub(super) fn put(&mut self, slots: &mut SlotList, from: usize) {
        (self.had_returns, self.is_used) = (true, [true; 2]);
        self.delay.pass(slots, from, &mut self.regions);
        self.regions.put_slots(slots, from);
    }

    /// Draws one slot, for a caller with no cache. The number is what [`draw`](Self::draw) returns.
    pub(super) fn draw_one(&mut self, avoid: Option<usize>) -> Option<(Free, usize)> {
        let mut lists = Lists { drawn: replace(&mut self.single, SlotList::NONE), ..Lists::NONE };
        let rise = self.draw(&mut lists, avoid);
        self.single = lists.drawn;
        self.single.pop().zip(rise)
    }

    /// Takes back one slot, from a caller with no cache.
    pub(super) fn put_one(&mut self, slot: Free) {
        self.last_freed = slot.base();
        let mut single = replace(&mut self.single, SlotList::NONE);
        single.push(slot).unwrap_or_else(Free::retire);
        self.put(&mut single, 0);
        self.single = single;
    }

    fn note_draw(&mut self) -> usize {
        self.is_used = [true; 2];
        self.most_taken = self.most_taken.max(self.regions.slots_taken);
        let rise = self.out().saturating_sub(self.recent_peak);
        self.recent_peak += rise;
        self.peak = self.peak.max(self.recent_peak);
        rise
    }

    /// Releases its empty pages, if they may be more than `kept` bytes.
    pub(super) fn sweep_beyond(&mut self, kept: usize) {
        if self.regions.reported_empty > kept {
            self.renew_scattered_pool();
            self.regions.sweep(Sweep::All);
        }
    }

    /// Gives up the pool once the bin has shrunk to half. By then its slots lie scattered, and each keeps a
    /// page resident. The next pool is made of the lowest slots.
    pub(super) fn renew_scattered_pool(&mut self) {
        if self.regions.slots_taken < self.most_taken / 2 {
            self.return_pool();
        }
    }

    /// Whether giving up the pool costs little. With a quarantine, the slabs of a large pool would push most
    /// others out of it, and the next pool would need new slabs.
    pub(super) fn is_cheap_to_refill(&self) -> bool {
        let quarantine = self.regions.options.get(Id::quarantine);
        quarantine == 0 || self.regions.pool_size * self.regions.slot_size < quarantine / 8
    }

    /// Ends a period, and says whether the bin was left alone in it.
    pub(super) fn was_unused(&mut self, period: Period) -> bool {
        !take(&mut self.is_used[period as usize])
    }

    /// Returns the pool's slots to the bitmaps. The next draw fills it again first.
    fn return_pool(&mut self) {
        self.regions.put_slots(&mut self.pool, 0);
        self.most_taken = 0;
    }

    /// Returns the slots of the pool and the delay to the bitmaps, and frees the storage of both lists.
    /// Returns whether there was a pool.
    pub(super) fn dissolve(&mut self) -> bool {
        let (shape, had_pool) = (self.pool.shape(), self.pool.capacity() > 0);
        self.delay.shorten(0, &mut self.regions);
        self.return_pool();
        (self.pool, self.delay.slots) = (SlotList::new(shape), SlotList::new(shape));
        self.recent_peak = self.out();
        had_pool
    }

    /// Unmaps all of the bin's regions, with their blocks.
    pub(super) fn abandon(mut self, abandoned: &Abandoned) {
        self.regions.put_in_bitmaps(&mut self.pool, 0);
        self.regions.put_in_bitmaps(&mut self.delay.slots, 0);
        self.regions.abandon(abandoned);
    }
}

#[cfg(test)]
mod tests;
