//! Where isolated blocks lie, how many there may be, and what becomes of their pages.

use super::is_granted;
use crate::call::{Call, Function};
use crate::heap::tests::*;
use crate::heap::{Request, calls, process};
use crate::sync::Relaxed;
use crate::sys::memory::is_readable;
use crate::sys::{large, page_size, splitting_cells};
use crate::testing::support::{read_byte, write_byte};

fn mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

fn is_isolated(block: &usize) -> bool {
    large::find(*block).is_some()
}

#[test]
fn one_block_in_n_is_isolated_at_an_address_that_is_drawn() {
    with_heap("", |heap| {
        let isolated = |one_in: u32| {
            configure(heap, &std::format!("isolate={one_in}"));
            let mut blocks = allocate_many(96, 400);
            blocks.retain(|&block| large::find(block).is_some());
            assert!(blocks.iter().all(|block| (block + 96) % page_size() == 0));
            blocks
        };
        assert_eq!(isolated(0).len(), 0);
        assert!((50..150).contains(&isolated(4).len()));
        let all = isolated(1);
        let rises = all.windows(2).filter(|pair| pair[0] < pair[1]).count();
        assert!(all.len() == 400 && (150..250).contains(&rises), "{rises} of {}", all.len());
    });
}

#[test]
fn either_end_of_a_block_can_touch_its_guard() {
    with_heap("isolate=1", |heap| {
        for size in [1, 7, 100, 4096, 5001, MIB + 3] {
            configure(heap, "exact=on,guard=after");
            let block = allocate(size);
            assert!(is_readable(block + size - 1) && !is_readable(block + size), "{size}");
            for function in [Function::Aligned, Function::RustAlloc] {
                assert_eq!(
                    calls::allocate(
                        Request { size, align: 16 },
                        Call { function, caller: 0 },
                        None
                    )
                    .addr()
                        % 16,
                    0
                );
            }
            configure(heap, "guard=before");
            let block = allocate(size);
            assert!(is_readable(block) && !is_readable(block - 1), "{size}");
        }
        assert!(!is_readable(allocate(0)));
    });
}

#[test]
fn the_share_that_is_granted_halves_through_the_last_quarter_of_a_budget() {
    let share =
        |used| (0..1 << 16).filter(|&word| is_granted(used, 9600, || 1 << 40 | word)).count();
    assert_eq!(
        [7199, 7200, 7299, 7300, 8000, 9600].map(share),
        [65_536, 32_768, 32_768, 16_384, 128, 0]
    );
    assert!(!is_granted(0, 0, || 0));
}

#[test]
fn a_heap_far_over_its_budget_still_samples_and_recovers() {
    with_heap("isolate=1", |heap| {
        configure(heap, &std::format!("isolate_limit={}", 1000 * (page_size() + super::METADATA)));
        let blocks = allocate_many(16, 10_000);
        let guarded = blocks.iter().filter(|block| is_isolated(block)).count();
        assert!((750..1000).contains(&guarded), "{guarded}");
        assert_eq!(heap.large.isolation.unguarded.load(Relaxed), 10_000 - guarded);
        assert!(churn(16, 20_000).iter().any(is_isolated));
        blocks.into_iter().for_each(free);
        assert!(allocate_many(16, 700).iter().all(is_isolated));
    });
}

#[test]
fn without_guard_regions_only_live_blocks_cost_mappings() {
    with_heap("isolate=1,guard_regions=off", |_| {
        let (before, blocks) = (mappings(), allocate_many(16, 3000));
        assert!(
            blocks.iter().all(is_isolated)
                && splitting_cells() == 3000
                && mappings() > before + 5000
        );
        blocks.iter().copied().for_each(free);
        assert!(
            splitting_cells() == 0 && mappings() < before + 100,
            "{} after {before}",
            mappings()
        );
        assert!(!blocks.into_iter().any(is_readable));
    });
}

#[test]
fn cells_whose_pages_were_replaced_join_their_chunk_again() {
    with_heap("isolate=1", |_| {
        let before = mappings();
        allocate_many(2 * page_size(), 2000).into_iter().for_each(free);
        assert!(mappings() < before + 100, "{} after {before}", mappings());
    });
}

#[test]
fn pages_that_were_opened_for_a_bad_access_get_their_guard_region_back() {
    open_and_reuse("guard_regions=on");
}

#[test]
fn pages_that_were_opened_for_a_bad_access_get_their_protection_back() {
    open_and_reuse("guard_regions=off");
}

fn open_and_reuse(options: &str) {
    with_heap(&std::format!("isolate=1,entropy=0,{options}"), |heap| {
        let (process, page) = (process::get().unwrap(), page_size());
        let block = allocate(16);
        assert!(!process.resume_access(block + 16));
        configure(heap, "resume_segv=on");
        assert!(!process.resume_access(block + 16 + page / 2) && process.resume_access(block + 16));
        write_byte(block + 16, 1);
        free(block);
        assert!(!is_readable(block + 16) && process.resume_access(block));
        write_byte(block, 1);
        assert!((0..100_000).map(|_| allocate(16)).any(|next| next == block || {
            free(next);
            false
        }));
        assert!(read_byte(block) == 0 && !is_readable(block + 16));
    });
}
