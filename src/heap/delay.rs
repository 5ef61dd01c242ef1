//! The delay: freed slots of one bin that wait before they can be reused.

use super::region_list::RegionList;
use crate::logic::pool::{self, DELAY_PERIOD};
use crate::options::Id;
use crate::sync::Relaxed;
use crate::sys::{Shape, SlotList};

pub(super) struct Delay {
    pub(super) slots: SlotList,
    /// The slots that it may always hold. Any more are charged to the heap's budget.
    pub(super) least: usize,
    /// The slots that it may hold now, by its class's share of the recent frees.
    aim: usize,
    /// The slots that `reuse_delay` asks for.
    pub(super) most: usize,
    /// The frees since `aim` was set, and the heap's count of them at that time.
    frees: usize,
    heap_frees: usize,
}

impl Delay {
    pub(super) fn new(regions: &RegionList) -> Self {
        let (bits, pool_size) = (regions.options.get(Id::reuse_delay), regions.pool_size);
        let least = pool::least_delay(bits, pool_size, regions.slot_size);
        let most = (1usize << bits).saturating_sub(pool_size).max(least);
        let heap_frees = regions.ledger.competing_frees.load(Relaxed);
        let slots = SlotList::new(Shape::of(regions.owner.class));
        Self { slots, least, aim: most.min(least + 8), most, frees: 0, heap_frees }
    }

    /// Replaces the slots from `from` on by those whose wait is over, which may be fewer.
    #[inline(always)]
    pub(super) fn pass(&mut self, slots: &mut SlotList, from: usize, regions: &mut RegionList) {
        if self.most == 0 {
            return;
        }
        self.frees += slots.len() - from;
        if self.frees >= DELAY_PERIOD.max(self.aim) && self.least < self.most {
            self.review(regions);
        }
        while self.slots.len() < self.aim
            && slots.len() > from
            && self.slots.reserve(1).is_some()
            && (self.slots.len() < self.least || regions.ledger.charge_delay(regions.slot_size))
        {
            self.slots.take_from(slots, 1);
        }
        self.slots.exchange(slots, from..slots.len(), &regions.random);
    }

    /// Moves the aim towards the class's share of the heap's budget.
    fn review(&mut self, regions: &mut RegionList) {
        let own = core::mem::take(&mut self.frees);
        let now = regions.ledger.competing_frees.fetch_add(own, Relaxed) + own;
        let all = now - core::mem::replace(&mut self.heap_frees, now);
        let earned = self.most.min(self.least + pool::earned_delay(own, all, regions.slot_size));
        // Going half-way evens out the chance of which class frees when.
        let step = self.aim.abs_diff(earned).div_ceil(2);
        self.aim = if earned < self.aim { self.aim - step } else { self.aim + step };
        self.shorten(self.aim, regions);
    }

    /// Returns the slots beyond `len` to the bitmaps.
    pub(super) fn shorten(&mut self, len: usize, regions: &mut RegionList) {
        if self.slots.len() > len {
            let refunded = self.slots.len().saturating_sub(len.max(self.least));
            regions.ledger.delayed.fetch_sub(refunded * regions.slot_size, Relaxed);
            regions.put_slots(&mut self.slots, len);
        }
    }
}

#[cfg(test)]
mod tests;
