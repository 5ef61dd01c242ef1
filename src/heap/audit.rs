//! The invariants of whole heaps. No other thread is running.

use core::ops::Range;
use std::vec::Vec;

use super::cache::Cache;
use super::{Handle, HeapState, process};
use crate::call::{Call, Function};
use crate::logic::class::slot_size;
use crate::options::Id;
use crate::sync::Relaxed;
use crate::sys::{large, threads, tls};
use crate::testing::spec::audit::{Census, Listed};

/// Has each thread use its own arena of a heap.
pub(crate) fn contend_for_all(heap: u32) {
    process::state(heap).unwrap().arenas.contend_for_all();
}

/// Ages the heaps if that is due, as any call would before it does its own work.
pub(crate) fn catch_up() {
    tls::with(|thread| {
        let (process, call) =
            (process::get().unwrap(), Call { function: Function::Check, caller: 0 });
        process.check_clock(thread, call);
        thread.inspect(|thread| thread.answer());
        process.report_noted_damage(process.heaps.default, thread, call);
    });
}

fn list(cache: &mut Cache, listed: &mut Vec<Listed>) {
    cache.for_each(|class, lists| {
        listed.extend(lists.drawn.iter().chain(lists.freed.iter()).map(|s| s.listed(class)));
    });
}

/// Checks a heap as the end of the process does, and returns the slots that this should cover.
pub(crate) fn check_as_at_exit(handle: u64) -> Vec<Range<usize>> {
    let (heap, call) =
        (process::state(handle as u32).unwrap(), Call { function: Function::Check, caller: 0 });
    tls::with(|thread| process::get().unwrap().check_waiting_slots(Handle(handle), thread, call));
    assert!(
        !heap.ledger.has_unreported_damage.load(Relaxed),
        "a write was seen and never reported"
    );
    let mut listed = Vec::new();
    tls::with(|thread| thread.map(|thread| list(&mut thread.keep_cache().unwrap(), &mut listed)));
    heap.for_each_bin(None, |bin| {
        listed.extend(bin.waiting().map(|slot| slot.listed(bin.regions.owner.class)));
    });
    listed.iter().map(|slot| slot.base - 1..slot.base - 1 + slot_size(slot.class)).collect()
}

pub(crate) fn audit(census: &mut Census) {
    let heaps: Vec<_> = (0..).map_while(process::state).collect();
    heaps[0].large.audit(census);
    threads::audit::for_each_cache(|cache| list(cache, &mut census.listed));
    for heap in &heaps {
        census.metadata.push(core::ptr::from_ref(*heap).addr());
        heap.for_each_bin(None, |bin| {
            census.listed.extend(bin.waiting().map(|slot| slot.listed(bin.regions.owner.class)));
        });
    }
    // The order decides what is drawn next.
    (0..census.listed.len()).for_each(|position| census.note(census.listed[position].base));
    census.listed.sort_unstable_by_key(|listed| listed.base);
    heaps.iter().for_each(|heap| audit_heap(heap, census));
    assert_eq!(census.listed_found, census.listed.len(), "a list has a slot that is not its own");
}

fn audit_heap(heap: &HeapState, census: &mut Census) {
    let own = large::entries().filter(|e| e.block().is_some_and(|block| block.heap == heap.id));
    let mut resident = own.map(|entry| entry.lengths().0).sum::<usize>();
    let (mut empty, mut delayed) = (0, 0);
    heap.for_each_bin(None, |bin| {
        assert_eq!(bin.regions.owner.heap, heap.id);
        delayed += bin.audit(census);
        resident += bin.regions.iter().map(|slabs| slabs.resident()).sum::<usize>();
        empty += bin.regions.reported_empty;
    });
    let ledger = &heap.ledger;
    let counts = (ledger.resident(), ledger.empty(), ledger.delayed.load(Relaxed));
    assert_eq!(counts, (resident, empty, delayed), "the ledger");
    if heap.options.get(Id::limit) != 0 {
        let mut live = 0;
        heap.for_each_block(|block| live += block.size);
        assert_eq!(heap.charged.load(Relaxed), live, "the bytes counted against the limit");
    }
}
