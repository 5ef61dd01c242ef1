//! The regions of one bin. Their bitmaps have the free slots that are in no pool, delay or cache.
//!
//! The lowest slots whose pages are resident are taken first, so the blocks gather at one end, and the other
//! drains. A long list whose slots are handed out in order uses [next fit](RegionList::uses_next_fit) instead.

#[cfg(any(test, fuzzing))]
mod audit;

use super::ledger::Ledger;
use super::queue::Queue;
use super::shared_options::SharedOptions;
use crate::logic::class::{self, FIRST_ROOMY};
use crate::logic::geometry::LONGEST_INTERVAL;
use crate::logic::ledger::most_empty;
use crate::options::Id;
use crate::sync::Relaxed;
use crate::sys::guard::Guard;
use crate::sys::region::{self, Owner, Region};
use crate::sys::{Abandoned, PackedVec, Random, Slabs, SlotList, Sweep, memory, page_size};

const FIRST_REGION: usize = 256 << 10;
/// Next fit starts once this many bytes of slots are out. Fewer stay in the processor's cache in any order.
const NEXT_FIT_FROM: usize = 256 << 10;
/// Next fit wraps around to the first region only when there is a ready slot for each this many that are out.
const OUT_PER_READY: usize = 128;
/// The ledger is told when `empty` has moved this far, to keep threads off the shared count.
const REPORTING_STEP: usize = 8 << 10;

