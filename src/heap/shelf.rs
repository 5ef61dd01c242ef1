//! A shelf: the regions of one bin, and the free slots that are in no pool, delay or cache.
//!
//! Slots are taken from the lowest slab that has any and is resident, and pages are released from
//! the highest. So the blocks gather at one end, and the other drains.

#[cfg(any(test, fuzzing))]
#[path = "../../verification/spec/audit/shelf.rs"]
mod audit;

use super::ledger::Ledger;
use super::queue::Queue;
use crate::logic::bitmap;
use crate::logic::class::{self, Entropy, FIRST_ROOMY};
use crate::logic::geometry::LONGEST_INTERVAL;
use crate::mode::Mode;
use crate::sync::Relaxed;
use crate::sys::region::{Owner, Region};
use crate::sys::{self, Abandoned, Free, PackedVec, Random, Slabs};

const FIRST_REGION: usize = 256 << 10;
/// The surplus is reported when it has moved this far, to keep threads off the shared count.
const REPORTING_STEP: usize = 8 << 10;

/// The options that are fixed when a heap is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FixedOptions {
    pub(crate) entropy: Entropy,
    pub(crate) reuse_delay: usize,
    pub(crate) guard_interval: usize,
    pub(crate) overprovision: usize,
}

/// What a bin needs of its heap for one operation.
#[derive(Clone, Copy)]
pub(crate) struct HeapView<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) mode: Mode,
    pub(super) quarantine: usize,
}

/// The sets that a region's slabs can be in.
#[derive(Clone, Copy)]
enum Set {
    /// Open, with a free slot and no released page.
    Resident,
    /// Open, with a free slot and a released page.
    Released,
    /// May have an empty page that is resident.
    Unswept,
}

/// One region, with its slabs sorted into sets.
struct Section {
    slabs: Slabs,
    sets: [PackedVec<u64>; 3],
    /// False only if the set is empty, which spares a search of it.
    may_have: [bool; 3],
}

impl Section {
    #[inline(always)]
    fn add(&mut self, set: Set, slab: usize) {
        bitmap::insert(&mut self.sets[set as usize], slab);
        self.may_have[set as usize] = true;
    }

    fn remove(&mut self, set: Set, slab: usize) {
        bitmap::remove(&mut self.sets[set as usize], slab);
    }

    fn find(&mut self, set: Set, search: impl Fn(&[u64]) -> Option<usize>) -> Option<usize> {
        let slab = self.may_have[set as usize].then(|| search(&self.sets[set as usize]))?;
        self.may_have[set as usize] = slab.is_some();
        slab
    }

    /// Puts a slab in whichever of the first two sets it belongs to, if any.
    fn file(&mut self, slab: usize) {
        self.remove(Set::Resident, slab);
        self.remove(Set::Released, slab);
        if let Some(entry) = self.slabs.get(slab).filter(|s| s.free > 0 && s.fence.is_none()) {
            self.add(if entry.released == 0 { Set::Resident } else { Set::Released }, slab);
        }
    }
}

pub(crate) struct Shelf {
    pub(crate) owner: Owner,
    pub(super) options: FixedOptions,
    pub(crate) slot_size: usize,
    /// Each region has its position here as its rank.
    sections: PackedVec<Section>,
    /// The section and slab that slots are being taken from.
    current: Option<(usize, usize)>,
    /// Closed slabs, each with the heap's count of quarantined bytes when it joined them.
    quarantine: Queue<(&'static Region, usize, usize)>,
    /// Slots that are not in a bitmap, spacers aside.
    pub(super) taken: usize,
    /// This shelf's part of the ledger's surplus, and how much of it the ledger knows.
    surplus: usize,
    pub(super) reported: usize,
    /// Slots to go before the next spacer, and how many of its group come after it.
    spacing: Option<(usize, usize)>,
}

impl Shelf {
    pub(super) fn new(owner: Owner, options: FixedOptions) -> Self {
        Self {
            owner,
            options,
            slot_size: class::slot_size(owner.class),
            sections: PackedVec::new(),
            current: None,
            quarantine: Queue::new(),
            taken: 0,
            surplus: 0,
            reported: 0,
            spacing: None,
        }
    }

    pub(crate) fn regions(&self) -> impl Iterator<Item = &Slabs> {
        self.sections.iter().map(|section| &section.slabs)
    }

    /// Adds free slots to `out` in order of address, until it has `len` or memory runs out.
    pub(super) fn take(
        &mut self,
        out: &mut PackedVec<Free>,
        len: usize,
        heap: HeapView,
        random: &mut Random,
    ) {
        let (before, len) = (out.len(), len.min(out.capacity()));
        while out.len() < len {
            let Some((rank, slab)) = self.current.or_else(|| self.next_slab(heap, random)) else {
                break;
            };
            let section = &mut self.sections[rank];
            section.slabs.take(slab, out, len);
            self.current = (section.slabs[slab].free > 0).then_some((rank, slab));
            if self.current.is_none() {
                section.remove(Set::Resident, slab);
            }
        }
        self.taken += out.len() - before;
        self.set_surplus(self.surplus.saturating_sub((out.len() - before) * self.slot_size), heap);
    }

