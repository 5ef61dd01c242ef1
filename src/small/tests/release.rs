use std::collections::BTreeSet;
use std::vec::Vec;

use super::{PLAIN, Rig, bases, shuffle, usual_class};
use crate::class::Class;
use crate::inspect::os::probe::is_readable;
use crate::record::{Record, State};
use crate::region::{Place, page_map};
use crate::small::shelf::Shape;
use crate::small::slab::Queue;
use crate::sys::guard::tests::{forgo_regions, splits};
use crate::sys::page_size;
use crate::testing::{alone, class_of, is_mapped, is_resident};

fn is_in_a_full_slab(rig: &Rig, page: usize) -> bool {
    let shelf = &rig.bin.shelf;
    (0..shelf.slabs.len()).filter(|&slab| shelf.slabs[slab].free == 0).any(|slab| {
        let (start, len) = shelf.bounds(slab);
        (start..start + len).contains(&(page * page_size()))
    })
}

/// The numbers of the pages of all slabs that are marked as released, or as not released.
fn marked(rig: &Rig, as_released: bool) -> BTreeSet<usize> {
    let (shelf, page) = (&rig.bin.shelf, page_size());
    let pages = (0..shelf.slabs.len()).flat_map(|slab| {
        let indices = 0..rig.slab_len() / page;
        let chosen =
            indices.filter(move |i| (shelf.slabs[slab].released >> i & 1 != 0) == as_released);
        chosen.map(move |index| shelf.bounds(slab).0 / page + index)
    });
    pages.collect()
}

/// Seven slots over four pages or so have 128 patterns of use.
#[test]
fn a_sweep_releases_exactly_the_pages_that_no_taken_slot_touches() {
    for size in [page_size() / 2 - 400, page_size() / 2 + 100, page_size() - 100] {
        let mut rig = Rig::new(class_of(size), PLAIN);
        let slots = rig.take(rig.per_slab());
        for pattern in 0..1 << slots.len() {
            let is_kept =
                |slot: &_| pattern >> slots.iter().position(|s| s == slot).unwrap() & 1 != 0;
            let (kept, freed): (Vec<_>, Vec<_>) = slots.iter().copied().partition(is_kept);
            slots.iter().for_each(|&slot| rig.bytes(slot).fill(7));
            rig.put(&freed);
            rig.sweep(usize::MAX);
            assert_eq!(marked(&rig, false), rig.pages_of(&kept), "{pattern:b}");
            assert!(marked(&rig, true).iter().all(|page| !is_resident(page * page_size())));
            assert!(
                kept.iter().all(|&slot| *rig.bytes(slot) == *std::vec![7; rig.bytes(slot).len()])
            );
            assert_eq!(rig.take(freed.len()), freed);
        }
    }
}

#[test]
fn churn_loses_no_contents_and_keeps_the_accounts() {
    for (size, overprovision, quarantine) in
        [(200, 0, 0), (700, 3, 0), (700, 0, 1), (9000, 0, 50_000), (100_000, 2, 0)]
    {
        let mut rig = Rig::new(class_of(size), Shape { overprovision, ..PLAIN });
        rig.quarantine = quarantine;
        let mut held = Vec::new();
        for round in 0..12 {
            let count = rig.random.below(8 * rig.per_slab());
            for slot in rig.take(count) {
                let bytes = rig.bytes(slot);
                (bytes[0], bytes[bytes.len() - 1]) = (7, 7);
                held.push(slot);
            }
            if round % 2 == 0 {
                shuffle(&mut held, &mut rig.random);
            }
            let freed = held.split_off(rig.random.below(held.len() / 2 + 1));
            rig.put(&freed);
            let is_full = round % 3 == 0;
            rig.sweep(if is_full { usize::MAX } else { rig.slab_len() });
            assert_eq!(bases(&held).len(), rig.bin.shelf.taken);
            assert!(held.iter().all(|&slot| matches!(rig.bytes(slot), [7, .., 7])));
            let (resident, needed) = (marked(&rig, false), rig.pages_of(&held));
            assert!(resident.is_superset(&needed), "{size}");
            // A slab with no free slot is not swept, so pages that hold only spacers still count.
            let mut spare = resident.difference(&needed);
            assert!(!is_full || spare.all(|&page| is_in_a_full_slab(&rig, page)), "{size}");
            assert!(marked(&rig, true).iter().all(|page| !is_resident(page * page_size())));
            assert_eq!(rig.ledger.committed(), resident.len() * page_size());
            assert_eq!(rig.ledger.surplus(), rig.bin.shelf.reported);
            assert!(!is_full || rig.ledger.surplus() == 0);
        }
    }
}

#[test]
fn a_partial_sweep_takes_empty_slabs_first_and_stops_when_it_has_enough() {
    let mut rig = Rig::new(usual_class(), PLAIN);
    let slabs = rig.take_slabs(6);
    let bytes = rig.per_slab() * usual_class().slot_size();
    rig.put(&slabs[0][1..]);
    [3, 1, 4, 2].into_iter().for_each(|slab| rig.put(&slabs[slab]));
    let before = rig.ledger.surplus();
    assert_eq!(before, 5 * bytes - usual_class().slot_size());
    rig.sweep(2 * bytes);
    let released: Vec<_> = rig.bin.shelf.slabs.iter().map(|slab| slab.released != 0).collect();
    assert!(!released[0] && released.iter().filter(|&&is| is).count() == 2, "{released:?}");
    assert_eq!(rig.ledger.surplus(), before - 2 * bytes);
    rig.take(rig.per_slab());
    assert_eq!(rig.ledger.surplus(), before - 3 * bytes);
}

