//! Runs the real allocator under loom, which tries each order that its threads can take.
//!
//! ```text
//! RUSTFLAGS='--cfg loom' cargo test -p slimguard --profile loom --lib models::
//! ```
//!
//! The allocator keeps its atomics in statics and in zeroed mappings, where loom's own can't live.
//! So `sync.rs` has types of the usual layout that tell [`race`] of each access, by address, and
//! [`process`] undoes every change after an execution.

pub(crate) mod process;
pub(crate) mod race;

mod blocks;
mod heaps;
mod lock;
mod threads;

use core::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::{eprintln, thread};

use process::{as_thread, faults};
use race::race;

use crate::{Heap, Options, SlimGuard, query};

/// How often a thread that could go on is interrupted, unless `LOOM_MAX_PREEMPTIONS` says.
fn preemptions() -> usize {
    loom::model::Builder::new().preemption_bound.unwrap_or(2)
}

/// Runs `model` once for each execution of the race in it, each time in a process that has never
/// allocated. It returns how the race ended, and `outcomes` different ends have to be seen, which
/// shows that the threads did meet.
fn explore<T: Outcome>(outcomes: usize, model: impl Fn() -> T + Send + Sync + 'static) {
    explore_to(preemptions(), outcomes, model);
}

/// Like [`explore`] with one preemption fewer, but at least one, for a long race.
fn explore_long<T: Outcome>(outcomes: usize, model: impl Fn() -> T + Send + Sync + 'static) {
    explore_to(preemptions().max(2) - 1, outcomes, model);
}

trait Outcome: Ord + core::fmt::Debug + Send + 'static {}
impl<T: Ord + core::fmt::Debug + Send + 'static> Outcome for T {}

fn explore_to<T: Outcome>(
    bound: usize,
    outcomes: usize,
    model: impl Fn() -> T + Send + Sync + 'static,
) -> BTreeSet<T> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let model = {
        let seen = Arc::clone(&seen);
        Arc::new(move || _ = seen.lock().unwrap().insert(model()))
    };
    // With a second thread, libc never again says that the process has one.
    let executions = thread::spawn(move || run_all(bound, model)).join().unwrap();
    eprintln!("{executions} executions with up to {bound} preemptions");
    let seen = core::mem::take(&mut *seen.lock().unwrap());
    assert!(seen.len() >= outcomes, "the only outcomes were {seen:?}");
    seen
}

/// Explores again for as long as that finds atomics that [`race`] was not yet modelling.
fn run_all(bound: usize, model: Arc<impl Fn() + Send + Sync + 'static>) -> usize {
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 10_000;
    let executions = Arc::new(AtomicUsize::new(0));
    for preemptions in 0..=bound {
        builder.preemption_bound = Some(preemptions);
        loop {
            executions.store(0, Relaxed);
            let (model, executions) = (Arc::clone(&model), Arc::clone(&executions));
            builder.check(move || {
                executions.fetch_add(1, Relaxed);
                let model = Arc::clone(&model);
                race::spawn(move || process::run(&*model)).join().unwrap();
            });
            if !race::learn() {
                break;
            }
        }
    }
    executions.load(Relaxed)
}

/// Starts the default heap on this thread. Pools of one slot make a freed slot come round again
/// within a few calls, and full ones give small sizes the cached path from the start.
fn start(options: &str) {
    let allocator = SlimGuard::with_options(self::options(options));
    // SAFETY: the layout is not empty.
    assert!(!unsafe { allocator.alloc(layout(1)) }.is_null());
}

fn options(text: &str) -> Options {
    let base = "entropy=0,reuse_delay=0,full_pools=on,arenas=1,guard_interval=1,on_fault=report,explain_segv=off,report_limit=1";
    Options::new().with_environment(false).parse(base).unwrap().parse(text).unwrap()
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

/// Sizes for a narrow slot, a wide one, and a mapping of its own.
const NARROW: usize = 200;
const WIDE: usize = 600;
const LARGE: usize = (128 << 10) + 8;

static GLOBAL: SlimGuard = SlimGuard::new();

fn allocate(size: usize) -> usize {
    // SAFETY: no model asks for zero bytes.
    unsafe { GLOBAL.alloc(layout(size)) as usize }
}

fn free(block: usize, size: usize) {
    // SAFETY: this allocator refuses whatever is not a live block.
    unsafe { GLOBAL.dealloc(block as *mut u8, layout(size)) }
}

fn reallocate(block: usize, old: usize, new: usize) -> usize {
    // SAFETY: as in `free`.
    unsafe { GLOBAL.realloc(block as *mut u8, layout(old), new) as usize }
}

fn allocate_in(heap: &Heap, size: usize) -> usize {
    heap.allocate(layout(size)).map_or(0, |block| block.addr().get())
}

/// Writes as the program would, inside a block or not.
fn write(address: usize, len: usize, byte: u8) {
    race::touch_bytes();
    // SAFETY: the models write only to slots and mappings that are accessible.
    unsafe { (address as *mut u8).write_bytes(byte, len) }
}

/// The size of the live block that starts at `block`.
fn live_size(block: usize) -> Option<usize> {
    let found = query::block(block as *const u8);
    found.filter(|found| found.start.addr() == block).map(|found| found.size)
}

/// Asserts that no slot is in two lists, by having each thread draw more slots than it has cached,
/// and that nothing is damaged. `live` are the blocks of this size that the model still has.
fn assert_sound(threads: usize, size: usize, live: &[usize]) {
    let mut blocks = BTreeSet::from_iter(live.iter().copied());
    assert_eq!(blocks.len(), live.len(), "one block was handed out twice");
    live.iter().for_each(|&block| assert_eq!(live_size(block), Some(size)));
    for thread in 0..threads {
        for _ in 0..if size < LARGE { 16 } else { 1 } {
            let block = as_thread(thread, || allocate(size));
            assert!(block != 0 && blocks.insert(block), "one block was handed out twice");
        }
    }
    assert_eq!(Heap::global().check(), 0);
    assert_eq!(faults(), []);
}
