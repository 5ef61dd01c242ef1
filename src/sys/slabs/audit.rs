//! The invariants of a region and its slots.

use core::ops::Range;

use super::{Guard, Slabs, bitmap, page_size};
use crate::logic::geometry::LONGEST_INTERVAL;
use crate::logic::record;
use crate::sys::region::{self, Owner};
use crate::testing::spec::audit::{Census, Listed, guards_are_complete};
use crate::testing::spec::contents::is_zero;
use crate::testing::spec::system::system;

impl Slabs {
    /// Returns how many slots are in no bitmap.
    pub(crate) fn audit(&self, owner: Owner, guard_interval: usize, census: &mut Census) -> usize {
        let (region, start) = (self.region, self.region.start());
        for address in [start, start + region.len() - 1] {
            assert!(region::near(address).is_some_and(|found| core::ptr::eq(found, region)));
            assert!(region.contains(address) && crate::raw::room(address) == 0);
        }
        assert_eq!((region.owner(), region.geometry), (owner, self.geometry));
        let is_cached =
            region.for_cached_path(region.shape.width()).is_some_and(|r| r.shape() == region.shape);
        assert_eq!(is_cached, owner.heap == 0, "the cached path serves the default heap alone");
        census.mappings.push(start..start + self.mapped);
        census.metadata.extend([core::ptr::from_ref(region).addr(), self.record_address(0)]);
        census.metadata.push(self.free.ready.as_ptr().addr());
        self.audit_bitmaps(census);
        let mut taken = 0;
        for (index, slab) in self.slabs.iter().enumerate() {
            self.audit_access(index, guard_interval);
            self.audit_slots(index, census);
            let guards = slab.quarantine_guard.into_iter().chain([slab.guard]);
            census.splits += guards.filter(|&guard| guard == Guard::Protected).count();
            taken += slab.usable as usize - self.free.free_among(&self.slots_of(index));
        }
        taken
    }

    /// The pages that no slot with a live or retired block touches, and whether each counts as released.
    pub(crate) fn pages_without_blocks(&self) -> impl Iterator<Item = (Range<usize>, bool)> {
        let (page, count) = (page_size(), self.all_pages().count_ones() as usize);
        let all = (0..self.len()).flat_map(move |slab| (0..count).map(move |index| (slab, index)));
        all.filter_map(move |(slab, index)| {
            let (first, end) = self.geometry.slots_on_page(self.slots_of(slab).start, index, page);
            let state = |slot| record::state(self.region.cell(slot).unwrap().load());
            let has_block = |slot| matches!(state(slot), record::RETIRED | record::LIVE..);
            let start = self.bounds(slab).0 + index * page;
            let is_released = self[slab].released >> index & 1 == 1;
            (!(first..end).any(has_block)).then_some((start..start + page, is_released))
        })
    }

    fn record_address(&self, index: usize) -> usize {
        self.region.cell(index).unwrap().address.as_ptr().expose_provenance()
    }

    /// No slot is in two bitmaps, and each one that is free can be found again.
    fn audit_bitmaps(&self, census: &mut Census) {
        let (free, slots) = (&self.free, self.slabs.len() * self.geometry.slots_per_slab);
        assert!(
            free.parked.len() <= free.ready.len() && free.ready.len() <= free.parked.capacity()
        );
        for (index, &ready) in free.ready.iter().enumerate() {
            let [parked, spacers] =
                [&free.parked, &free.spacers].map(|set| bitmap::word(set, index));
            assert_eq!([ready & parked, ready & spacers, parked & spacers], [0; 3]);
            assert_eq!((ready | parked | spacers) & !bitmap::bits_between(index, 0, slots), 0);
            assert!(
                ready == 0 || bitmap::contains(&free.nonempty, index),
                "ready slots are hidden"
            );
            [ready, parked].into_iter().for_each(|word| census.note(word as usize));
        }
        assert_eq!(free.ready_count, free.ready_among(&(0..slots)));
        for (index, slab) in self.slabs.iter().enumerate() {
            let own = self.slots_of(index);
            let (ready, all) = (free.ready_among(&own), free.free_among(&own));
            let is_found =
                slab.has_parked && (slab.quarantine_guard.is_some() || self.parked_from <= index);
            assert!(ready == all || is_found, "parked slots are hidden");
            assert!(ready == 0 || slab.quarantine_guard.is_none(), "a closed slab has ready slots");
            let spacers = own.clone().filter(|&slot| bitmap::contains(&free.spacers, slot));
            let spacers = if free.spacers.is_empty() { 0 } else { spacers.count() };
            assert_eq!(slab.usable as usize + spacers, own.len());
        }
    }

