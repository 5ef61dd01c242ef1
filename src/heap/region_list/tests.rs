//! How a bin's regions grow, and how their slabs are guarded, faulted in and quarantined.

use std::vec::Vec;

use crate::heap::diagnose::region_at;
use crate::heap::tests::*;
use crate::sys::memory::{is_readable, populate};
use crate::sys::{Slabs, Sweep, page_size};
use crate::testing::support::{has_small_pages, is_resident, mapping, skip};

#[test]
fn an_empty_slab_is_inaccessible_until_enough_others_have_followed_it() {
    if !has_small_pages() {
        return;
    }
    with_heap("preset=fast,full_pools=on,reuse_delay=0,quarantine=1M", |_| {
        let blocks = allocate_many(9000, 400);
        blocks.iter().copied().for_each(free);
        let (oldest, newest) = (&blocks[20..100], &blocks[330..380]);
        assert!(oldest.iter().chain(newest).all(|&block| !is_readable(block)));
        allocate_many(9000, 400);
        assert!(oldest.iter().all(|&block| is_readable(block)));
        assert!(newest.iter().all(|&block| !is_readable(block)));
    });
}

#[test]
fn an_interval_longer_than_a_slab_guards_a_share_of_the_slabs() {
    with_heap("guard_interval=100,full_pools=on", |heap| {
        allocate_many(4000, 20_000);
        let (mut pages, mut guards) = (0, 0);
        heap.for_each_bin(None, |bin| {
            for slabs in bin.regions.iter() {
                for (start, len) in (0..slabs.len()).map(|slab| slabs.bounds(slab)) {
                    pages += len / page_size();
                    guards += usize::from(!is_readable(start + len));
                }
            }
        });
        assert!((50..200).contains(&(pages / guards)), "{guards} guards for {pages} pages");
    });
}

#[test]
fn each_region_is_half_as_long_as_those_before_it() {
    if !has_small_pages() {
        return;
    }
    with_heap("full_pools=on", |heap| {
        allocate_many(1000, 20 * MIB / 1024);
        let lengths: Vec<_> = in_bin(heap, class_for(heap, 1000), |bin| {
            bin.regions.iter().map(Slabs::mapped).collect()
        });
        assert!(lengths.len() > 5);
        for (rank, &len) in lengths.iter().enumerate() {
            let most = (lengths[..rank].iter().sum::<usize>() / 2).max(super::FIRST_REGION);
            assert!((most / 2..=most).contains(&len), "{lengths:?}");
        }
    });
}

#[test]
fn a_slab_that_was_drawn_on_keeps_its_empty_pages_until_the_next_sweep_of_unused_ones() {
    with_heap("full_pools=on", |heap| {
        allocate_many(1000, 4 * MIB / 1024).into_iter().for_each(free);
        in_bin(heap, class_for(heap, 1000), |bin| {
            bin.regions.sweep(Sweep::Unused);
            assert!(bin.regions.resident > 3 * MIB && bin.regions.reported_empty > 2 * MIB);
            bin.regions.sweep(Sweep::Unused);
            assert!(bin.regions.resident < 2 * MIB && bin.regions.reported_empty == 0);
        });
    });
}

#[test]
fn an_empty_region_that_is_unmapped_takes_its_resident_pages_out_of_the_ledger() {
    with_heap("full_pools=on", |heap| {
        let blocks = allocate_many(1000, 6 * MIB / 1024);
        blocks.iter().rev().copied().for_each(free);
        let before = heap.ledger.resident();
        in_bin(heap, class_for(heap, 1000), |bin| {
            bin.regions.unmap_empty_regions(0);
            assert_eq!(bin.regions.resident, bin.regions.iter().map(Slabs::resident).sum());
        });
        let unmapped = blocks.iter().filter(|&&block| region_at(block).is_none()).count();
        assert!(unmapped > 1000 && before - heap.ledger.resident() > unmapped * 1000);
    });
}

#[test]
fn a_new_slab_is_faulted_in_at_once_only_in_a_busy_class_of_short_slots() {
    if !has_small_pages() {
        return;
    }
    let probe = mapping(page_size());
    populate(probe.data().start, page_size());
    if !is_resident(probe.data().start) {
        return skip("needs MADV_POPULATE_WRITE");
    }
    with_heap("full_pools=on,entropy=4", |heap| {
        let populates = |size, live| {
            allocate_many(size, live);
            in_bin(heap, class_for(heap, size), |bin| {
                bin.regions.commit_slab().unwrap();
                let slabs = bin.regions.iter().last().unwrap();
                is_resident(slabs.bounds(slabs.len() - 1).0)
            })
        };
        assert!(!populates(1000, 1) && !populates(8000, 8) && !populates(13_000, 100));
        assert!(populates(1000, 1000) && populates(8000, 20) && populates(12_000, 100));
    });
}
