//! The invariants of a bin, for the specification's audit.

use std::collections::BTreeMap;

use super::bin::Bin;
use super::pool::Slot;
use super::shelf::{Shape, Shelf};
use super::slab::Queue;
use crate::class::Class;
use crate::record::{RecordCell, State};
use crate::region::geometry::Geometry;
use crate::region::{Place, page_map};
use crate::spec::audit::{Census, guards_are_complete};
use crate::spec::system::system;
use crate::sys::guard::Fence;
use crate::sys::page_size;

/// The free slots that are in pools and caches: by base, the class and the record's address.
pub(crate) type Loose = BTreeMap<usize, (Class, usize)>;

pub(crate) fn add_loose(loose: &mut Loose, class: Class, slots: &[Slot], census: &mut Census) {
    for slot in slots {
        census.note(slot.base);
        let known = loose.insert(slot.split().0.base, (class, slot.record));
        assert_eq!(known, None, "{:#x} is in two lists", slot.base);
    }
}

/// Checks a bin, takes its slots out of `loose`, and returns the bytes that may be resident.
pub(crate) fn audit(
    bin: &Bin,
    heap: u32,
    shape: Shape,
    loose: &mut Loose,
    census: &mut Census,
) -> usize {
    let (shelf, pool) = (&bin.shelf, bin.pool.slots());
    let choices = bin.pool.size() << shape.entropy.offset_bits(shelf.class);
    assert!(choices >= 1 << shape.entropy.bits, "a pool is too small for its entropy");
    // A pool that is dissolved, or could not be filled, serves no draw until it is full.
    let is_ready = pool.is_empty() || pool.len() == bin.pool.size();
    assert!(is_ready || system().failures > 0, "a pool has {} slots", pool.len());
    add_loose(loose, shelf.class, pool, census);
    census.metadata.extend([core::ptr::from_ref(bin) as usize, pool.as_ptr() as usize]);
    audit_regions(shelf, heap, census);
    audit_queues(shelf);

    let (mut taken, mut pages) = (0, 0);
    for (index, slab) in shelf.slabs.iter().enumerate() {
        audit_access(shelf, index, shape);
        audit_slots(shelf, index, loose, census);
        census.splits +=
            [slab.guard, slab.closed].iter().filter(|&&f| f == Fence::Protected).count();
        taken += (slab.usable - slab.free) as usize;
        pages += (shelf.all_pages() & !slab.released).count_ones() as usize;
    }
    assert_eq!(shelf.taken, taken, "the slots that are in no bitmap");
    if shelf.class == Class::ZERO { 0 } else { pages * page_size() }
}

fn audit_regions(shelf: &Shelf, heap: u32, census: &mut Census) {
    let mut regions: std::vec::Vec<_> =
        shelf.slabs.iter().map(|slab| slab.region).chain(shelf.growing).collect();
    regions.dedup_by(|a, b| core::ptr::eq(*a, *b));
    assert_eq!(shelf.mapped, regions.iter().map(|region| region.len()).sum::<usize>());
    for region in regions {
        let range = region.start()..region.start() + region.len();
        for address in [range.start, range.end - 1] {
            assert!(page_map::lookup(address).is_some_and(|found| core::ptr::eq(found, region)));
        }
        assert_eq!(
            (region.class(), region.owner().heap, region.geometry()),
            (shelf.class, heap, shelf.geometry)
        );
        census.mappings.push(range);
        census.metadata.extend([core::ptr::from_ref(region) as usize, region.records().0]);
    }
}

/// Each slab with a free slot can be found again: it is the current one, or in the queue it names.
fn audit_queues(shelf: &Shelf) {
    use Queue::{Quarantined, Released, Settled, Spare, Thinned, Touched};
    let mut queued = 0;
    for queue in [Settled, Touched, Spare, Thinned, Released, Quarantined] {
        let next = |&slab: &usize| {
            Some(shelf.slabs[slab].next as usize).filter(|&n| n < shelf.slabs.len())
        };
        let mut last = None;
        for slab in core::iter::successors(shelf.slabs.oldest(queue), next) {
            assert_eq!(shelf.slabs[slab].queue, Some(queue));
            assert_eq!(
                shelf.slabs[slab].is_empty(),
                matches!(queue, Spare | Released | Quarantined)
            );
            (queued, last) = (queued + 1, Some(slab));
            assert!(queued <= shelf.slabs.len(), "a queue has a loop");
        }
        assert_eq!(shelf.slabs.newest(queue), last);
    }
    assert_eq!(queued, shelf.slabs.iter().filter(|slab| slab.queue.is_some()).count());
    for (index, slab) in shelf.slabs.iter().enumerate() {
        let is_current = shelf.current.is_some_and(|(current, _)| current == index);
        assert_eq!(slab.queue.is_some(), slab.free > 0 && !is_current, "slab {index} is misfiled");
    }
}

