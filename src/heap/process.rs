//! Starting the process and its threads, and work on all of its heaps.
//!
//! `malloc` is called before any constructor runs, so the first call starts everything.

use super::cache::Cache;
use super::large::LargeBlocks;
use super::observer::{Handle, Inspector, Observer};
use super::registry::{Entered, Registry};
use super::state::{HeapState, Name};
use super::thread::{Process, Thread};
use crate::call::Call;
use crate::options::{BUILT_IN, Options};
use crate::startup;
use crate::sync::Relaxed;
use crate::sys::{self, AnyLock, Lock, Random, guard, roots, store, threads, tls};

/// A thread that only frees gets state after this many calls. libc frees a few blocks after the
/// last destructor has run, and state made then would never be taken back.
const FREES_WITHOUT_STATE: usize = 16;

/// Held to start the process or a thread. libc may allocate meanwhile, and then has no cache.
static START: Lock<()> = Lock::new(());

/// `None` before the first call.
pub(crate) fn get() -> Option<&'static Process> {
    roots::process()
}

/// Gives this thread its state if it can have one, and starts the default heap if this is the first call in
/// the process. The result is `None` if there is no memory for that.
///
/// The default heap keeps the `options` of the first call that has any. A call on a named heap, or a query,
/// has none.
#[inline]
pub(crate) fn start(options: Option<&Options>) -> Option<&'static Process> {
    if tls::is_vacant() {
        start_thread(options);
    }
    let process = get()?;
    if process.awaits_options.load(Relaxed)
        && let Some(options) = options
    {
        apply_first_options(process, options);
    }
    Some(process)
}

/// Gives its options to a default heap that was started without any, and so has no block yet.
#[cold]
fn apply_first_options(process: &Process, options: &Options) {
    let Some(starting) = START.lock_unless_held() else { return };
    let (heap, is_changed) = (process.heaps.default, *options != BUILT_IN);
    if !process.awaits_options.load(Relaxed) {
        return;
    }
    let options = if is_changed { complete_options(options) } else { heap.options() };
    heap.open(heap.name(), &options, process.heaps.cpus);
    threads::recall_caches(None);
    process.awaits_options.store(false, Relaxed);
    drop(starting);
    if is_changed {
        Inspector::started();
    }
}

/// Adds what the machine's file and the environment say to the program's options.
fn complete_options(options: &Options) -> Options {
    Inspector::starting();
    let options = startup::for_process(*options);
    if !options.guard_regions {
        guard::forbid_regions();
    }
    options
}

/// Like [`start`], but a thread that has only freed so far may go without a state.
pub(super) fn start_for(allocates: bool, options: Option<&Options>) -> Option<&'static Process> {
    let waits = || !allocates && (!tls::is_vacant() || tls::count_call() <= FREES_WITHOUT_STATE);
    get().filter(|_| waits()).or_else(|| start(options))
}

#[cold]
fn start_thread(options: Option<&Options>) {
    let Some(starting) = START.lock_unless_held() else { return };
    let is_first = get().is_none();
    let Some(process) = get().or_else(|| start_process(options)) else { return };
    if let Some(random) = Random::new() {
        tls::install(|| Thread::new(process, random));
        tls::with(|thread| thread.map(Thread::copy_mode));
    }
    drop(starting);
    if is_first {
        Inspector::started();
    }
}

#[inline(never)]
fn start_process(options: Option<&Options>) -> Option<&'static Process> {
    let awaits_options = options.is_none();
    let (options, cpus) =
        (complete_options(options.unwrap_or(&BUILT_IN)), sys::process::usable_cpus());
    let default = HeapState::new(0, store::keep(|| LargeBlocks::new(options.quarantine))?)?;
    default.open(Name::new("default")?, &options, cpus);
    if awaits_options {
        default.options.mode.store(default.mode().general_only().0, Relaxed);
    }
    let process = store::keep(|| Process::new(Registry::new(default, cpus), awaits_options))?;
    tls::start();
    roots::set_process(process);
    // The heap works from here on, which registering may need.
    sys::process::watch_forks();
    Some(process)
}

/// Visits every lock in the order of taking. A lock that guards a list comes before its members.
pub(crate) fn for_each_lock(mut visit: impl FnMut(&dyn AnyLock)) {
    visit(&START);
    threads::lock().inspect(|lock| visit(*lock));
    get().inspect(|process| process.heaps.for_each_lock(&mut visit));
    sys::for_each_lock(&mut visit);
}

/// Whether a signal interrupted this thread inside one of the locks.
pub(crate) fn holds_lock() -> bool {
    let mut holds_one = false;
    for_each_lock(|lock| holds_one |= lock.is_held_here());
    holds_one
}

/// Runs `work` while no other thread is inside any of the locks. This thread passes through them,
/// so `work` may look at any heap.
pub(crate) fn holding_all_locks<T>(work: impl FnOnce() -> T) -> T {
    for_each_lock(|lock| lock.lock_reentrant());
    let result = work();
    for_each_lock(|lock| lock.unlock_reentrant());
    result
}

/// Holds a heap, unless it was destroyed or the process has not started.
pub(crate) fn enter(heap: Handle) -> Option<Entered> {
    tls::with(|thread| get()?.enter(heap, thread).ok())
}

/// The heaps that exist.
pub(crate) fn handles() -> impl Iterator<Item = Handle> {
    get().into_iter().flat_map(|process| process.heaps.handles())
}

/// The heap that has this number now, which may have been destroyed.
pub(crate) fn handle_of(id: u32) -> Handle {
    state(id).map_or(Handle(id.into()), HeapState::handle)
}

/// The state of the heap that has this number now, which may have been destroyed.
pub(crate) fn state(id: u32) -> Option<&'static HeapState> {
    get()?.heaps.state(id)
}

/// Changes this thread's current heap, and returns the one before, unless it has no state.
pub(crate) fn set_current(heap: Handle) -> Option<Handle> {
    tls::with(|thread| Some(thread?.set_current(heap)))
}

/// Releases every empty page of a heap, and returns about how many bytes that was.
pub(crate) fn trim(heap: Entered, call: Call) -> usize {
    tls::with(|thread| {
        let before = heap.ledger.resident() + heap.large.stock_bytes();
        if let Some(thread) = thread.filter(|_| heap.id == 0) {
            thread.with_cache(|cache| cache.flush(true));
        }
        heap.trim(roots::milliseconds());
        let (released, heap) = (before.saturating_sub(heap.ledger.resident()), heap.leave());
        get().inspect(|process| process.report_noted_damage(heap, thread, call));
        released
    })
}

/// Gives back all the address space that holds no block.
#[cold]
pub(super) fn reclaim(thread: Option<&Thread>) {
    thread.and_then(|thread| thread.with_cache(Cache::empty));
    handles().filter_map(enter).for_each(|heap| heap.unmap_unused());
    get().inspect(|process| process.heaps.default.large.unmap_held(true));
}

/// Faults in every accessible page of every heap. `mlockall` does that only as far as the first
/// guard region of each mapping.
#[allow(dead_code, reason = "only the `malloc` family hears of `mlockall`")]
pub(crate) fn prefault() {
    for heap in handles().filter_map(enter) {
        heap.for_each_bin(None, |bin| bin.regions.iter().for_each(sys::Slabs::prefault));
    }
    get().inspect(|process| process.heaps.default.large.shrink_stock(0));
    sys::large::entries().for_each(|entry| entry.prefault());
}

#[cfg(test)]
mod tests;