pub(crate) struct RegionList {
    pub(crate) owner: Owner,
    /// The options and the ledger of its heap.
    pub(super) options: &'static SharedOptions,
    pub(super) ledger: &'static Ledger,
    pub(super) random: Random,
    pub(crate) slot_size: usize,
    /// With a pool of one slot, blocks are handed out in the order in which their slots are taken.
    pub(super) pool_size: usize,
    /// Each region has its position here as its rank.
    list: PackedVec<Slabs>,
    /// The rank of the region that slots are being taken from, or more once the last has run out.
    current: usize,
    /// Closed slabs, each with the heap's count of quarantined bytes when it joined them.
    quarantine: Queue<(&'static Region, usize, usize)>,
    /// Slots that are not in a bitmap, spacers aside.
    pub(super) slots_taken: usize,
    /// The bytes of its pages that may be resident.
    resident: usize,
    /// At most this many of those are in empty pages.
    empty: usize,
    /// What `empty` was when the ledger was last told.
    pub(super) reported_empty: usize,
}

impl RegionList {
    pub(super) fn new(
        owner: Owner,
        options: &'static SharedOptions,
        ledger: &'static Ledger,
        random: Random,
    ) -> Self {
        Self {
            owner,
            options,
            ledger,
            random,
            slot_size: class::slot_size(owner.class),
            pool_size: 1 << class::pool_bits(owner.class, options.mode().entropy()),
            list: PackedVec::new(),
            current: 0,
            quarantine: Queue::new(),
            slots_taken: 0,
            resident: 0,
            empty: 0,
            reported_empty: 0,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Slabs> {
        self.list.iter()
    }

    /// Whether it takes slots onward from the last, and not the lowest. A slot that leaves the delay
    /// late is then not handed out alone, far from the blocks before and after it, but waits for the
    /// next round, when its neighbours may be free too.
    pub(super) fn uses_next_fit(&self) -> bool {
        self.pool_size == 1 && self.slots_taken * self.slot_size > NEXT_FIT_FROM
    }

    /// Adds free slots to `out` in order of address, until it has `len` or memory runs out.
    pub(super) fn take_slots(&mut self, out: &mut SlotList, len: usize) {
        let (before, len) = (out.len(), len.min(out.capacity()));
        while out.len() < len {
            if let Some(slabs) = self.list.get_mut(self.current) {
                slabs.take(out, len);
                self.current += usize::from(out.len() < len);
            } else if !self.find_more() {
                break;
            }
        }
        self.slots_taken += out.len() - before;
        self.count_empty(0);
    }

    /// After the last region has run out: starts again from the first, or commits another slab.
    /// Returns whether there is more to take.
    fn find_more(&mut self) -> bool {
        let ready: usize = self.iter().map(Slabs::ready).sum();
        let worth_a_round = if self.uses_next_fit() { self.slots_taken / OUT_PER_READY } else { 0 };
        if ready <= worth_a_round && self.commit_slab().is_some() {
            return true;
        }
        self.list.iter_mut().for_each(Slabs::rewind);
        self.current = 0;
        ready > 0
    }

    /// Returns the slots from `from` on, which are of these regions, to their bitmaps.
    pub(super) fn put_slots(&mut self, slots: &mut SlotList, from: usize) {
        let before = slots.len();
        if self.options.get(Id::quarantine) == 0 {
            self.put_in_bitmaps(slots, from);
        }
        // For the quarantine, each slot's slab has to be looked at.
        while slots.len() > from {
            let (mut bases, start) = ([0; 64], slots.len().saturating_sub(64).max(from));
            slots.iter().skip(start).zip(&mut bases).for_each(|(slot, base)| *base = slot.base());
            let count = self.put_in_bitmaps(slots, start);
            if slots.len() > start {
                break;
            }
            bases[..count].iter().for_each(|&base| _ = self.quarantine_if_empty(base));
        }
        self.count_empty(before - slots.len());
    }

    /// As [`put_slots`](Self::put_slots), but it quarantines no slab and leaves the ledger alone. Returns how many slots
    /// it took back.
    #[inline(never)]
    pub(super) fn put_in_bitmaps(&mut self, slots: &mut SlotList, from: usize) -> usize {
        let (before, rewinds) = (slots.len(), !self.uses_next_fit());
        let lowest = Slabs::put(&mut self.list, slots, from, rewinds);
        if rewinds {
            self.current = self.current.min(lowest);
        }
        self.slots_taken -= before - slots.len();
        before - slots.len()
    }

    /// Brings the bound on its empty pages up to date, after `returned` slots came back. Finding out which
    /// pages are empty is left to a sweep.
    fn count_empty(&mut self, returned: usize) {
        let free = self.resident.saturating_sub(self.slots_taken * self.slot_size);
        let empty = most_empty(self.empty, returned, self.slot_size, page_size(), free);
        self.empty = empty;
        if empty.abs_diff(self.reported_empty) >= REPORTING_STEP
            || empty == 0 && self.reported_empty != 0
        {
            self.ledger.change_empty(self.reported_empty, empty);
            self.reported_empty = empty;
        }
    }

    fn set_resident(&mut self, resident: usize) {
        self.ledger.change_resident(self.resident, resident);
        self.resident = resident;
    }

    /// Makes another slab resident, and takes from there next. That is the lowest one with released pages, or
    /// else the oldest in quarantine, or else a new one.
    fn commit_slab(&mut self) -> Option<()> {
        let mut list = self.list.iter_mut().enumerate();
        let parked = list.find_map(|(rank, slabs)| Some((rank, slabs.first_parked()?)));
        let (rank, slab) =
            parked.or_else(|| self.leave_quarantine()).or_else(|| self.open_slab())?;
        let slabs = &mut self.list[rank];
        // In a busy class, canaries are about to touch most pages of the slab anyway.
        let is_busy =
            self.slots_taken >= slabs.region().geometry.slots_per_slab.max(2 * self.pool_size);
        let populates = is_busy && self.owner.class < FIRST_ROOMY && self.slot_size <= 3 * 4096;
        let committed = slabs.commit(slab, populates);
        self.set_resident(self.resident + committed);
        self.current = rank;
        Some(())
    }

    /// Opens a slab that was never used, and returns its region's rank and its own number. Slabs that have
    /// only spacers are passed over.
    #[cold]
    fn open_slab(&mut self) -> Option<(usize, usize)> {
        let interval = self.options.get(Id::guard_interval);
        loop {
            if self.list.last().is_none_or(Slabs::is_full) {
                self.add_region()?;
            }
            let (rank, slabs) = self.list.iter_mut().enumerate().next_back()?;
            // Where slabs can't be as long as the interval, a share of them gets a guard.
            let is_guarded = match interval {
                0 => false,
                1..=LONGEST_INTERVAL => true,
                _ => self.random.below(interval) < slabs.region().geometry.pages(page_size()),
            };
            let slab = slabs.open(is_guarded)?;
            if is_guarded
                && slabs[slab].guard == Guard::Absent
                && self.owner.class != class::ZERO_CLASS
            {
                self.ledger.guards_skipped.fetch_add(1, Relaxed);
            }
            if slabs[slab].usable > 0 {
                return Some((rank, slab));
            }
        }
    }

    /// Regions grow with the bin, so that few are needed and little of them is idle.
    fn add_region(&mut self) -> Option<()> {
        self.list.reserve(1)?;
        let half = self.iter().map(Slabs::mapped).sum::<usize>() / 2;
        // Room to grow costs only addresses, unless the program has asked for all of it to be locked.
        let is_spacious = half < FIRST_REGION && !memory::locks_new_mappings();
        let most = if is_spacious { FIRST_REGION } else { half };
        let shorter = |&bytes: &usize| (bytes > 16 << 10).then_some(bytes / 4);
        let [interval, one_in] =
            [Id::guard_interval, Id::overprovision].map(|id| self.options.get(id));
        let map = |bytes| Slabs::map(self.owner, interval, one_in, bytes);
        let slabs = core::iter::successors(Some(most), shorter).find_map(map)?;
        slabs.region().rank.store(self.list.len(), Relaxed);
        self.list.push(slabs)
    }

    /// Releases empty pages.
    pub(super) fn sweep(&mut self, which: Sweep) {
        let (mut released, mut has_left_any) = (0, false);
        for slabs in self.list.iter_mut() {
            let swept = slabs.sweep(which, self.options.mode());
            released += swept.released;
            has_left_any |= swept.has_left_any && which == Sweep::Unused;
            if swept.is_written {
                self.ledger.has_unreported_damage.store(true, Relaxed);
            }
        }
        self.set_resident(self.resident - released);
        self.empty = if has_left_any { self.empty } else { 0 };
        self.count_empty(0);
    }

    /// Closes the slab that has an address, if it is empty.
    fn quarantine_if_empty(&mut self, address: usize) -> Option<()> {
        let slabs = self.list.get_mut(region::near(address)?.rank.load(Relaxed))?;
        let slab = Some(slabs.slab_at(address)).filter(|&slab| slabs.is_slab_empty(slab))?;
        match self.quarantine.reserve().and_then(|()| slabs.close(slab, self.options.mode())) {
            Some(Ok(released)) => {
                let len = slabs.bounds(slab).1;
                let ticket = self.ledger.quarantined.fetch_add(len, Relaxed) + len;
                let _ = self.quarantine.push((slabs.region(), slab, ticket));
                self.set_resident(self.resident - released);
            }
            Some(Err(())) => self.ledger.has_unreported_damage.store(true, Relaxed),
            None => {}
        }
        Some(())
    }

    /// Opens the oldest slab in quarantine, if enough bytes of any class have entered after it.
    fn leave_quarantine(&mut self) -> Option<(usize, usize)> {
        let &(region, slab, ticket) = self.quarantine.oldest()?;
        let behind = self.ledger.quarantined.load(Relaxed).saturating_sub(ticket);
        if behind < self.options.get(Id::quarantine) {
            return None;
        }
        let rank = region.rank.load(Relaxed);
        self.list.get_mut(rank)?.reopen(slab)?;
        self.quarantine.pop().map(|_| (rank, slab))
    }

    /// Unmaps the regions of at `least` some length that have no slot out. One that a sweep has
    /// just left resident may have a write after free, and stays until that is reported.
    pub(super) fn unmap_empty_regions(&mut self, least: usize) {
        let is_needed = |slabs: &Slabs| {
            slabs.mapped() < least
                || !(0..slabs.len()).all(|slab| slabs.is_slab_empty(slab))
                || self.ledger.has_unreported_damage.load(Relaxed) && slabs.resident() > 0
        };
        if self.iter().all(is_needed) {
            return;
        }
        let (kept, mut released) = (self.list.partition(is_needed), 0);
        self.current = 0;
        self.list.drain_from(kept, |slabs| {
            self.quarantine.retain(|(region, ..)| !core::ptr::eq(*region, slabs.region()));
            released += slabs.resident();
            slabs.unmap(None);
        });
        self.set_resident(self.resident - released);
        self.count_empty(0);
        let ranks = self.iter().map(|slabs| &slabs.region().rank);
        ranks.enumerate().for_each(|(position, rank)| rank.store(position, Relaxed));
    }

    /// Unmaps the room that it has kept for growth.
    pub(super) fn unmap_unopened(&mut self) {
        self.list.last_mut().into_iter().for_each(Slabs::unmap_unopened);
    }

    /// Unmaps every region, with its blocks.
    pub(super) fn abandon(mut self, heap: &Abandoned) {
        self.list.drain_from(0, |slabs| slabs.unmap(Some(heap)));
    }
}

#[cfg(test)]
mod tests;
