//! The three rules of release, and trims.

use super::SECOND;
use crate::heap::diagnose::region_at;
use crate::heap::tests::*;
use crate::heap::{HeapState, process};
use crate::logic::class::FIRST_ROOMY;
use crate::sync::Relaxed;
use crate::testing::support::has_small_pages;

/// Ages the heaps, as a call would that came `late` milliseconds after that was due.
fn age(late: u64) {
    let process = process::get().unwrap();
    process.next_second.store(SECOND, Relaxed);
    process.age_heaps(SECOND + late, None, MALLOC);
    process.next_second.store(u64::MAX, Relaxed);
}

/// Makes a size common, frees all its blocks, and gives its class.
fn use_and_drain(heap: &HeapState, size: usize) -> usize {
    let blocks = allocate_many(size, 2 * MIB / size);
    blocks.into_iter().for_each(free);
    class_for(heap, size)
}

#[test]
fn empty_pages_go_back_before_the_heap_passes_its_peak() {
    if !has_small_pages() {
        return;
    }
    with_heap("", |heap| {
        allocate_many(200, 4 * MIB / 208).into_iter().for_each(free);
        assert!(heap.ledger.resident() > 4 * MIB, "they are within the allowance");
        allocate_many(100, 4 * MIB / 112);
        assert!(heap.ledger.peak() < 5 * MIB, "{}", heap.ledger.peak());
    });
}

#[test]
fn empty_pages_go_back_at_once_beyond_the_allowance() {
    with_heap("", |heap| {
        allocate_many(1000, 40 * MIB / 1024).into_iter().for_each(free);
        assert!(heap.ledger.peak() > 40 * MIB && heap.ledger.resident() < 10 * MIB);
    });
}

#[test]
fn a_trim_releases_empty_pages_and_unmaps_long_regions() {
    with_heap("", |heap| {
        let blocks = allocate_many(200, 6 * MIB / 208);
        blocks.iter().rev().copied().for_each(free);
        assert!((5 * MIB..7 * MIB).contains(&crate::raw::trim()) && heap.ledger.resident() < MIB);
        let is_mapped = |block: usize| region_at(blocks[block]).is_some();
        assert!(is_mapped(1000) && !is_mapped(blocks.len() - 1000));
    });
}

#[test]
fn nothing_goes_back_when_release_is_off() {
    with_heap("release=off", |heap| {
        allocate_many(1000, 20 * MIB / 1024).into_iter().for_each(free);
        allocate_many(100, 4 * MIB / 112);
        age(5 * SECOND);
        assert!(heap.ledger.resident() > 24 * MIB);
    });
}

#[test]
fn growth_dissolves_the_pool_of_a_class_that_is_left_alone_and_of_no_other() {
    with_heap("", |heap| {
        [200, 40].into_iter().for_each(|size| drop(churn(size, 2000)));
        allocate_many(100, 10_000);
        let [idle, busy] = [200, 40].map(|size| class_for(heap, size));
        churn(200, 200);
        assert_eq!(waiting(heap, idle), 256);
        for _ in 0..60 {
            churn(40, 200);
            allocate_many(100, 500);
            assert_eq!(waiting(heap, busy), 256);
        }
        assert_eq!(waiting(heap, idle), 0);
    });
}

#[test]
fn a_pool_is_dissolved_after_a_whole_second_without_use() {
    with_heap("", |heap| {
        let class = use_and_drain(heap, 200);
        age(SECOND - 1);
        churn(200, 200);
        age(0);
        assert_eq!(waiting(heap, class), 256, "it was used in each second");
        age(0);
        assert_eq!(waiting(heap, class), 0);
        churn(200, 200);
        age(SECOND);
        assert_eq!(waiting(heap, class), 0, "no call came for a whole second");
    });
}

#[test]
fn a_wide_size_goes_back_to_its_stand_in_only_when_its_class_has_drained() {
    with_heap("", |heap| {
        allocate_many(500, 3000);
        let classes = [class_for(heap, 500), use_and_drain(heap, 200), use_and_drain(heap, 900)];
        assert!(classes.iter().all(|&class| class < FIRST_ROOMY));
        crate::raw::trim();
        assert_eq!([class_for(heap, 500), class_for(heap, 200)], classes[..2]);
        assert!(class_for(heap, 900) >= FIRST_ROOMY);
    });
}

#[test]
fn only_the_first_trim_in_a_second_dissolves_the_pools_unless_the_clock_stands_still() {
    with_heap("", |heap| {
        let class = use_and_drain(heap, 200);
        for (now, pool) in [(0, 0), (0, 0), (5000, 0), (5999, 256), (6000, 0)] {
            churn(200, 200);
            heap.trim(now);
            assert_eq!(waiting(heap, class), pool, "at {now}");
        }
    });
}

#[test]
fn a_failed_mapping_unmaps_every_empty_region_and_the_slabs_that_were_never_opened() {
    if !has_small_pages() {
        return;
    }
    with_heap("full_pools=on,entropy=0", |_| {
        let (live, freed) = (allocate(900), allocate(200));
        let (region, unopened) = (region_at(live).unwrap(), live + (128 << 10));
        free(freed);
        assert!(region.contains(unopened));
        crate::sys::tls::with(process::reclaim);
        assert!(region.contains(live) && !region.contains(unopened) && region_at(freed).is_none());
    });
}

#[test]
fn a_call_that_interrupts_a_lock_leaves_the_ageing_to_a_later_one() {
    with_heap("", |heap| {
        let class = use_and_drain(heap, 200);
        heap.with_settings(|_| age(SECOND));
        assert_eq!(waiting(heap, class), 256);
    });
}