    /// Returns the slots from `from` on, which are of this shelf, to their bitmaps.
    pub(super) fn put(&mut self, slots: &mut PackedVec<Free>, from: usize, heap: HeapView) {
        let count = slots.len().saturating_sub(from);
        self.taken -= count;
        self.surplus += count * self.slot_size;
        slots.drain_from(from, |slot| {
            let rank = slot.region().rank.load(Relaxed);
            let Some(section) = self.sections.get_mut(rank) else { return };
            let Some((slab, entry)) = section.slabs.put(slot) else { return };
            section.add(Set::Unswept, slab);
            if entry.free == 1 {
                section.file(slab);
            }
            if heap.quarantine != 0 && entry.is_empty() && self.current != Some((rank, slab)) {
                self.enter_quarantine(rank, slab, heap);
            }
        });
        self.set_surplus(self.surplus, heap);
    }

    #[inline]
    fn set_surplus(&mut self, surplus: usize, heap: HeapView) {
        self.surplus = surplus;
        if surplus.abs_diff(self.reported) >= REPORTING_STEP || surplus == 0 && self.reported != 0 {
            heap.ledger.change_surplus(self.reported, surplus);
            self.reported = surplus;
        }
    }

    /// Chooses the slab to take slots from next, and makes it resident.
    fn next_slab(&mut self, heap: HeapView, random: &mut Random) -> Option<(usize, usize)> {
        let mut lowest = |set| {
            let mut sections = self.sections.iter_mut().enumerate();
            sections
                .find_map(|(rank, s)| Some((rank, s.find(set, |words| bitmap::first(words, 0))?)))
        };
        if let Some(resident) = lowest(Set::Resident) {
            return Some(resident);
        }
        let reused = lowest(Set::Released).or_else(|| self.leave_quarantine(heap));
        let (rank, slab) = reused.or_else(|| self.open_slab(random))?;
        let section = &mut self.sections[rank];
        // In a busy class, canaries are about to touch most pages of the slab anyway.
        let two_pools = 2 << class::pool_bits(self.owner.class, self.options.entropy);
        let is_busy = self.taken >= section.slabs.geometry().slots_per_slab.max(two_pools);
        let populates = is_busy && self.owner.class < FIRST_ROOMY && self.slot_size <= 3 * 4096;
        heap.ledger.note_committed(section.slabs.commit(slab, populates), reused.is_some());
        section.file(slab);
        section.add(Set::Unswept, slab);
        Some((rank, slab))
    }

    /// Starts on a slab that was never used, and has more than spacers.
    #[cold]
    fn open_slab(&mut self, random: &mut Random) -> Option<(usize, usize)> {
        loop {
            if self.sections.last().is_none_or(|last| last.slabs.len() == last.slabs.capacity()) {
                self.add_region(random)?;
            }
            let rank = self.sections.len() - 1;
            let slabs = &mut self.sections[rank].slabs;
            let (geometry, interval) = (slabs.geometry(), self.options.guard_interval);
            // Where slabs can't be as long as the interval, a share of them gets a guard.
            let is_guarded = match interval {
                0 => false,
                1..=LONGEST_INTERVAL => true,
                _ => random.below(interval) < geometry.pages(sys::page_size()),
            };
            // One slot, chosen at random, stays unused in each group of `overprovision`.
            let (group, spacing) = (self.options.overprovision, &mut self.spacing);
            let mut next_spacer = || {
                let mut in_group_at = |first: usize| {
                    let position = random.below(group);
                    (first + position, group - 1 - position)
                };
                let (slot, after) = spacing.unwrap_or_else(|| in_group_at(0));
                let beyond = slot.checked_sub(geometry.slots_per_slab);
                *spacing = Some(
                    beyond.map_or_else(|| in_group_at(slot + 1 + after), |slot| (slot, after)),
                );
                beyond.is_none().then_some(slot)
            };
            let slab =
                slabs.open(is_guarded, if group >= 2 { Some(&mut next_spacer) } else { None })?;
            if slabs[slab].free > 0 {
                return Some((rank, slab));
            }
        }
    }

