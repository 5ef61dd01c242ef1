//! Named heaps, run-time options, queries and statistics, through the Rust interface.

use std::alloc::Layout;
use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::Value;
use slimguard::stats::{self, ClassKind, Format};
use slimguard::{Heap, HeapError, OnFault, Options, Preset, SlimGuard, query};

#[global_allocator]
static ALLOC: SlimGuard = SlimGuard::new();

const SIZES: [usize; 7] = [1, 24, 256, 1000, 5000, 100_000, 300_000];

fn heap(options: &str) -> Heap {
    Heap::new("test", Options::new().parse(options).unwrap()).unwrap()
}

fn bytes(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

fn filled(heap: &Heap, size: usize) -> NonNull<u8> {
    let block = heap.allocate(bytes(size)).unwrap();
    // SAFETY: the block has `size` bytes.
    unsafe { block.write_bytes(7, size) };
    block
}

#[test]
fn a_block_stays_in_its_heap_and_any_thread_can_free_it() {
    let heap = heap("");
    for size in SIZES {
        // SAFETY: the block has this layout, and the global allocator takes any heap's blocks.
        let mut vector = unsafe { Vec::from_raw_parts(filled(&heap, size).as_ptr(), size, size) };
        vector.resize(3 * size + 10, 7);
        assert_eq!(query::heap(vector.as_ptr()), Some(heap.id()));
        assert!(vector.iter().all(|&byte| byte == 7));
        std::thread::spawn(|| drop(vector)).join().unwrap();
    }
    assert_eq!(heap.stats().live_blocks, 0);
}

#[test]
fn a_scope_redirects_one_thread_and_ends_with_a_panic_too() {
    let heap: &'static Heap = Box::leak(Box::new(heap("")));
    let owner = || query::heap(&raw const *black_box(Box::new(1u8)));
    assert_eq!(heap.scope(owner), Some(heap.id()));
    assert_eq!(heap.scope(|| Heap::global().scope(owner)), Some(Heap::global().id()));
    let elsewhere = heap.scope(|| std::thread::spawn(owner).join().unwrap());
    assert_eq!(elsewhere, Some(Heap::global().id()));
    let unwinds = || heap.scope(|| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind::<_, ()>(unwinds).is_err());
    assert_eq!(owner(), Some(Heap::global().id()));
}

#[test]
fn a_limit_holds_until_memory_is_freed() {
    let mut heap = heap("limit=100K");
    let blocks: Vec<_> = std::iter::from_fn(|| heap.allocate(bytes(1024))).take(200).collect();
    assert_eq!(blocks.len(), 100);
    // SAFETY: the block is live and has this layout.
    unsafe { heap.deallocate(blocks[0], bytes(1024)) };
    assert!(heap.allocate(bytes(1025)).is_none() && heap.allocate(bytes(1024)).is_some());
    heap.reset();
    assert!(heap.allocate(bytes(100 << 10)).is_some());
}

#[test]
fn options_change_all_or_nothing() {
    let heap = heap("");
    assert!(heap.configure("junk=on,entropy=9").unwrap_err().is_frozen());
    assert!(!heap.options().junk());
    heap.set_options(heap.options().with_junk(true).with_lock(true)).unwrap();
    assert!(heap.options().junk() && heap.configure("lock=off").unwrap_err().is_frozen());
    assert_eq!(Heap::new(&"x".repeat(64), Options::new()).unwrap_err(), HeapError::NameTooLong);
}

#[test]
fn queries_know_every_byte_of_a_block_and_no_other() {
    let heap = heap("");
    for size in SIZES {
        let start = filled(&heap, size).as_ptr().cast_const();
        for offset in [0, size / 2, size - 1] {
            let pointer = start.wrapping_add(offset);
            let block = query::block(pointer).unwrap();
            assert_eq!((block.start, block.size, block.heap), (start, size, heap.id()));
            assert_eq!(query::bytes_left(pointer), Some(size - offset));
            assert_eq!(query::can_free(pointer), offset == 0);
        }
        for outside in [start.wrapping_sub(1), start.wrapping_add(size)] {
            assert!(query::block(outside).is_none() && query::is_ours(outside));
        }
        assert!(query::slot_size(bytes(size)).unwrap() > size);
    }
    for wild in [0, 8, 1 << 47, usize::MAX, SIZES.as_ptr().addr()] {
        assert!(query::block(wild as *const u8).is_none() && !query::is_ours(wild as *const u8));
    }
}

#[test]
fn statistics_are_exact() {
    let heap = heap("preset=strict");
    let blocks: Vec<_> = (0..3000).map(|_| filled(&heap, 100)).collect();
    filled(&heap, 1 << 20);
    filled(&heap, 0);
    let stats = heap.stats();
    assert_eq!((stats.live_blocks, stats.live_bytes), (3002, 300_000 + (1 << 20)));
    assert!(stats.live_bytes + stats.waste_bytes <= stats.resident_bytes, "{stats:?}");
    assert!(stats.resident_bytes < stats.mapped_bytes && stats.metadata_bytes > 3000, "{stats:?}");

    let classes: Vec<_> = heap.class_stats().collect();
    let kinds: Vec<_> = classes.iter().map(|class| class.kind).collect();
    assert_eq!(kinds, [ClassKind::Tight, ClassKind::Zero, ClassKind::Large]);
    let (slot_size, small) = (classes[0].slot_size, classes[0].stats);
    assert_eq!(small.waste_bytes, 3000 * (slot_size - 100));
    assert!(small.slots >= 3000 + 256 && small.guard_pages > 0, "{small:?}");

    let totals = heap.totals();
    assert_eq!((totals.small_bytes, totals.large_blocks), (3000 * slot_size, 1));
    assert_eq!(totals.resident_bytes, stats.resident_bytes);
    assert_eq!(totals.mapped_bytes, stats.mapped_bytes);
    assert!(stats::totals().large_bytes >= totals.large_bytes);

    // SAFETY: each block is live and has this layout.
    blocks.into_iter().for_each(|block| unsafe { heap.deallocate(block, bytes(100)) });
    heap.trim();
    let after = heap.class_stats().next().unwrap().stats;
    assert_eq!((after.live_blocks, after.peak_bytes), (0, 3000 * slot_size));
    assert!(after.resident_bytes < small.resident_bytes / 2, "{after:?}");
    assert!(heap.stats().peak_bytes >= stats.resident_bytes);
}

#[test]
fn a_check_finds_damage_once_and_counts_it_for_its_class() {
    let heap = Heap::new("damaged", Options::new().with_on_fault(OnFault::Report)).unwrap();
    for size in [40, 300_001] {
        // SAFETY: this is the canary, which is mapped and ours to spoil.
        unsafe { black_box(filled(&heap, size)).add(size).write_volatile(0) };
    }
    filled(&heap, 3000);
    assert_eq!((heap.check(), heap.check(), heap.stats().faults), (2, 0, 2));
    assert_eq!(Vec::from_iter(heap.class_stats().map(|class| class.stats.faults)), [1, 0, 1]);
}

#[test]
fn the_table_and_the_json_agree_with_the_structs() {
    let name = "a \"b\"\n\\ \u{1b}é";
    let heap = Heap::new(name, Options::new()).unwrap();
    SIZES.into_iter().for_each(|size| _ = filled(&heap, size));
    let (stats, mut json, mut table) = (heap.stats(), String::new(), String::new());

    heap.write_stats(&mut json, Format::Json).unwrap();
    let json: Value = serde_json::from_str(&json).unwrap();
    let [own] = &json["heaps"].as_array().unwrap()[..] else { panic!("{json}") };
    assert_eq!((&own["name"], &own["live_bytes"]), (&name.into(), &stats.live_bytes.into()));
    assert_eq!(own["classes"].as_array().unwrap().len(), heap.class_stats().count());

    heap.write_stats(&mut table, Format::Text).unwrap();
    assert!(table.contains(r#"heap "a \"b\"\n\\ \x1bé""#) && table.contains("####"), "{table}");
    let total = table.lines().find(|line| line.starts_with("    total")).unwrap();
    let figures: Vec<usize> = total.split_whitespace().filter_map(|n| n.parse().ok()).collect();
    assert_eq!(figures[..3], [stats.live_blocks, stats.live_bytes, stats.slots]);
}

#[test]
fn statistics_stay_well_formed_while_heaps_come_and_go() {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                let heap = Heap::new("brief", Options::new().with_preset(Preset::Light)).unwrap();
                SIZES.into_iter().for_each(|size| _ = heap.allocate(bytes(size)));
            }
        });
        let reports: Vec<_> = (0..40)
            .map(|_| {
                let mut json = String::new();
                stats::write(&mut json, Format::Json).map(|()| json)
            })
            .collect();
        done.store(true, Relaxed);
        for report in reports {
            let json: Value = serde_json::from_str(&report.unwrap()).unwrap();
            assert_eq!(json["heaps"][0]["name"], "default");
        }
    });
}

