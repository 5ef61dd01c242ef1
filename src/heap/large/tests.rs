//! Where large blocks lie, and which of their pages and addresses are kept.

use std::collections::BTreeSet;
use std::vec::Vec;

use super::LEAST_HELD;
use crate::heap::tests::*;
use crate::heap::{HeapState, process};
use crate::sys::{large, moves_refuse_split_ranges, page_size};
use crate::testing::support::{is_mapped, skip, write_byte};

/// A block that is written all over, so that its pages are worth keeping.
fn written(size: usize) -> usize {
    let block = allocate(size);
    (0..size).step_by(4096).for_each(|at| write_byte(block + at, 1));
    block
}

/// As [`with_heap`], on a system where pages can be stocked.
fn with_stock(test: impl FnOnce(&'static HeapState)) {
    match moves_refuse_split_ranges() {
        true => with_heap("", test),
        false => skip("needs an mremap that moves pages, but no split range"),
    }
}

/// Churns large blocks until the stock has room for one, and leaves it empty.
fn open_stock(heap: &HeapState) {
    (0..2).for_each(|_| free(written(MIB)));
    assert!(heap.stock_bytes() >= MIB);
    heap.large.shrink_stock(0);
    assert_eq!(heap.stock_bytes(), 0);
}

#[test]
fn a_large_block_lies_at_a_random_page_of_its_mapping() {
    with_heap("", |_| {
        let gap = |block: usize| (block - large::find(block).unwrap().range().start) / page_size();
        for (pages, most) in [(40, 20), (400, 64)] {
            let blocks = allocate_many(pages * page_size(), 1500);
            let gaps = BTreeSet::from_iter(blocks.into_iter().map(gap));
            assert_eq!(gaps, (1..=1 + most).collect());
        }
    });
}

#[test]
fn the_pages_of_a_block_that_is_freed_once_go_back_at_once() {
    with_stock(|heap| {
        free(written(MIB));
        assert_eq!(heap.stock_bytes(), 0);
    });
}

#[test]
fn the_pages_of_a_damaged_an_isolated_or_a_barely_used_block_are_not_stocked() {
    with_stock(|heap| {
        open_stock(heap);
        let damaged = written(MIB - 8);
        write_byte(damaged + MIB - 8, 0);
        free(damaged);
        assert_eq!(heap.stock_bytes(), 0);
        free(allocate(MIB));
        assert_eq!(heap.stock_bytes(), 0);
        configure(heap, "isolate=1");
        free(written(MIB));
        assert_eq!(heap.stock_bytes(), 0);
    });
}

#[test]
fn a_block_that_is_copied_to_grow_a_little_gets_room_for_half_as_much_again() {
    with_heap("", |_| {
        let room = |old, new| {
            let block = resize(allocate(old), new);
            large::find(block).unwrap().range().end - (block + new)
        };
        // The random part of the guards is at most half of the block, and is mostly less.
        let least = |old, new| (0..200).map(|_| room(old, new)).min().unwrap() / page_size();
        let page = page_size();
        assert_eq!(least(120 << 10, 128 << 10), (64 << 10) / page + 1);
        assert_eq!(least(80 << 10, 128 << 10), 1);
    });
}

#[test]
fn a_trim_gives_up_the_stock_and_most_held_addresses_and_a_failed_mapping_the_rest() {
    with_stock(|heap| {
        let blocks = allocate_many(8 * MIB, 20);
        open_stock(heap);
        free(written(MIB));
        blocks.iter().copied().for_each(free);
        let pages = Vec::from_iter(blocks.iter().map(|block| block / page_size() * page_size()));
        let held =
            || pages.iter().filter(|&&page| is_mapped(page) && large::find(page).is_some()).count();
        assert_eq!(held(), 20);
        crate::raw::trim();
        assert_eq!((held(), heap.stock_bytes()), (LEAST_HELD / (8 * MIB) - 1, 0));
        process::reclaim(None);
        assert_eq!(held(), 0);
    });
}