#[test]
fn a_sweep_across_slabs_leaves_their_guards() {
    for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1]] {
        let mut rig = Rig::new(usual_class(), PLAIN);
        let slabs = rig.take_slabs(4);
        slabs.concat().into_iter().for_each(|slot| rig.bytes(slot).fill(7));
        order.into_iter().for_each(|slab| rig.put(&slabs[slab]));
        rig.sweep(usize::MAX);
        for slab in 0..4 {
            let (start, len) = rig.bin.shelf.bounds(slab);
            assert!(
                (start..start + len).step_by(page_size()).all(|p| is_resident(p) == (slab == 3))
            );
            assert!(!is_readable(start + len));
        }
    }
}

#[test]
fn a_slab_stays_closed_until_enough_bytes_of_any_class_have_followed_it() {
    let (mut rig, mut other) = (Rig::new(usual_class(), PLAIN), Rig::new(usual_class(), PLAIN));
    (rig.quarantine, other.quarantine, other.ledger) = (3 * rig.slab_len(), 1, rig.ledger);
    let (slabs, others) = (rig.take_slabs(4), other.take_slabs(2));
    slabs.concat().into_iter().for_each(|slot| rig.bytes(slot).fill(7));
    [2, 0, 1].into_iter().for_each(|slab| rig.put(&slabs[slab]));
    for page in rig.pages_of(&slabs[..3].concat()) {
        assert!(!is_readable(page * page_size()) && !is_resident(page * page_size()));
    }
    let fresh = rig.take(rig.per_slab());
    assert_eq!(rig.slab_of(fresh[0]), 4);
    other.put(&others[0]);
    assert_eq!(rig.take(rig.per_slab()), slabs[2]);
    assert!(slabs[2].iter().all(|&slot| rig.bytes(slot).iter().all(|&byte| byte == 0)));
    let fresh = rig.take(1);
    assert_eq!(rig.slab_of(fresh[0]), 5);
    assert!(!is_readable(slabs[0][0].base));
}

#[test]
fn quarantine_works_without_guard_regions_and_refunds_its_fences() {
    alone(|| {
        forgo_regions();
        a_slab_stays_closed_until_enough_bytes_of_any_class_have_followed_it();
        assert_eq!(splits(), 0);
    });
}

#[test]
fn the_slab_in_use_goes_to_quarantine_at_the_next_sweep() {
    let mut rig = Rig::new(usual_class(), PLAIN);
    rig.quarantine = 1;
    let slots = rig.take(2);
    rig.put(&slots);
    rig.sweep(usize::MAX);
    assert_eq!(rig.bin.shelf.slabs[0].queue, Some(Queue::Quarantined));
    assert!(!is_readable(slots[0].base));
}

#[test]
fn slabs_of_empty_blocks_are_never_opened_or_counted() {
    let mut rig = Rig::new(Class::ZERO, Shape { guard_interval: 1, overprovision: 2, ..PLAIN });
    rig.quarantine = 1;
    let slots = rig.take_slabs(3).concat();
    rig.put(&slots);
    rig.sweep(usize::MAX);
    assert_eq!(bases(&rig.take(slots.len())), bases(&slots));
    assert!(slots.iter().all(|slot| !is_readable(slot.base)));
    assert_eq!(rig.ledger.committed(), 0);
}

#[test]
fn only_regions_with_no_slot_out_are_unmapped() {
    alone(|| {
        let mut rig = Rig::new(usual_class(), PLAIN);
        let slots = rig.take_slabs(60).concat();
        let start_of = |base| page_map::lookup(base).unwrap().start();
        let mut starts: Vec<_> = slots.iter().map(|slot| start_of(slot.base)).collect();
        starts.dedup();
        let middle = *slots.iter().find(|slot| start_of(slot.base) == starts[2]).unwrap();
        Place::of(slots[0].base).unwrap().record.store(Record::bare(State::Retired));
        rig.put(&slots.iter().copied().filter(|&slot| slot != middle).collect::<Vec<_>>());
        rig.bin.shelf.unmap_empty_regions(rig.terms());
        for &start in &starts {
            assert_eq!(is_mapped(start), start == starts[2]);
            assert_eq!(page_map::lookup(start).is_some(), start == starts[2]);
        }
        assert_eq!(rig.bin.shelf.mapped, page_map::lookup(starts[2]).unwrap().len());
        assert_eq!(rig.ledger.committed(), marked(&rig, false).len() * page_size());
        rig.put(&[middle]);
        let again = rig.take(slots.len());
        assert!(bases(&again).len() == slots.len() && again.contains(&middle));
        let state = |base| Place::of(base).unwrap().record.load().state;
        assert!(again.iter().all(|slot| state(slot.base) == State::Unused));
        drop(rig);
        assert!(page_map::lookup(middle.base).unwrap().is_tombstone() && !is_mapped(starts[2]));
    });
}
