//! Named heaps that are created, reset and destroyed while other threads use them, as C allows.

use core::mem::ManuallyDrop;

use super::{
    LARGE, NARROW, allocate, allocate_in, as_thread, explore, faults, free, live_size, options,
    race, start,
};
use crate::FaultKind::{DestroyedHeap, InvalidFree};
use crate::{Heap, raw};

fn create(name: &str) -> u64 {
    raw::into_handle(Heap::new(name, options("")).unwrap())
}

fn heap(handle: u64) -> ManuallyDrop<Heap> {
    // SAFETY: the models touch no block of a heap that may be gone.
    unsafe { raw::from_handle(handle) }
}

fn destroy(handle: u64) {
    drop(ManuallyDrop::into_inner(heap(handle)));
}

/// Starts two threads, and makes a heap that has one block.
fn prepare(size: usize) -> (u64, usize) {
    start("arenas=2");
    as_thread(1, || allocate(1));
    let handle = create("first");
    (handle, allocate_in(&heap(handle), size))
}

fn free_while_destroying(size: usize) {
    explore(2, move || {
        let (handle, block) = prepare(size);
        race::<2, _>(move |thread| if thread == 0 { destroy(handle) } else { free(block, size) });
        let faults = faults();
        assert!(matches!(faults[..], [] | [DestroyedHeap | InvalidFree]), "{faults:?}");
        assert_eq!(live_size(block), None);
        faults.len()
    });
}

#[test]
fn a_small_block_is_freed_before_its_heap_is_destroyed_or_refused() {
    free_while_destroying(NARROW);
}

#[test]
fn a_large_block_is_freed_before_its_heap_is_destroyed_or_refused() {
    free_while_destroying(LARGE);
}

#[test]
fn a_stale_handle_never_reaches_the_heap_that_takes_its_place() {
    explore(2, || {
        let (handle, _) = prepare(NARROW);
        let [next, block] = race(move |thread| match thread {
            0 => (destroy(handle), create("second")).1,
            _ => allocate_in(&heap(handle), NARROW) as u64,
        });
        assert_eq!(faults(), if block == 0 { &[DestroyedHeap][..] } else { &[] });
        assert_eq!((live_size(block as usize), heap(next).check()), (None, 0));
        block == 0
    });
}

#[test]
fn a_block_made_during_a_reset_is_gone_or_whole() {
    explore(2, || {
        let (handle, old) = prepare(NARROW);
        let [_, block] = race(move |thread| match thread {
            0 => (heap(handle).reset(), 0).1,
            _ => allocate_in(&heap(handle), NARROW),
        });
        assert!(block != 0 && live_size(old).is_none());
        assert_eq!(heap(handle).check(), 0);
        live_size(block)
    });
}

#[test]
fn one_of_two_destructions_wins() {
    explore(2, || {
        let (handle, _) = prepare(NARROW);
        let lost = race::<2, _>(move |_| (destroy(handle), faults()).1);
        assert_eq!(lost.concat(), [DestroyedHeap]);
        assert_ne!(create("second") as u32, create("third") as u32);
        lost[0].len()
    });
}

#[test]
fn heaps_that_are_created_at_once_are_distinct() {
    explore(2, || {
        prepare(NARROW);
        let handles = race::<2, _>(|thread| create(["left", "right"][thread]));
        assert_eq!(handles.map(|handle| heap(handle).name().len()), [4, 5]);
        handles
    });
}
