//! Which calls the cached path serves, and that it defends as the general one does.

use std::collections::BTreeSet;

use crate::fault_count;
use crate::heap::diagnose::region_at;
use crate::heap::tests::*;
use crate::heap::{HeapState, Request, calls};
use crate::sync::Relaxed;
use crate::sys::{Width, large};
use crate::testing::support::write_byte;

/// Whether a call stays on the cached path. Any that leaves it looks for damage that was noted.
fn is_cached(heap: &HeapState, call: impl FnOnce()) -> bool {
    heap.ledger.has_unreported_damage.store(true, Relaxed);
    call();
    heap.ledger.has_unreported_damage.swap(false, Relaxed)
}

#[test]
fn most_calls_for_a_common_size_stay_on_the_cached_path() {
    with_heap("", |_| {
        churn(24, 2000);
        churn(1000, 2000);
        for (size, width) in [(24, Width::Narrow), (1000, Width::Wide)] {
            let cached = || calls::allocate_cached(Request { size, align: 16 }, MALLOC, width);
            let is_cached = |_: &u32| match cached() {
                Some(block) => {
                    let freed = calls::free_narrow(argument(block.addr().get()), FREE);
                    assert_eq!(freed.is_ok(), width == Width::Narrow);
                    freed.unwrap_or_else(|pending| calls::free_other(pending, None, FREE, None));
                    true
                }
                None => churn(size, 1).is_empty(),
            };
            assert!((0..1000).filter(is_cached).count() > 800);
        }
    });
}

/// These sizes have pools of 16 slots or fewer, so the offsets have to bring the rest of the 8 bits.
#[test]
fn a_rare_size_gets_random_offsets_on_both_paths() {
    with_heap("reuse_delay=0", |heap| {
        assert!(churn(3000, 2000).len() > 250 && churn(20_000, 2000).len() > 250);
        configure(heap, "junk=on");
        assert!(churn(3000, 2000).len() > 250 && churn(20_000, 2000).len() > 250);
    });
}

#[test]
fn a_free_finds_damage_to_a_neighbour_only_if_it_is_asked_to() {
    with_heap("preset=fast", |heap| {
        // The first is the cached path, and junk makes it the general one.
        for (options, faults) in [
            ("check_neighbors=on", 1),
            ("check_neighbors=off,check_delete=on", 0),
            ("check_neighbors=on,junk=on", 1),
            ("check_neighbors=off", 0),
        ] {
            configure(heap, options);
            let (blocks, before) = (allocate_many(40, 2000), fault_count());
            let is_pair = |pair: &&[usize]| pair[1] == pair[0] + 48;
            let pair = blocks.windows(2).rfind(is_pair).unwrap();
            write_byte(pair[0] + 40, 0);
            free(pair[1]);
            assert_eq!(fault_count() - before, faults, "{options}");
            free(pair[0]);
            assert_eq!(fault_count() - before, 1, "{options}");
        }
    });
}

#[test]
fn a_block_is_resized_where_it_is_if_it_fits_on_both_paths() {
    with_heap("", |heap| {
        churn(40, 2000);
        for junk in ["junk=off", "junk=on"] {
            configure(heap, junk);
            for (size, new) in [(40, 44), (3000, 2900), (MIB, MIB - 100), (MIB, MIB / 2)] {
                let block = allocate(size);
                assert_eq!(resize(block, new), block, "{size} to {new}");
            }
            assert!(region_at(resize(allocate(MIB), 1000)).is_some());
        }
    });
}

#[test]
fn a_resize_takes_the_cached_path_between_slots_of_either_width_and_within_a_last_page() {
    with_heap("", |heap| {
        [24, 120, 1000, 3000].into_iter().for_each(|size| drop(churn(size, 2000)));
        for (old, new) in [(24, 120), (24, 1000), (1000, 24), (1000, 3000), (MIB, MIB - 16)] {
            let is_cached = |_: &u32| {
                let mut block = allocate(old);
                let is_cached = is_cached(heap, || block = resize(block, new));
                free(block);
                is_cached
            };
            assert!((0..60).filter(is_cached).count() > 30, "{old} to {new}");
        }
    });
}

#[test]
fn a_free_that_checks_its_neighbours_stays_on_the_cached_path() {
    with_heap("check_neighbors=on,check_delete=on", |heap| {
        for size in [24, 1000] {
            churn(size, 2000);
            let is_cached = |&block: &usize| is_cached(heap, || free(block));
            assert!((0..60).map(|_| allocate(size)).filter(is_cached).count() > 50, "{size}");
        }
    });
}

#[test]
fn each_wide_block_of_a_batch_draws_its_own_offset() {
    with_heap("", |_| {
        churn(3000, 2000);
        let offset = |_| {
            let cached =
                calls::allocate_cached(Request { size: 3000, align: 16 }, MALLOC, Width::Wide);
            let block = cached.map_or_else(|| allocate(3000), |block| block.addr().get());
            let region = region_at(block).unwrap();
            let in_slab = (block - region.start()) % region.geometry.stride;
            free(block);
            cached.map(|_| in_slab % region.geometry.slot_size)
        };
        assert_eq!(BTreeSet::from_iter((0..1000).filter_map(offset)).len(), 16);
    });
}

#[test]
fn a_block_is_large_from_the_threshold_on_however_it_gets_its_size() {
    with_heap("", |heap| {
        churn(2000, 2000);
        configure(heap, "large_threshold=2000");
        for junk in ["junk=off", "junk=on"] {
            configure(heap, junk);
            churn(1999, 2000);
            for size in [1999, 2000] {
                let ways =
                    [allocate(size), resize(allocate(1998), size), resize(allocate(2016), size)];
                assert_eq!(
                    ways.map(|block| large::find(block).is_some()),
                    [size == 2000; 3],
                    "{size}"
                );
            }
        }
    });
}

#[test]
fn a_resize_within_the_last_page_checks_the_canary() {
    with_heap("", |_| {
        let block = allocate(MIB - 8);
        write_byte(block + MIB - 8, 0);
        resize(block, MIB - 4);
        assert_eq!(fault_count(), 1);
    });
}
