//! Which class serves a request.

use super::WideRoutes;
use crate::fault_count;
use crate::heap::diagnose::region_at;
use crate::heap::tests::*;
use crate::heap::{Request, calls};
use crate::logic::class::{self, FIRST_ROOMY, MAX_ALIGN, NARROW_LIMIT};
use crate::logic::pool::LONGEST_BATCHED;
use crate::sys::memory::is_readable;
use crate::testing::support::{usual_mode, write_byte};

#[test]
fn an_empty_block_has_an_inaccessible_slot_unless_it_is_aligned() {
    with_heap("", |_| {
        let aligned = calls::allocate(Request { size: 0, align: 64 }, MALLOC, None).addr();
        assert!(region_at(aligned).is_none() && aligned.is_multiple_of(64));
        let plain = allocate(0);
        assert!(region_at(plain).is_some() && !is_readable(plain));
    });
}

/// The slot waits in the stand-in's delay, which nothing will push it out of.
#[test]
fn a_write_after_free_is_reported_when_its_size_leaves_the_stand_in() {
    with_heap("", |_| {
        let block = allocate(40);
        free(block);
        write_byte(block, 1);
        allocate_many(40, 1000);
        assert_eq!(fault_count(), 1);
    });
}

#[test]
fn an_aligned_block_has_a_slot_up_to_the_longest_alignment_and_below_the_threshold() {
    with_heap("large_threshold=8K", |heap| {
        let has_slot = |size, align| heap.route(size, align, heap.mode()).is_some();
        assert!(has_slot(100, 64) && has_slot(8191, MAX_ALIGN));
        assert!(!has_slot(100, 2 * MAX_ALIGN) && !has_slot(8192, 64));
    });
}

#[test]
fn a_narrow_size_leaves_its_stand_in_after_two_pools_of_calls_however_few_are_live() {
    with_heap("entropy=9", |heap| {
        churn(24, 900);
        assert!(class_for(heap, 24) >= FIRST_ROOMY);
        churn(24, 200);
        assert!(class_for(heap, 24) < FIRST_ROOMY);
    });
}

#[test]
fn a_wide_size_leaves_its_stand_in_once_its_live_blocks_waste_a_part_of_what_a_pool_costs() {
    with_heap("", |heap| {
        let entropy = heap.mode().entropy();
        for (size, part) in [(700, 4.0), (3000, 4.0), (20_000, 0.5)] {
            churn(size, 3000);
            let (roomy, tight) =
                (class_for(heap, size), class::tight_class(size, 16, entropy).unwrap());
            assert!(roomy >= FIRST_ROOMY, "calls alone don't move {size}");
            let live = (0..10_000)
                .take_while(|_| allocate(size) != 0 && class_for(heap, size) == roomy)
                .count();
            let waste = live * (class::slot_size(roomy) - class::slot_size(tight));
            let pool = class::slot_size(tight) << class::pool_bits(tight, entropy);
            let ratio = waste as f64 * part / pool as f64;
            assert!((0.5..1.2).contains(&ratio), "{size}: {live} blocks, {ratio}");
        }
    });
}

#[test]
fn the_sizes_that_share_an_entry_of_the_wide_routes_have_one_tight_class() {
    let (routes, mode) = (WideRoutes::new(), usual_mode());
    let tight = |size| class::tight_class(size, 16, mode.entropy()).unwrap();
    let sizes = NARROW_LIMIT + 1..LONGEST_BATCHED - 16;
    sizes.clone().for_each(|size| routes.learn(Request { size, align: 16 }, tight(size), mode));
    routes.learn(Request { size: 1000, align: 64 }, FIRST_ROOMY, mode);
    routes.learn(Request { size: 1000, align: 16 }, class::FIRST_ALIGNED, mode);
    routes.learn(Request { size: NARROW_LIMIT, align: 16 }, FIRST_ROOMY, mode);
    for size in sizes {
        let bits = class::offset_bits(tight(size), mode.entropy()) as u32;
        assert_eq!(routes.get(size), Some((tight(size), bits)), "{size}");
    }
}
