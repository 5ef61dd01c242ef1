//! A thread's cache.

use std::boxed::Box;
use std::vec::Vec;

use super::{BUDGET, Cache, WANTS_BEFORE_RESTART};
use crate::call::{Call, Function};
use crate::heap::routes::Route;
use crate::heap::tests::*;
use crate::heap::thread::Thread;
use crate::heap::{HeapState, Request, general, process};
use crate::logic::{class, pool};
use crate::sync::{AtomicUsize, Relaxed};
use crate::sys::tls;
use crate::{Options, Preset};

#[test]
fn a_slot_that_was_freed_last_is_remembered_through_a_refill_and_a_recall() {
    crate::testing::support::alone(|| {
        let options = Options::new().with_preset(Preset::Fast);
        process::start(Some(&options)).unwrap();
        let call = Call { function: Function::Malloc, caller: 0 };
        let refill =
            |thread: &Thread| general::refill(thread, Request { size: 40_000, align: 8 }, call);
        tls::with(|thread| {
            let thread = thread.unwrap();
            let class = (0..100).find_map(|_| refill(thread)).unwrap();
            let free_next = |cache: &mut Cache| {
                let slot = cache.wide_lists(class).unwrap().drawn.pop().unwrap();
                let base = slot.base();
                assert!(cache.keep(slot, class).is_none());
                base
            };
            let freed = thread.with_cache(free_next);
            refill(thread).unwrap();
            thread.with_cache(Cache::empty);
            assert_eq!(thread.with_cache(|cache| cache.last_put(0, class)).unwrap(), freed);
        });
    });
}

/// A cache that shares the budget with so many threads.
fn cache_among(heap: &'static HeapState, threads: usize) -> Cache {
    Cache::new(heap, Box::leak(Box::new(AtomicUsize::new(threads))))
}

/// Refills a class's list, gives the batch back, and returns its length.
fn next_batch(cache: &mut Cache, class: usize) -> usize {
    let heap = cache.heap;
    let _ = cache.refill(Route { class, tight: class }, 0);
    let batch = cache.with_lists(class, |lists| {
        let len = lists.drawn.len();
        assert_eq!(lists.freed.capacity(), 2 * len);
        heap.put_back(&mut lists.drawn, 0);
        len
    });
    batch.unwrap_or(0)
}

#[test]
fn a_batch_doubles_at_each_refill_but_passes_8_kib_only_with_lasting_use() {
    with_heap("full_pools=on", |heap| {
        let (mut cache, class) = (cache_among(heap, 1), class_for(heap, 1000));
        let batches = Vec::from_iter((0..20).map(|_| next_batch(&mut cache, class)));
        assert_eq!(batches, [&[1, 2, 4][..], &[8; 12], &[16; 5]].concat());
        assert_eq!(cache.bytes, pool::cache_bytes(16, class::slot_size(class)));
    });
}

#[test]
fn a_cache_starts_over_when_more_threads_shrink_its_share() {
    with_heap("full_pools=on", |heap| {
        let (mut cache, class) = (cache_among(heap, 1), class_for(heap, 1000));
        assert_eq!((0..20).map(|_| next_batch(&mut cache, class)).last(), Some(16));
        cache.threads.store(BUDGET / pool::cache_bytes(2, class::slot_size(class)), Relaxed);
        let batches = Vec::from_iter((0..4).map(|_| next_batch(&mut cache, class)));
        assert_eq!(batches, [0, 1, 2, 2]);
    });
}

#[test]
fn a_class_that_keeps_wanting_room_gets_that_of_one_which_is_out_of_use() {
    with_heap("full_pools=on", |heap| {
        let [old, new, huge] = [1000, 900, 50_000].map(|size| class_for(heap, size));
        let mut cache = cache_among(heap, BUDGET / pool::cache_bytes(4, class::slot_size(old)));
        let mut after = |refills, class| (0..refills).map(|_| next_batch(&mut cache, class)).last();
        assert_eq!(after(3, old), Some(4));
        assert_eq!(after(2 * WANTS_BEFORE_RESTART, huge), Some(0));
        assert_eq!(after(WANTS_BEFORE_RESTART - 10, new), Some(0));
        assert_eq!(after(20, new), Some(4));
    });
}

#[test]
fn with_a_quarantine_long_slots_have_no_cache() {
    with_heap("full_pools=on,quarantine=1M", |heap| {
        assert_eq!(
            [8000, 9000].map(|size| Cache::serves(heap, class_for(heap, size))),
            [true, false]
        );
    });
}

/// The cache is emptied when it starts over, and when it is asked for.
#[test]
fn a_named_heaps_last_freed_slot_is_not_forgotten_for_an_older_one_of_the_default_heap() {
    with_heap("", |_| {
        let heap = named("entropy=0,reuse_delay=0");
        let in_named = || allocate_in(&heap, 24);
        churn(24, 2000);
        for _ in 0..100 {
            let block = in_named();
            churn(24, 1);
            free(block);
            tls::with(|thread| thread.unwrap().with_cache(Cache::empty));
            let next = [in_named(), in_named()];
            assert_ne!(next[0], block);
            next.into_iter().for_each(free);
        }
    });
}
