//! What the heap does for the command, which asks through the [beacon](crate::beacon).

use core::mem::offset_of;

use super::cache::Cache;
use super::large::LargeBlocks;
use super::process::{self, for_each_lock};
use super::shared_options::SharedOptions;
use super::state::HeapState;
use crate::beacon::Word;
use crate::options::Id;
use crate::sync::{AtomicUsize, Relaxed};
use crate::sys::beacon::{Beacon, address};
use crate::sys::{threads, tls};

/// The mean interval at which heaps without a profile of their own are sampled, or zero.
pub(super) static SAMPLING: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn describe(beacon: &Beacon) {
    let Some(process) = process::get() else { return };
    beacon.set(&[
        (Word::Doorbell, address(&process.next_second)),
        (Word::DefaultHeap, address(process.heaps.default)),
        (Word::NamedHeaps, address(&process.heaps.named)),
        (Word::NamedCount, address(&process.heaps.named_count)),
        (Word::HeapGeneration, offset_of!(HeapState, generation)),
        (Word::HeapName, offset_of!(HeapState, name)),
        (Word::HeapFaults, offset_of!(HeapState, faults)),
        (Word::HeapSkipped, offset_of!(HeapState, ledger.guards_skipped)),
        (Word::Spares, address(process.heaps.default.large) + LargeBlocks::STOCK_LIST),
        (Word::HeapLock, offset_of!(HeapState, options) + SharedOptions::offset_of(Id::lock)),
    ]);
}

/// Whether the default heap has `lock=on`, which refuses every request.
pub(crate) fn is_locked() -> bool {
    process::state(0).is_none_or(|heap| heap.options.get(Id::lock) != 0)
}

/// Has every heap that is not locked sample at this mean interval, or for zero, as its options say.
pub(crate) fn sample(mean: usize) {
    // A heap that is being made has read the old value by the time that it is listed, or else reads the new one.
    let making = process::get().map(|process| process.heaps.unused.lock_unless_held());
    SAMPLING.store(mean, Relaxed);
    drop(making);
    process::handles()
        .filter_map(process::enter)
        .for_each(|heap| _ = heap.change_options(&|same| Ok(*same)));
}

/// Trims every heap that is not locked. Other threads are asked for their caches, and those that were asked half a
/// second ago or more have them emptied.
///
/// Damage that it comes upon is left to a later call to report.
pub(crate) fn trim() {
    tls::with(|thread| thread?.with_cache(|cache| cache.flush(true)));
    threads::recall_caches(Some(Cache::empty));
    let heaps = process::handles().filter_map(process::enter);
    heaps.filter(|heap| heap.options.get(Id::lock) == 0).for_each(|heap| heap.trim(0));
}

/// Runs `work` with all locks held, if all are open. So it waits for nothing, whatever this thread was doing, and
/// whatever other threads are waiting for it to do.
#[allow(dead_code, reason = "only some processors have a use for it")]
pub(crate) fn unless_any_lock_is_held(work: impl FnOnce()) {
    let mut may_work = true;
    for_each_lock(|lock| may_work &= !lock.is_held_reentrantly_here());
    if may_work {
        for_each_lock(|lock| may_work = may_work && lock.try_lock_reentrant());
        may_work.then(work);
        for_each_lock(|lock| lock.unlock_reentrant());
    }
}
