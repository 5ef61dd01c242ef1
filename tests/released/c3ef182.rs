//! A program written for 0.1.0. It uses every public item, with the types that the release gave it.

use slimguard::leaks::{self, Checkpoint, Leaks, Site};
use slimguard::stats::{self, ClassKind, ClassStats, Format, Stats, Totals};
use slimguard::trace::{self, Event, Events, Function};
use slimguard::{FaultKind, FaultReport, OnFault, OptionError, Options, Preset, SlimGuard, Stack};
use slimguard::{Heap, HeapError, HeapId, HeapName, query};
use std::alloc::{GlobalAlloc, Layout};
use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::hint::black_box;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Mutex;

#[global_allocator]
static ALLOC: SlimGuard = SlimGuard::with_options(Options::new().with_environment(false));

const SMALL: Layout = Layout::new::<[u8; 100]>();
const LARGE: Layout = Layout::new::<[u8; 1 << 20]>();

macro_rules! implements {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

implements!(SlimGuard => GlobalAlloc + Default + Debug);
implements!(Options, Stats, Totals => Default);
implements!(Options, Preset, OnFault, FaultKind, Function, Format, ClassKind => Copy + Eq + Debug);
implements!(Stats, ClassStats, Totals, Event, query::Block => Copy + Eq + Debug);
implements!(OptionError, HeapError, leaks::Error => Copy + Eq + Error + Send + Sync);
implements!(HeapId, Stack, Checkpoint => Copy + Eq + Hash + Debug + Send + Sync);
implements!(Checkpoint => Ord);
implements!(HeapName, Site<'static>, FaultReport<'static> => Copy + Debug + Send + Sync);
implements!(Options, HeapName, Stack, Leaks => Display + Debug);
implements!(HeapName => Deref<Target = str>);
implements!(Events => Deref<Target = [Event]> + Debug);
implements!(SlimGuard, Heap, Options => Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug);
#[cfg(feature = "allocator-api2")]
implements!(&'static Heap => allocator_api2::alloc::Allocator);

fn heap(options: &str) -> Heap {
    Heap::new("cache", Options::new().parse(options).unwrap()).unwrap()
}

#[test]
fn cargo_features() {
    for feature in ["allocator-api2", "initial-exec", "portable"] {
        assert!(include_str!("../../Cargo.toml").contains(&format!("\n{feature} = [")));
    }
}

/// Sets each option in a constant, and reads it back through its getter and its key.
macro_rules! builders {
    ($($get:ident, $with:ident: $type:ty = $value:expr;)+) => {$({
        const BUILT: Options = Options::new().$with($value);
        const VALUE: $type = BUILT.$get();
        assert_eq!(VALUE, $value);
        let setting = format!("{}={}", stringify!($get), BUILT.get(stringify!($get)).unwrap());
        assert_eq!(Options::new().parse(&setting).unwrap().$get(), VALUE);
    })+};
}

#[test]
fn options() {
    builders! {
        preset, with_preset: Preset = Preset::Light;
        preset, with_preset: Preset = Preset::Default;
        preset, with_preset: Preset = Preset::Strict;
        preset, with_preset: Preset = Preset::Debug;
        entropy, with_entropy: u8 = 15;
        full_pools, with_full_pools: bool = true;
        guard_interval, with_guard_interval: u32 = 65535;
        overprovision, with_overprovision: u32 = 2;
        canary, with_canary: bool = false;
        check_neighbors, with_check_neighbors: bool = true;
        wipe, with_wipe: bool = false;
        verify, with_verify: usize = usize::MAX;
        quarantine, with_quarantine: usize = 1 << 20;
        check_delete, with_check_delete: bool = true;
        release, with_release: bool = false;
        large_threshold, with_large_threshold: usize = 1;
        arenas, with_arenas: u32 = 64;
        on_fault, with_on_fault: OnFault = OnFault::Abort;
        on_fault, with_on_fault: OnFault = OnFault::Report;
        explain_segv, with_explain_segv: bool = true;
        junk, with_junk: bool = true;
        isolate, with_isolate: u32 = u32::MAX;
        check_at_exit, with_check_at_exit: bool = true;
        limit, with_limit: usize = 1 << 40;
        lock, with_lock: bool = true;
        stack_depth, with_stack_depth: u8 = 64;
        stats, with_stats: bool = true;
        stats_signal, with_stats_signal: u8 = 34;
        leaks, with_leaks: bool = true;
        trace, with_trace: bool = true;
        environment, with_environment: bool = false;
        verbose, with_verbose: bool = true;
        help, with_help: bool = true;
    }
    const PATHS: Options = Options::new().with_log("a log").with_trace_file("trace.%p");
    const FILES: [Option<&[u8]>; 2] = [PATHS.log(), PATHS.trace_file()];
    assert_eq!(FILES, [Some(&b"a log"[..]), Some(b"trace.%p")]);
    assert_eq!(Options::new().parse(&PATHS.to_string()), Ok(PATHS));

    const REFUSED: Result<Options, OptionError> = Options::new().parse("entropy=16");
    assert!(!REFUSED.unwrap_err().is_frozen());
}

#[test]
fn heaps() {
    const _: SlimGuard = SlimGuard::new();
    let mut heap = heap("");
    assert_eq!((&*heap.name(), &*Heap::global().name()), ("cache", "default"));
    assert_eq!(Heap::new(&"x".repeat(64), Options::new()).err(), Some(HeapError::NameTooLong));
    assert_ne!(HeapError::OutOfMemory.to_string(), HeapError::NameTooLong.to_string());
    assert_eq!(heap.set_options(heap.options().with_junk(true)), Ok(()));
    assert!(heap.options().junk() && heap.configure("entropy=3").unwrap_err().is_frozen());

    let block = heap.allocate_zeroed(SMALL).unwrap();
    // SAFETY: each call gets a live block with its layout, and the box ends before its heap.
    unsafe {
        let block = heap.reallocate(block, SMALL, LARGE).unwrap();
        assert_eq!(block.add(99).read(), 0);
        heap.deallocate(block, LARGE);
        assert_eq!(query::heap(&*heap.scope_unchecked(|| Box::new(1))), Some(heap.id()));
    }
    heap.allocate(SMALL).unwrap();
    assert_eq!(heap.check(), 0_usize);
    heap.reset();
    let _: usize = heap.trim();
    assert_eq!(heap.stats().live_blocks, 0);

    let lasting: &'static Heap = Box::leak(Box::new(heap));
    assert_eq!(query::heap(&*lasting.scope(|| Box::new(1))), Some(lasting.id()));
}

#[test]
fn queries() {
    let bytes: Box<[u8]> = Box::new([1; 100]);
    let query::Block { start, size, heap, .. } = query::block(&bytes[7..]).unwrap();
    assert_eq!((start, size, heap), (bytes.as_ptr(), 100_usize, Heap::global().id()));
    assert_eq!(query::bytes_left(&bytes[7]), Some(93_usize));
    assert!(query::can_free(start) && !query::can_free(&bytes[7]));
    assert!(query::is_ours(start) && !query::is_ours(&size));
    assert!(query::slot_size(SMALL) >= Some(100_usize));
}

#[test]
fn faults() {
    type Seen = (FaultKind, usize, Option<usize>, Option<isize>, String);
    static SEEN: Mutex<Vec<Seen>> = Mutex::new(Vec::new());
    fn note(report: &FaultReport<'_>) {
        let FaultReport { kind, address, size, offset, heap, caller, .. } = *report;
        let _: Option<usize> = caller;
        SEEN.lock().unwrap().push((kind, address, size, offset, heap.into()));
    }
    let heap = heap("on_fault=report");
    let block = heap.allocate(SMALL).unwrap();
    slimguard::set_fault_callback(Some(note));
    // SAFETY: the first call frees a live block, and the heap refuses the second.
    (0..2).for_each(|_| unsafe { heap.deallocate(black_box(block), SMALL) });
    slimguard::set_fault_callback(None);
    let expected = (FaultKind::DoubleFree, block.addr().get(), Some(100), Some(0), "cache".into());
    assert_eq!((&*SEEN.lock().unwrap(), slimguard::fault_count()), (&vec![expected], 1_u64));

    use FaultKind::*;
    const NAME: &str = DestroyedHeap.name();
    let in_calls = [DoubleFree, InvalidFree, InvalidRealloc, WrongSize, WrongFamily];
    assert_eq!(
        in_calls.map(FaultKind::name),
        ["double free", "invalid free", "invalid realloc", "wrong size", "wrong family"]
    );
    assert_eq!(
        [Overflow, Underflow, WriteAfterFree, UseAfterFree, GuardPage].map(FaultKind::name),
        ["overflow", "underflow", "write after free", "use after free", "guard page hit"]
    );
    assert_eq!(NAME, "destroyed heap");
}

#[test]
fn statistics() {
    let heap = heap("");
    assert!(heap.allocate(SMALL).is_some() && heap.allocate(LARGE).is_some());
    let all: Stats = heap.stats();
    assert_eq!([all.live_blocks, all.live_bytes, all.faults], [2, 100 + LARGE.size(), 0]);
    assert!(![all.slots, all.waste_bytes, all.metadata_bytes, all.guard_pages].contains(&0_usize));
    assert!(all.peak_bytes.min(all.resident_bytes).min(all.mapped_bytes) > LARGE.size());
    for ClassStats { kind, slot_size, stats, .. } in heap.class_stats() {
        match kind {
            ClassKind::Large => assert_eq!((slot_size, stats.live_blocks), (0_usize, 1)),
            ClassKind::Tight | ClassKind::Roomy | ClassKind::Aligned => assert!(slot_size >= 100),
            ClassKind::Zero => assert_eq!(stats.live_blocks, 0),
            _ => {}
        }
    }
    let cheap: Totals = heap.totals();
    assert_eq!([cheap.large_blocks, cheap.faults, cheap.guards_skipped], [1_usize, 0, 0]);
    assert!(cheap.small_bytes >= SMALL.size() && cheap.large_bytes >= LARGE.size());
    assert!(cheap.peak_bytes.min(cheap.resident_bytes) > LARGE.size());
    assert!(stats::totals().mapped_bytes > cheap.mapped_bytes);

    let (mut text, mut json) = (String::new(), String::new());
    heap.write_stats(&mut text, Format::Text).unwrap();
    stats::write(&mut json, Format::Json).unwrap();
    assert!(text.contains("heap \"cache\"") && json.contains("\"name\":\"cache\""));
}

#[test]
fn leak_lists() {
    let own = heap("stack_depth=4");
    let since = Checkpoint::now();
    assert!(since > Checkpoint::START);
    let block = own.allocate(SMALL).unwrap();
    let mut live: Leaks = leaks::live(since).unwrap();
    live.retain(|site: &Site<'_>| site.heap == own.id());
    assert_eq!([live.sites().len(), live.blocks(), live.bytes()], [1, 1, 100]);
    let Site { bytes, blocks, heap_name, stack, .. } = live.sites().next().unwrap();
    assert_eq!((bytes, blocks, heap_name), (100_usize, &[block.addr().get()][..], "cache"));
    let frames: &'static [usize] = stack.frames();
    assert_eq!(frames.len(), stack.to_string().lines().count());
    live.log();
    // SAFETY: the list holds only `block`, which is not used again.
    assert_eq!(unsafe { live.free() }, 1_usize);

    let mut lost: Leaks = leaks::lost(since).unwrap();
    lost.retain(|site| site.heap == own.id());
    assert_eq!(lost.blocks(), 0);
    assert_ne!(leaks::Error::OutOfMemory.to_string(), leaks::Error::NoMemoryMap.to_string());
}

#[test]
fn traces() {
    let own = heap("trace=on");
    let block = own.allocate(SMALL).unwrap();
    let events: Events = trace::events().unwrap();
    let [
        Event {
            time, thread, heap, function, alignment, address, old_address, size, stack, ..
        },
    ] = *events
    else {
        panic!("{events:?}")
    };
    let _: (u64, u32, Stack) = (time, thread, stack);
    assert_eq!((heap, function), (own.id(), Function::RustAlloc));
    assert_eq!([alignment, address, old_address, size], [1, block.addr().get(), 0, 100]);
    trace::clear();
    assert_eq!((trace::events().unwrap().len(), trace::dropped()), (0, 0_u64));

    use Function::*;
    const NAME: &str = Check.name();
    assert_eq!(NAME, "a heap check");
    assert_eq!(
        [Malloc, Calloc, Realloc, Aligned, Free].map(Function::name),
        ["malloc", "calloc", "realloc", "aligned_alloc", "free"]
    );
    assert_eq!(
        [New, NewArray, Delete, DeleteArray].map(Function::name),
        ["operator new", "operator new[]", "operator delete", "operator delete[]"]
    );
    assert_eq!(
        [RustAlloc, RustAllocZeroed, RustRealloc, RustDealloc].map(Function::name),
        ["alloc", "alloc_zeroed", "realloc", "dealloc"]
    );
}