#[test]
fn junk_fills_new_bytes_but_not_kept_or_zeroed_ones() {
    let contents = |block: NonNull<u8>, size| {
        // SAFETY: each block below has `size` bytes, all written by the heap or the test.
        unsafe { std::slice::from_raw_parts(block.as_ptr(), size) }.to_vec()
    };
    let heap = heap("junk=on");
    for size in SIZES {
        assert_eq!(contents(heap.allocate(bytes(size)).unwrap(), size), vec![0xa5; size]);
        assert_eq!(contents(heap.allocate_zeroed(bytes(size)).unwrap(), size), vec![0; size]);
        // SAFETY: the old block is not used again.
        let grown = unsafe { heap.reallocate(filled(&heap, size), bytes(size), bytes(size + 9)) };
        assert_eq!(contents(grown.unwrap(), size + 9), [vec![7; size], vec![0xa5; 9]].concat());
    }
}

#[cfg(feature = "allocator-api2")]
#[test]
fn a_vector_grows_and_shrinks_in_a_heap() {
    let heap = heap("");
    let mut numbers = allocator_api2::vec::Vec::new_in(&heap);
    (0..100_000u32).for_each(|number| numbers.push(number));
    assert_eq!(query::heap(numbers.as_ptr()), Some(heap.id()));
    numbers.truncate(10);
    numbers.shrink_to_fit();
    assert!(numbers.iter().copied().eq(0..10));
    let start = numbers.as_ptr();
    assert_eq!(query::block(start).map(|block| (block.heap, block.size)), Some((heap.id(), 40)));
    drop(numbers);
    assert!(!query::can_free(start));
}
