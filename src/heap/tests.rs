//! What the specification leaves open: that defences are really applied, that reports name the right block, and
//! that the cached path and the rules of release do their work.

use std::collections::BTreeSet;
use std::vec::Vec;

use super::diagnose::{block_meant, region_at};
use super::{HeapState, PointerArgument, Request, calls, process};
use crate::call::{Call, Function};
use crate::sync::Relaxed;
use crate::sys::memory::is_readable;
use crate::sys::{Width, large, page_size};
use crate::testing::support::{alone, untrusted, write_byte};
use crate::{FaultKind, Options, fault_count};

const MALLOC: Call = Call { function: Function::Malloc, caller: 0 };
const FREE: Call = Call { function: Function::Free, caller: 0 };
const MIB: usize = 1 << 20;

/// Runs `test` in a process of its own, whose default heap has these options.
fn with_heap(options: &str, test: impl FnOnce(&'static HeapState)) {
    alone(|| {
        let options = Options::new().parse(options).unwrap();
        let options = options.parse("on_fault=report,explain_segv=off,environment=off").unwrap();
        let process = process::start(Some(&options)).unwrap();
        // Nothing ages, however slowly the test runs.
        process.next_second.store(u64::MAX, Relaxed);
        test(process.heaps.default);
    });
}

fn allocate(size: usize) -> usize {
    calls::allocate(Request { size, align: 16 }, MALLOC, None).addr()
}

fn allocate_many(size: usize, count: usize) -> Vec<usize> {
    (0..count).map(|_| allocate(size)).collect()
}

fn argument(block: usize) -> PointerArgument {
    PointerArgument::new(untrusted(block), None)
}

fn free(block: usize) {
    calls::free(argument(block), FREE, None);
}

fn resize(block: usize, size: usize) -> usize {
    let call = Call { function: Function::Realloc, caller: 0 };
    calls::resize(argument(block), Request { size, align: 16 }, call, None).addr()
}

/// Allocates and frees one block at a time, and gives the addresses.
fn churn(size: usize, count: usize) -> BTreeSet<usize> {
    (0..count).map(|_| allocate(size)).inspect(|&block| free(block)).collect()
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
        heap.change_options(&|options| Ok(options.with_junk(true))).unwrap();
        assert!(churn(3000, 2000).len() > 250 && churn(20_000, 2000).len() > 250);
    });
}

#[test]
fn a_size_that_is_churned_alone_earns_a_longer_delay_and_loses_it_to_others() {
    with_heap("preset=fast", |heap| {
        let delayed = |size| {
            let (class, mut count) = (heap.route(size, 16, heap.mode()).unwrap().class, 0);
            heap.for_each_bin(Some(class), |bin| count += bin.waiting().count());
            count
        };
        churn(2000, 4000);
        assert_eq!(delayed(2000), 256);
        for _ in 0..4000 {
            [2000, 500, 700, 1200, 3000, 4000].into_iter().for_each(|size| drop(churn(size, 1)));
        }
        assert!((16..64).contains(&delayed(2000)), "{}", delayed(2000));
    });
}

#[test]
fn one_block_in_n_is_isolated_at_an_address_that_is_drawn() {
    with_heap("", |heap| {
        let isolated = |one_in: u32| {
            let options = std::format!("isolate={one_in}");
            heap.change_options(&|old| old.parse(&options)).unwrap();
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
fn a_free_finds_damage_to_a_neighbour_only_if_it_is_asked_to() {
    with_heap("preset=fast", |heap| {
        // The first is the cached path, and junk makes it the general one.
        for (options, faults) in [
            ("check_neighbors=on", 1),
            ("check_neighbors=off,check_delete=on", 0),
            ("check_neighbors=on,junk=on", 1),
            ("check_neighbors=off", 0),
        ] {
            heap.change_options(&|old| old.parse(options)).unwrap();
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
fn an_empty_slab_is_inaccessible_until_enough_others_have_followed_it() {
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
fn a_range_is_put_down_to_the_block_that_it_was_meant_for() {
    with_heap("preset=fast,full_pools=on", |_| {
        let blocks = allocate_many(900, 4);
        let ([a, b, c, d], slot) = (blocks[..].try_into().unwrap(), blocks[1] - blocks[0]);
        assert!(slot > 920 && c == b + slot && d == c + slot);
        free(c);
        let meant = |start, len| block_meant(start, len).map(|block| block.address);
        assert_eq!([meant(a + 8, 5000), meant(a + 900, 5000)], [Some(a); 2]);
        // Between two live blocks: the one that it runs into, or else the nearer.
        assert_eq!([meant(a + 901, 5000), meant(b - 8, 1)], [Some(b); 2]);
        assert_eq!([meant(a + 901, 1), meant(a + 901, b - a - 901)], [Some(a); 2]);
        // In a freed block's slot: that block, unless it starts outside it and runs into a live one.
        assert_eq!([meant(c, 5000), meant(c + 904, 1)], [Some(c); 2]);
        assert_eq!(meant(d - 8, 16), Some(d));
        assert_eq!(meant(1 << 12, 16), None);
    });
}

#[test]
fn an_access_that_faults_is_explained_by_the_nearest_block() {
    with_heap("preset=fast,full_pools=on", |_| {
        let explain = |address| {
            let (fault, _) = process::get().unwrap().bad_access(address)?;
            Some((fault.kind, fault.offset))
        };
        let (first, long) = (allocate(900), allocate(MIB));
        let region = region_at(first).unwrap();
        let guard = region.start() + region.geometry.stride - page_size();
        let blocks = allocate_many(900, 2 * region.geometry.slots_per_slab);
        let last = blocks.into_iter().filter(|&block| block < guard).max().unwrap();
        assert_eq!(explain(guard), Some((FaultKind::GuardPage, Some((guard - last) as isize))));
        assert_eq!(explain(long + MIB), Some((FaultKind::GuardPage, Some(MIB as isize))));
        free(long);
        assert_eq!(explain(long + 7), Some((FaultKind::UseAfterFree, Some(7))));
        assert_eq!(explain(1 << 12), None);
    });
}

#[test]
fn a_block_is_resized_where_it_is_if_it_fits_on_both_paths() {
    with_heap("", |heap| {
        churn(40, 2000);
        for junk in [false, true] {
            heap.change_options(&|options| Ok(options.with_junk(junk))).unwrap();
            for (size, new) in [(40, 44), (3000, 2900), (MIB, MIB - 100), (MIB, MIB / 2)] {
                let block = allocate(size);
                assert_eq!(resize(block, new), block, "{size} to {new}");
            }
            assert!(region_at(resize(allocate(MIB), 1000)).is_some());
        }
    });
}

#[test]
fn empty_pages_go_back_before_the_heap_passes_its_peak() {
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