/// A slab is accessible unless it is in quarantine, and the guard after it is not.
fn audit_access(shelf: &Shelf, index: usize, shape: Shape) {
    let (slab, (start, len), system) = (&shelf.slabs[index], shelf.bounds(index), system());
    let guard = start + len..start + len + page_size();
    if shelf.class == Class::ZERO {
        return assert!(system.is_closed(start..guard.end), "empty blocks are accessible");
    }
    if slab.closed == Fence::Open {
        assert!(system.is_open(start..start + len), "a slab is inaccessible");
        assert!(slab.queue != Some(Queue::Quarantined) || !guards_are_complete());
    } else {
        assert!(system.is_closed(start..start + len) && slab.queue == Some(Queue::Quarantined));
    }
    let is_due =
        (1..=Geometry::LONGEST_AIM).contains(&shape.guard_interval) && guards_are_complete();
    assert!(system.is_closed(guard) || slab.guard == Fence::Open && !is_due, "a guard is missing");
}

/// Each slot is in exactly one state: in the bitmap, in a pool or cache, live, retired or a spacer.
fn audit_slots(shelf: &Shelf, index: usize, loose: &mut Loose, census: &mut Census) {
    let (slab, (start, len), geometry) = (&shelf.slabs[index], shelf.bounds(index), shelf.geometry);
    let (mut free, mut spacers) = (0, 0);
    let first = shelf.place(index, 0).unwrap().base;
    assert!(
        start < first && first - 1 + geometry.slots_per_slab * geometry.slot_size <= start + len
    );
    for slot in 0..geometry.slots_per_slab {
        let place = slab.region.place(first + slot * geometry.slot_size).unwrap();
        let (record, in_bitmap) = (place.record.load(), shelf.slabs.is_free(index, slot));
        free += u32::from(in_bitmap);
        // A slot that is in the bitmap and a list too stays in `loose`, where it is found later.
        if in_bitmap && record.state == State::Unused {
            continue;
        }
        let listed = loose
            .remove(&place.base)
            .inspect(|&held| assert_eq!(held, (shelf.class, record_address(&place))));
        let holders = u8::from(in_bitmap) + u8::from(listed.is_some());
        let expected = match record.state {
            State::Unused | State::Wiped | State::Dirty => 1,
            State::Live(_) | State::Damaged | State::Retired | State::Spacer => 0,
            State::Pinned | State::Claimed => {
                panic!("{:#x} was left {:?}", place.base, record.state)
            }
        };
        assert_eq!(holders, expected, "the holders of {:#x}, which is {record:?}", place.base);
        census.note((place.base, record.to_wide(), in_bitmap));
        spacers += u32::from(record.state == State::Spacer);
        let (low, high) = (place.base - 1, place.base - 1 + geometry.slot_size);
        if !in_bitmap && record.state != State::Spacer {
            let mut pages = (low - start) / page_size()..=(high - 1 - start) / page_size();
            assert!(pages.all(|page| slab.released >> page & 1 == 0), "a page in use was released");
        }
        let Some(block) = place.block(record) else { continue };
        assert!(block.address + block.size < high, "{block:x?} leaves no room for its canary");
        if block.state.is_live() {
            census.add_block(&block);
        } else if block.state == State::Wiped && slab.closed == Fence::Open {
            census.wiped.push(block.address..block.address + block.size);
        }
    }
    assert_eq!((slab.free, slab.usable + spacers), (free, geometry.slots_per_slab as u32));
}

fn record_address(place: &Place) -> usize {
    match place.record {
        RecordCell::Narrow { cell, .. } => core::ptr::from_ref(cell) as usize,
        RecordCell::Wide(cell) => core::ptr::from_ref(cell) as usize,
    }
}
