use std::vec::Vec;

use super::{OWNER, PLAIN, Rig, bases, shuffle, usual_class};
use crate::class::Class;
use crate::inspect::os::probe::is_readable;
use crate::record::{RecordCell, State};
use crate::region::geometry::MAX_REGION;
use crate::region::{Owner, Place};
use crate::small::bin::Bin;
use crate::small::pool::Slot;
use crate::small::shelf::Shape;
use crate::sys::guard::Fence;
use crate::testing::class_of;

#[test]
fn each_slot_leads_back_to_its_own_record_from_each_of_its_ends() {
    for class in [class_of(250), class_of(3000), class_of(100_000), Class::ZERO] {
        let mut rig = Rig::new(class, PLAIN);
        let mut slots = Vec::new();
        while slots.is_empty() || rig.bin.shelf.slabs[0].region.len() == rig.bin.shelf.mapped {
            slots.extend(rig.take(7));
        }
        assert_eq!((bases(&slots).len(), rig.bin.shelf.taken), (slots.len(), slots.len()));
        for slot in slots.iter().step_by(slots.len() / 500 + 1).chain(slots.last()) {
            for address in [slot.base - 1, slot.base + class.slot_size() - 2] {
                let place = Place::of(address).unwrap();
                let record = match place.record {
                    RecordCell::Narrow { cell, .. } => (true, cell.as_ptr() as usize),
                    RecordCell::Wide(cell) => (false, cell.as_ptr() as usize),
                };
                assert_eq!((place.base, record), (slot.base, (class.is_narrow(), slot.record)));
                assert!(Place::of(address | 1 << 48).is_none());
                assert_eq!((place.region.class(), place.region.owner()), (class, OWNER));
                assert_eq!(is_readable(address), class != Class::ZERO);
            }
        }
    }
}

#[test]
fn no_byte_outside_a_slot_has_a_place_and_only_a_slots_address_is_fast() {
    for (class, heap) in [(class_of(200), 0), (class_of(200), OWNER.heap), (class_of(300), 0)] {
        let mut rig = Rig::new(class, PLAIN);
        rig.bin = Bin::new(class, Owner { heap, ..OWNER }, PLAIN);
        let slots = rig.take_slabs(2).concat();
        let (region, stride) = (rig.bin.shelf.slabs[0].region, rig.bin.shelf.geometry.stride);
        let mut next = slots.iter().peekable();
        for address in region.start() - 32..region.start() + 2 * stride {
            next.next_if(|slot| address == slot.base - 1 + class.slot_size());
            let slot = next.peek().filter(|slot| address + 1 >= slot.base);
            assert_eq!(region.place(address).map(|place| place.base), slot.map(|slot| slot.base));
            let fast = slot.filter(|slot| slot.base == address && heap == 0 && class.is_narrow());
            let found = region.narrow_slot(address).map(|(cell, _)| cell.as_ptr() as usize);
            assert_eq!(found, fast.map(|slot| slot.record));
            // The fast path counts the first byte of a slot, where no block starts, to the last.
            if slot.is_some_and(|slot| address >= slot.base) {
                let fast = slot.filter(|_| heap == 0 && !class.is_narrow());
                let found = region.wide_slot(address).map(|(cell, base, size)| {
                    assert_eq!(size, class.slot_size());
                    Slot { base, record: cell.as_ptr() as usize }
                });
                assert_eq!(found.as_ref(), fast.copied());
            }
        }
        let (start, end) = (region.start(), region.start() + region.len());
        assert_eq!(
            [start - 1, start, end - 1, end].map(|a| region.contains(a)),
            [false, true, true, false]
        );
        assert!(
            (end..end + 32).all(|a| region.place(a).is_none() && region.narrow_slot(a).is_none())
        );
    }
    assert!([0, 1 << 47, 1 << 48, usize::MAX].into_iter().all(|a| Place::of(a).is_none()));
}

#[test]
fn returned_slots_are_used_before_new_ones() {
    let mut rig = Rig::new(class_of(100), PLAIN);
    let mut slots = rig.take_slabs(4).concat();
    for count in [1, 70, slots.len() / 2, slots.len()] {
        shuffle(&mut slots, &mut rig.random);
        rig.put(&slots[..count]);
        assert_eq!(rig.bin.shelf.taken, slots.len() - count);
        assert_eq!(bases(&rig.take(count)), bases(&slots[..count]));
    }
    assert_eq!(rig.bin.shelf.slabs.len(), 4);
}

#[test]
fn gaps_in_used_pages_are_filled_before_empty_or_released_ones() {
    let mut rig = Rig::new(usual_class(), PLAIN);
    let slabs = rig.take_slabs(6);
    rig.put(&slabs[0]);
    rig.put(&slabs[1][1..]);
    rig.put(&slabs[4][..1]);
    rig.sweep(usize::MAX);
    rig.put(&slabs[2]);
    rig.put(&slabs[3][..1]);
    let again = rig.take(3 * rig.per_slab() + 1);
    let mut order: Vec<_> = again.into_iter().map(|slot| rig.slab_of(slot)).collect();
    order.dedup();
    assert_eq!(order, [4, 3, 2, 1, 0]);
}

#[test]
fn regions_are_few_and_little_of_them_is_idle() {
    let mut rig = Rig::new(class_of(120_000), Shape { guard_interval: 0, ..PLAIN });
    rig.take_slabs(2000);
    let shelf = &rig.bin.shelf;
    let mut regions: Vec<_> =
        shelf.slabs.iter().map(|s| (s.region.start(), s.region.len())).collect();
    regions.dedup();
    assert!(regions.len() < 80 && regions.iter().all(|&(_, len)| len <= MAX_REGION));
    assert_eq!(regions.iter().map(|(_, len)| len).sum::<usize>(), shelf.mapped);
    assert!(shelf.mapped <= 2 * shelf.slabs.len() * shelf.geometry.stride);
}

#[test]
fn guards_come_at_the_interval_on_average() {
    for (interval, shares) in [(0, 0..=0), (1, 256..=256), (32, 256..=256), (128, 40..=90)] {
        let mut rig = Rig::new(class_of(30_000), Shape { guard_interval: interval, ..PLAIN });
        rig.take_slabs(256);
        let (shelf, mut guards) = (&rig.bin.shelf, 0);
        for slab in 0..256 {
            let (start, len) = shelf.bounds(slab);
            let is_guarded = shelf.slabs[slab].guard != Fence::Open;
            assert!(is_readable(start) && is_readable(start + len - 1));
            assert_eq!(is_readable(start + len), !is_guarded);
            guards += usize::from(is_guarded);
        }
        assert!(shares.contains(&guards), "{guards} at {interval}");
    }
}

#[test]
fn each_group_of_slots_has_one_spacer_even_across_slabs() {
    for (size, group) in [(700, 2), (700, 8), (700, 50), (100_000, 3)] {
        let mut rig = Rig::new(class_of(size), Shape { overprovision: group, ..PLAIN });
        let taken = bases(&rig.take(20 * group));
        let (shelf, per_slab) = (&rig.bin.shelf, rig.per_slab());
        let mut positions = Vec::new();
        for number in 0..20 * group {
            let place = shelf.place(number / per_slab, number % per_slab).unwrap();
            let is_spacer = place.record.load().state == State::Spacer;
            assert_eq!(taken.contains(&place.base), !is_spacer);
            positions.extend(is_spacer.then_some(number));
        }
        assert!(positions.iter().map(|number| number / group).eq(0..20), "{positions:?}");
        assert!(positions.iter().any(|number| number % group != positions[0] % group));
    }
}
