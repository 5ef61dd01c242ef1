//! What a named heap starts with, and what its end leaves behind.

use crate::heap::process;
use crate::heap::state::GATES;
use crate::heap::tests::*;
use crate::logic::class::FIRST_ROOMY;
use crate::sync::Relaxed;
use crate::sys::postponed;
use crate::testing::support::{untrusted, write_byte};
use crate::{FaultKind, fault_count};

#[test]
fn threads_spread_over_the_arenas_and_gates_of_a_named_heap() {
    with_heap("", |_| {
        let heaps = &process::get().unwrap().heaps;
        for (options, arenas) in
            [("arenas=3", 3), ("arenas=64", GATES), ("", heaps.cpus.min(GATES))]
        {
            let heap = named(options);
            for own in 0..20 {
                let entered = heaps.enter(heap.handle, own).unwrap();
                assert_eq!(entered.arena, own % arenas);
                assert!(entered.gates[own % GATES].0.try_lock().is_none());
            }
        }
    });
}

#[test]
fn a_heap_that_takes_the_place_of_another_has_none_of_its_routes_or_faults() {
    with_heap("", |_| {
        let old = named("");
        let state = process::state(old.handle.0 as u32).unwrap();
        (0..1000).for_each(|_| _ = allocate_in(&old, 24));
        let block = allocate_in(&old, 24);
        write_byte(block + 24, 0);
        let class = class_for(state, 24);
        let faults = || state.faults_in(Some(class)).unwrap().load(Relaxed);
        assert!(class < FIRST_ROOMY && old.check() == 1 && faults() == 1);
        drop(old);
        assert_eq!(named("").handle.0 as u32, state.id);
        assert!(class_for(state, 24) >= FIRST_ROOMY && faults() == 0);
    });
}

#[test]
fn a_free_that_a_fork_postponed_is_done_before_its_heap_ends() {
    with_heap("", |_| {
        let heap = named("");
        postponed::add(&mut untrusted(allocate_in(&heap, 24)));
        drop(heap);
        assert!(postponed::is_empty() && fault_count() == 0);
    });
}

#[test]
fn a_destroyed_heap_is_named_as_the_cause_of_a_check_or_an_access() {
    with_heap("", |_| {
        let (heap, process) = (named(""), process::get().unwrap());
        let (handle, blocks) = (heap.handle, [24, MIB].map(|size| allocate_in(&heap, size)));
        drop(heap);
        assert_eq!((process.check(handle, None, MALLOC), fault_count()), (1, 1));
        for block in blocks {
            assert_eq!(process.bad_access(block).unwrap().0.kind, FaultKind::DestroyedHeap);
        }
    });
}
