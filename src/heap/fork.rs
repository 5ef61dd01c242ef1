//! Fork: hold every lock across it, and give the child randomness of its own.

use super::process::START;
use super::registry::{self, REGISTRY};
use super::{HeapState, thread, watch};
use crate::inspect::os::clock;
use crate::inspect::report;
use crate::large::LARGE;
use crate::random::{self, ROOT, Random};
use crate::region::placement::PLACEMENT;
use crate::small::examine::PINS;
use crate::sys::Lock;
use crate::sys::process::{self, Streams};
use crate::sys::store::STORE;

pub(super) fn register() {
    process::on_fork(prepare, in_parent, in_child);
}

/// A lock of any type.
trait Holdable {
    fn hold(&self);
    fn is_seen_open(&self) -> bool;
    fn wake_one(&self);
    /// # Safety
    /// As for [`Lock::release`].
    unsafe fn release(&self);
}

impl<T> Holdable for Lock<T> {
    fn hold(&self) {
        Lock::hold(self);
    }

    fn is_seen_open(&self) -> bool {
        Lock::is_seen_open(self)
    }

    fn wake_one(&self) {
        Lock::wake_one(self);
    }

    unsafe fn release(&self) {
        // SAFETY: as the caller promised.
        unsafe { Lock::release(self) }
    }
}

/// Visits every lock in the order of taking. A lock that guards a list comes before its members.
fn for_each_lock(visit: impl Fn(&dyn Holdable)) {
    let for_each_heap = |visit: &dyn Fn(&HeapState)| registry::states().for_each(visit);
    visit(&START);
    visit(&REGISTRY);
    for_each_heap(&|heap| heap.gates.iter().for_each(|gate| visit(&gate.0)));
    for_each_heap(&|heap| visit(&heap.settings));
    for_each_heap(&|heap| visit(&heap.growth));
    for_each_heap(&|heap| heap.cells().for_each(|cell| visit(&cell.bin)));
    [&PINS as &dyn Holdable, &LARGE, &PLACEMENT, &ROOT, &STORE].into_iter().for_each(&visit);
}

/// Whether a signal handler may take locks. It can be false merely because other threads are busy.
pub(crate) fn this_thread_holds_no_lock() -> bool {
    let all_open = core::cell::Cell::new(true);
    for_each_lock(|lock| all_open.set(all_open.get() && lock.is_seen_open()));
    if all_open.get() {
        // The interrupted code may owe a sleeper its wake-up, and the handler may need that
        // sleeper's other locks.
        for_each_lock(|lock| lock.wake_one());
    }
    all_open.get()
}

/// Whether each lock opens within a few seconds. One that doesn't is taken to be this thread's,
/// as happens when a signal handler interrupts the allocator and calls `exit`.
pub(crate) fn all_locks_open_soon() -> bool {
    const PATIENCE_NANOSECONDS: u64 = 3_000_000_000;
    let (began, all_open) = (clock::monotonic(), core::cell::Cell::new(true));
    for_each_lock(|lock| {
        while all_open.get() && !lock.is_seen_open() {
            clock::nap();
            all_open.set(clock::monotonic() - began < PATIENCE_NANOSECONDS);
        }
    });
    all_open.get()
}

extern "C" fn prepare() {
    // SAFETY: `in_parent` or `in_child` follows.
    unsafe { Streams::Lock.apply() };
    for_each_lock(|lock| lock.hold());
    (watch::observer().before_fork)();
    // SAFETY: all locks are held.
    unsafe { Lock::begin_fork() };
}

/// Runs `work` while no other thread is inside any of the heaps' locks. This thread passes
/// through them, so `work` may look at any heap, but must take no other lock.
pub(crate) fn holding_all_locks<T>(work: impl FnOnce() -> T) -> T {
    for_each_lock(|lock| lock.hold());
    // SAFETY: all locks that `work` may take are held.
    unsafe { Lock::begin_fork() };
    let result = work();
    release_all();
    result
}

fn release_all() {
    // Once the lock of a list is open, other threads add members that were never held. So release
    // from the innermost lock outwards.
    Lock::end_fork();
    // SAFETY: `prepare` holds each, and `join_fork` any that was made since.
    let release = |lock: &dyn Holdable| unsafe { lock.release() };
    [&STORE as &dyn Holdable, &ROOT, &PLACEMENT, &LARGE, &PINS].into_iter().for_each(release);
    for heap in registry::states() {
        heap.cells().for_each(|cell| release(&cell.bin));
        release(&heap.growth);
        release(&heap.settings);
        heap.gates.iter().for_each(|gate| release(&gate.0));
    }
    release(&REGISTRY);
    release(&START);
}

extern "C" fn in_parent() {
    // Step past the seed that the child took, so that the next child gets another.
    random::new_seed();
    release_all();
    (watch::observer().after_fork)(false);
    // SAFETY: `prepare` locked it.
    unsafe { Streams::Unlock.apply() };
}

extern "C" fn in_child() {
    watch::WORK_IS_WAITING.store(false, crate::sync::Relaxed);
    let root = Random::new();
    *ROOT.lock() = Some(root);
    release_all();
    // SAFETY: `prepare` locked it.
    unsafe { Streams::Reset.apply() };
    START.lock().after_fork_in_child();
    PLACEMENT.lock().leave_window();
    if let Some(thread) = thread::existing() {
        thread.reseed();
        thread.forget_draws();
    }
    report::after_fork_in_child();
    (watch::observer().after_fork)(true);
}