    /// Regions grow with the bin, so that few are needed and little of them is idle.
    fn add_region(&mut self, random: &mut Random) -> Option<()> {
        self.sections.reserve(1)?;
        let most = (self.regions().map(Slabs::mapped).sum::<usize>() / 2).max(FIRST_REGION);
        let mut lengths =
            core::iter::successors(Some(most), |bytes| (*bytes > 16 << 10).then_some(bytes / 4));
        let slabs = lengths
            .find_map(|bytes| Slabs::map(self.owner, self.options.guard_interval, bytes, random))?;
        let words = slabs.capacity().div_ceil(64);
        let sets = [(); 3].map(|()| {
            let mut set = PackedVec::with_capacity(words).unwrap_or(PackedVec::new());
            set.fill_to(words, || Some(0));
            set
        });
        if sets.iter().any(|set| set.len() < words) {
            slabs.unmap(None);
            return None;
        }
        slabs.region().rank.store(self.sections.len(), Relaxed);
        self.sections.push(Section { slabs, sets, may_have: [false; 3] })
    }

    /// Releases empty pages, until about `bytes` of the surplus are dealt with.
    pub(super) fn sweep(&mut self, bytes: usize, heap: HeapView) {
        let mut left = if bytes < self.surplus { bytes } else { usize::MAX };
        if let Some((rank, slab)) = self.current.take().filter(|_| heap.quarantine != 0) {
            self.enter_quarantine(rank, slab, heap);
        }
        for section in self.sections.iter_mut().rev() {
            while let Some(last) = section.find(Set::Unswept, bitmap::last).filter(|_| left > 0) {
                // Neighbouring slabs take one system call.
                let mut first = last + 1;
                while left > 0
                    && first > 0
                    && bitmap::contains(&section.sets[Set::Unswept as usize], first - 1)
                {
                    first -= 1;
                    section.remove(Set::Unswept, first);
                    left = left.saturating_sub(section.slabs[first].free as usize * self.slot_size);
                }
                let (released, is_written) = section.slabs.release(first..last + 1, heap.mode);
                (first..=last).for_each(|slab| section.file(slab));
                heap.ledger.note_released(released);
                heap.ledger.suspects_damage.fetch_or(is_written, Relaxed);
            }
        }
        self.set_surplus(if left == 0 { self.surplus.saturating_sub(bytes) } else { 0 }, heap);
    }

    /// Closes a slab, if it is empty.
    #[cold]
    fn enter_quarantine(&mut self, rank: usize, slab: usize, heap: HeapView) {
        let section = &mut self.sections[rank];
        match self.quarantine.reserve().and_then(|()| section.slabs.close(slab, heap.mode)) {
            Some(Ok(released)) => {
                let len = section.slabs.bounds(slab).1;
                let ticket = heap.ledger.quarantined.fetch_add(len, Relaxed) + len;
                let _ = self.quarantine.push((section.slabs.region(), slab, ticket));
                section.file(slab);
                heap.ledger.note_released(released);
                self.surplus = self.surplus.saturating_sub(len);
            }
            Some(Err(())) => heap.ledger.suspects_damage.store(true, Relaxed),
            None => {}
        }
    }

    /// Opens the oldest slab in quarantine, if enough bytes of any class have entered after it.
    fn leave_quarantine(&mut self, heap: HeapView) -> Option<(usize, usize)> {
        let &(region, slab, ticket) = self.quarantine.oldest()?;
        (heap.ledger.quarantined.load(Relaxed).saturating_sub(ticket) >= heap.quarantine)
            .then_some(())?;
        let rank = region.rank.load(Relaxed);
        self.sections.get_mut(rank)?.slabs.reopen(slab)?;
        self.quarantine.pop().map(|_| (rank, slab))
    }

    /// Unmaps the regions that `is_due` picks among those with no slot out. One that a sweep has
    /// just left resident may have a write after free, and stays until that is reported.
    pub(super) fn unmap_empty_regions(&mut self, is_due: impl Fn(&Slabs) -> bool, heap: HeapView) {
        let is_needed = |slabs: &Slabs| {
            !slabs.iter().all(|slab| slab.is_empty())
                || heap.ledger.suspects_damage.load(Relaxed) && slabs.resident() > 0
        };
        let kept =
            self.sections.partition(|Section { slabs, .. }| !is_due(slabs) || is_needed(slabs));
        self.current = self.current.filter(|_| kept == self.sections.len());
        self.sections.drain_from(kept, |Section { slabs, .. }| {
            self.quarantine.retain(|(region, ..)| !core::ptr::eq(*region, slabs.region()));
            heap.ledger.note_released(slabs.resident());
            slabs.unmap(None);
        });
        self.regions()
            .enumerate()
            .for_each(|(rank, slabs)| slabs.region().rank.store(rank, Relaxed));
    }

    /// Unmaps every region, with its blocks.
    pub(super) fn abandon(mut self, heap: &Abandoned) {
        self.sections.drain_from(0, |section| section.slabs.unmap(Some(heap)));
    }
}