    /// A slab is accessible unless it is in quarantine, and the guard after it is not.
    fn audit_access(&self, index: usize, guard_interval: usize) {
        let (slab, (start, len)) = (&self.slabs[index], self.bounds(index));
        let (is_complete, system) = (guards_are_complete(), system());
        let guard = start + len..start + len + page_size();
        if !self.region.shape.is_accessible() {
            return assert!(system.is_closed(start..guard.end), "empty blocks are accessible");
        }
        match slab.quarantine_guard {
            None => assert!(system.is_open(start..start + len), "a slab is inaccessible"),
            Some(Guard::Absent) => assert!(!is_complete && system.is_open(start..start + len)),
            Some(_) => assert!(system.is_closed(start..start + len) || system.failures > 0),
        }
        assert!(
            slab.quarantine_guard.is_none() || self.is_slab_empty(index),
            "a slab in quarantine is in use"
        );
        let is_due = (1..=LONGEST_INTERVAL).contains(&guard_interval) && is_complete;
        assert!(system.is_closed(guard) || slab.guard == Guard::Absent && !is_due, "no guard");
    }

    /// Each slot is in exactly one state: in the bitmap, in a list, live, retired or a spacer.
    fn audit_slots(&self, index: usize, census: &mut Census) {
        let (slab, (start, len)) = (&self.slabs[index], self.bounds(index));
        let (slots, size, page) = (self.slots_of(index), self.geometry.slot_size, page_size());
        let free = &self.free;
        let first = self.region.first_slot().addr() + self.geometry.offset_of(index, 0);
        assert!(start < first && first + slots.len() * size <= start + len);
        let mut next_listed = census.listed.partition_point(|listed| listed.base < start);
        // Most of the time would go to the slots that were never used.
        let is_used = |some: &Range<usize>| {
            let records = self.record_address(some.start)..self.record_address(some.end - 1);
            let last = self.region.cell(some.end - 1).unwrap().load();
            let is_whole = free.free_among(some) == some.len()
                && (slab.released == 0 || free.ready_among(some) == 0);
            !is_whole || last != 0 || !is_zero(records)
        };
        let groups = slots.clone().step_by(64).map(|from| from..slots.end.min(from + 64));
        for number in groups.filter(is_used).flatten() {
            let low = first + (number - slots.start) * size;
            let found = self.region.cell(number).unwrap().load();
            let [is_parked, is_spacer] =
                [&free.parked, &free.spacers].map(|set| bitmap::contains(set, number));
            let in_bitmap = is_parked || bitmap::contains(&free.ready, number);
            if !is_parked && !is_spacer && slab.released != 0 {
                let mut pages = (low - start) / page..=(low + size - 1 - start) / page;
                assert!(
                    pages.all(|page| slab.released >> page & 1 == 0),
                    "released, and not parked"
                );
            }
            // A slot that is in the bitmap and a list too is not counted as found.
            if in_bitmap && found == record::UNUSED {
                continue;
            }
            let own = Listed {
                base: low + 1,
                class: self.region.class,
                record: self.record_address(number),
            };
            let is_listed = census.listed.get(next_listed) == Some(&own);
            next_listed += usize::from(is_listed);
            census.listed_found += usize::from(is_listed);
            let holders = [in_bitmap, is_listed, is_spacer].into_iter().filter(|&has| has).count();
            let expected = match record::state(found) {
                record::UNUSED => 1,
                record::WIPED | record::DIRTY if !is_spacer => 1,
                record::RETIRED | record::LIVE.. => 0,
                state => panic!("{low:#x} was left in state {state}"),
            };
            assert_eq!(holders, expected, "the holders of {low:#x}, whose record is {found:#x}");
            if found == record::UNUSED {
                continue;
            }
            census.note(low ^ found << 32);
            let block = self.region.lookup().place(low).unwrap().block().unwrap();
            if block.state == record::RETIRED {
                continue;
            }
            assert!(block.address + block.size < low + size, "{block:x?} has no room for a canary");
            if block.is_live() {
                census.add_block(&block);
            } else if block.state == record::WIPED && slab.quarantine_guard.is_none() {
                census.wiped.push(block.address..block.address + block.size);
            }
        }
    }
}
