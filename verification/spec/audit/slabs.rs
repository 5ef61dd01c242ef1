//! The invariants of a region and its slots.

use super::{Fence, Slabs, bitmap, page_size, record};
use crate::logic::geometry::LONGEST_INTERVAL;
use crate::mode::Mode;
use crate::spec::audit::{Census, Listed, guards_are_complete};
use crate::spec::contents::is_zero;
use crate::spec::system::system;
use crate::sys::region::{self, Owner, RecordCell};

impl Slabs {
    pub(crate) fn audit(&self, owner: Owner, guard_interval: usize, census: &mut Census) {
        let (region, start) = (self.region, self.region.start());
        for address in [start, start + self.capacity * self.geometry.stride - 1] {
            assert!(region::near(address).is_some_and(|found| core::ptr::eq(found, region)));
            assert!(region.contains(address) && crate::raw::room(address) == 0);
        }
        assert_eq!((region.owner(), region.geometry()), (owner, self.geometry));
        census.mappings.push(start..start + self.mapped);
        census.metadata.extend([core::ptr::from_ref(region).addr(), self.record_address(0)]);
        census.metadata.push(self.free.as_ptr().addr());
        for (index, slab) in self.slabs.iter().enumerate() {
            self.audit_access(index, guard_interval);
            self.audit_slots(index, census);
            let fences = slab.fence.into_iter().chain([slab.guard]);
            census.splits += fences.filter(|&fence| fence == Fence::Protected).count();
        }
    }

    fn record_address(&self, index: usize) -> usize {
        match self.region.cell(index, Mode::PLAIN).unwrap() {
            RecordCell::Narrow(cell) => cell.as_ptr().expose_provenance(),
            RecordCell::Wide(cell) => cell.as_ptr().expose_provenance(),
        }
    }

    /// A slab is accessible unless it is in quarantine, and the guard after it is not.
    fn audit_access(&self, index: usize, guard_interval: usize) {
        let (slab, (start, len)) = (&self.slabs[index], self.bounds(index));
        let (is_complete, system) = (guards_are_complete(), system());
        let guard = start + len..start + len + page_size();
        if !self.region.is_accessible() {
            return assert!(system.is_closed(start..guard.end), "empty blocks are accessible");
        }
        match slab.fence {
            None => assert!(system.is_open(start..start + len), "a slab is inaccessible"),
            Some(Fence::Open) => assert!(!is_complete && system.is_open(start..start + len)),
            Some(_) => assert!(system.is_closed(start..start + len) || system.failures > 0),
        }
        assert!(slab.fence.is_none() || slab.is_empty(), "a slab in quarantine is in use");
        let is_due = (1..=LONGEST_INTERVAL).contains(&guard_interval) && is_complete;
        assert!(system.is_closed(guard) || slab.guard == Fence::Open && !is_due, "no guard");
    }

    /// Each slot is in exactly one state: in the bitmap, in a list, live, retired or a spacer.
    fn audit_slots(&self, index: usize, census: &mut Census) {
        let (slab, (start, len)) = (&self.slabs[index], self.bounds(index));
        let (slots, size, page) =
            (self.geometry.slots_per_slab, self.geometry.slot_size, page_size());
        let free = &self.free[self.words_of(index)];
        let spacers = self.spacers.get(self.words_of(index)).unwrap_or_default();
        let count = |words: &[u64]| words.iter().map(|word| word.count_ones()).sum::<u32>();
        assert_eq!((slab.free, slab.usable + count(spacers)), (count(free), slots as u32));
        let first = self.region.first_slot().addr() + self.geometry.offset_of(index, 0);
        assert!(start < first && first + slots * size <= start + len);
        free.iter().for_each(|&word| census.note(word as usize));
        let mut next_listed = census.listed.partition_point(|listed| listed.base < start);
        // Most of the time would go to the slots that were never used.
        let is_used = |word: &usize| {
            let (first, count) = (index * slots + 64 * word, (slots - 64 * word).min(64));
            let records = self.record_address(first)..self.record_address(first + count - 1);
            let last = self.region.cell(first + count - 1, Mode::PLAIN).unwrap().load();
            free[*word].count_ones() as usize != count || last != 0 || !is_zero(records)
        };
        let used = (0..self.words).filter(is_used);
        for slot in used.flat_map(|word| 64 * word..slots.min(64 * word + 64)) {
            let (low, number) = (first + slot * size, index * slots + slot);
            let found = self.region.cell(number, Mode::PLAIN).unwrap().load();
            let in_bitmap = bitmap::contains(free, slot);
            // A slot that is in the bitmap and a list too is not counted as found.
            if in_bitmap && found == record::UNUSED {
                continue;
            }
            let own = Listed { base: low + 1, class: self.region.class(), index: number };
            let is_listed = census.listed.get(next_listed) == Some(&own);
            next_listed += usize::from(is_listed);
            census.listed_found += usize::from(is_listed);
            let is_spacer = bitmap::contains(spacers, slot);
            let holders = [in_bitmap, is_listed, is_spacer].into_iter().filter(|&has| has).count();
            let expected = match record::state(found) {
                record::UNUSED => 1,
                record::WIPED | record::DIRTY if !is_spacer => 1,
                record::RETIRED | record::LIVE.. => 0,
                state => panic!("{low:#x} was left in state {state}"),
            };
            assert_eq!(holders, expected, "the holders of {low:#x}, whose record is {found:#x}");
            if !in_bitmap && !is_spacer && slab.released != 0 {
                let mut pages = (low - start) / page..=(low + size - 1 - start) / page;
                assert!(pages.all(|page| slab.released >> page & 1 == 0), "released, and in use");
            }
            if found == record::UNUSED {
                continue;
            }
            census.note(low ^ found << 32);
            let block = self.region.place(low, Mode::PLAIN).unwrap().block().unwrap();
            if block.state == record::RETIRED {
                continue;
            }
            assert!(block.address + block.size < low + size, "{block:x?} has no room for a canary");
            if block.is_live() {
                census.add_block(&block);
            } else if block.state == record::WIPED && slab.fence.is_none() {
                census.wiped.push(block.address..block.address + block.size);
            }
        }
    }
}
