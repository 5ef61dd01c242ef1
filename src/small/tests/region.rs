use std::collections::BTreeSet;
use std::vec::Vec;

use super::{PLAIN, Rig, usual_class};
use crate::inspect::stack::StackId;
use crate::record::History;
use crate::region::placement::PLACEMENT;
use crate::region::{Place, page_map};
use crate::sys::page_size;
use crate::sys::process::stack_top;
use crate::testing::{alone, class_of, is_mapped, seeded};

const GIB: usize = 1 << 30;

/// A rig with one region, and that region's start.
fn placed(seed: u8) -> (Rig, usize) {
    let mut rig = Rig::new(usual_class(), PLAIN);
    rig.random = seeded(seed);
    rig.take(1);
    let start = rig.bin.shelf.slabs[0].region.start();
    (rig, start)
}

#[test]
fn regions_go_to_random_pages_of_one_window_and_never_share_an_entry() {
    alone(|| {
        let rigs: Vec<_> = (0..200).map(placed).collect();
        let starts: BTreeSet<_> = rigs.iter().map(|(_, start)| *start).collect();
        let span = starts.last().unwrap() - starts.first().unwrap();
        assert!((16 * GIB..32 * GIB).contains(&span));
        let pages: BTreeSet<_> = starts.iter().map(|start| start / page_size() % 8).collect();
        assert_eq!(pages.len(), 8);
        for region in rigs.iter().map(|(rig, _)| rig.bin.shelf.slabs[0].region) {
            for address in [region.start(), region.start() + region.len() - 1] {
                assert!(core::ptr::eq(page_map::lookup(address).unwrap(), region));
            }
        }
    });
}

#[test]
fn windows_are_spread_over_the_middle_of_the_address_space() {
    alone(|| {
        let eighths = (0..200).map(|seed| {
            PLACEMENT.lock().leave_window();
            (placed(seed).1 + 64 * GIB) / (stack_top() / 8)
        });
        let eighths: BTreeSet<_> = eighths.collect();
        // In a small address space, the margin that was added is itself more than an eighth.
        let middle = (1 + 64 * GIB / (stack_top() / 8)..7).collect();
        assert!(eighths.is_superset(&middle) && !eighths.contains(&0), "{eighths:?}");
    });
}

/// The same seed gives the same hints, so each region finds more of them taken than the last.
#[test]
fn a_region_whose_hints_are_all_taken_still_gets_entries_of_its_own() {
    alone(|| {
        let rigs: Vec<_> = (0..40)
            .map(|_| {
                PLACEMENT.lock().leave_window();
                placed(1)
            })
            .collect();
        for (rig, start) in &rigs {
            let region = rig.bin.shelf.slabs[0].region;
            for address in [*start, start + region.len() - 1] {
                assert!(core::ptr::eq(page_map::lookup(address).unwrap(), region));
                assert!(is_mapped(address & !(page_size() - 1)));
            }
        }
    });
}

#[test]
fn each_slot_has_a_history_of_its_own_which_goes_with_its_region() {
    alone(|| {
        let history =
            |n| History { allocated_at: StackId(n), freed_at: StackId(n + 1), checkpoint: n + 2 };
        for size in [200, 700, 200, 700] {
            let mut rig = Rig::new(class_of(size), PLAIN);
            let slots = rig.take_slabs(3).concat();
            let places: Vec<_> = slots.iter().map(|slot| Place::of(slot.base).unwrap()).collect();
            assert!(places.iter().all(|place| place.history() == History::NONE));
            places.iter().zip(1..).for_each(|(place, n)| place.set_history(history(n)));
            assert!(places.iter().zip(1..).all(|(place, n)| place.history() == history(n)));
            assert_eq!(places[0].region.metadata_per_slot(), if size == 200 { 13 } else { 16 });
        }
    });
}

#[test]
fn regions_that_come_and_go_take_no_more_metadata() {
    alone(|| {
        let mapped = (0..200).map(|round| {
            let mut rig = Rig::new(class_of([20, 300][round % 2]), PLAIN);
            rig.take(1);
            crate::sys::metadata_bytes()
        });
        assert_eq!(mapped.skip(2).collect::<BTreeSet<_>>().len(), 1);
    });
}
