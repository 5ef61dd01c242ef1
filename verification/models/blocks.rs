//! Two threads and one block: racing frees, and checks that pin a record while it changes.

use super::process::TOO_LONG;
use super::{
    LARGE, NARROW, WIDE, allocate, as_thread, assert_sound, explore, explore_to, faults, free,
    live_size, race, reallocate, start, write,
};
use crate::FaultKind::{DoubleFree, InvalidFree, InvalidRealloc, Overflow, WriteAfterFree};
use crate::Heap;

/// Starts the heap, and gives two threads their state and a cache for `size`.
fn prepare(options: &str, size: usize) {
    start(options);
    (0..2).for_each(|thread| as_thread(thread, || free(allocate(size), size)));
}

/// Makes a test of each model for each size.
macro_rules! for_sizes {
    ($($model:ident: $($size:ident),*;)*) => {$(
        mod $model {
            $(
                #[test]
                #[expect(non_snake_case, reason = "it is named after the constant")]
                fn $size() {
                    super::$model(super::$size);
                }
            )*
        }
    )*};
}

for_sizes! {
    one_of_two_frees_wins: NARROW, WIDE, LARGE;
    one_of_a_free_and_a_realloc_wins: NARROW, WIDE, LARGE;
    a_check_finds_nothing_in_a_block_that_is_freed: NARROW, WIDE, LARGE;
    a_check_finds_nothing_in_a_block_that_is_resized: NARROW, WIDE, LARGE;
    a_check_finds_nothing_in_a_slot_that_is_reused: NARROW, WIDE;
    an_overflow_is_reported_once_by_a_check_or_a_free: NARROW, WIDE, LARGE;
    a_write_after_free_is_reported_by_a_check_or_by_reuse: NARROW, WIDE;
    a_double_free_takes_no_block_of_a_later_region: NARROW, WIDE;
}

fn one_of_two_frees_wins(size: usize) {
    explore(2, move || {
        prepare("", size);
        let block = allocate(size);
        let lost = race::<2, _>(move |_| {
            free(block, size);
            faults()
        });
        assert_eq!(lost.concat(), [DoubleFree]);
        assert_eq!(live_size(block), None);
        assert_sound(2, size, &[]);
        lost[0].len()
    });
}

fn one_of_a_free_and_a_realloc_wins(size: usize) {
    explore(2, move || {
        prepare("", size);
        let block = allocate(size);
        let [_, moved] = race(move |thread| match thread {
            0 => (free(block, size), 0).1,
            _ => reallocate(block, size, 2 * size),
        });
        assert_eq!(faults(), [if moved == 0 { InvalidRealloc } else { DoubleFree }]);
        assert_eq!((live_size(block), live_size(moved)), (None, (moved != 0).then_some(2 * size)));
        assert_sound(2, size, &[]);
        moved == 0
    });
}

/// Runs `work` on thread 0 while thread 1 checks the whole heap.
fn beside_a_check(work: impl Fn() -> usize + Copy + Send + 'static) -> [usize; 2] {
    race(move |thread| if thread == 0 { work() } else { Heap::global().check() })
}

fn a_check_finds_nothing_in_a_block_that_is_freed(size: usize) {
    explore(1, move || {
        prepare("", size);
        let block = allocate(size);
        assert_eq!(beside_a_check(move || (free(block, size), 0).1), [0, 0]);
        assert_eq!(live_size(block), None);
        assert_sound(2, size, &[]);
    });
}

/// The record ends as it began, while the canary moves away and back.
fn a_check_finds_nothing_in_a_block_that_is_resized(size: usize) {
    explore(1, move || {
        prepare("", size);
        let block = allocate(size);
        let there_and_back = move || reallocate(reallocate(block, size, size + 1), size + 1, size);
        assert_eq!(beside_a_check(there_and_back), [block, 0]);
        assert_sound(2, size, &[block]);
    });
}

/// A freed slot that is the next that this thread gets.
fn freed_and_next(size: usize) -> usize {
    // After a trim, slots come in the order of their addresses, a few to a batch.
    Heap::global().trim();
    let blocks = [(); 2].map(|()| allocate(size));
    blocks.into_iter().for_each(|block| free(block, size));
    Heap::global().trim();
    assert_eq!(allocate(size), blocks[0]);
    blocks[1]
}

/// The record ends as it began, while the program's bytes come and go.
fn a_check_finds_nothing_in_a_slot_that_is_reused(size: usize) {
    explore(1, move || {
        prepare("", size);
        let slot = freed_and_next(size);
        let reuse = move || {
            let block = allocate(size);
            write(block, size, 1);
            assert_eq!(live_size(block), Some(size));
            free(block, size);
            block
        };
        assert_eq!(beside_a_check(reuse), [slot, 0]);
        assert_sound(2, size, &[]);
    });
}

fn an_overflow_is_reported_once_by_a_check_or_a_free(size: usize) {
    explore(2, move || {
        prepare("", size);
        let block = allocate(size);
        write(block + size, 1, 0);
        let [_, found] = beside_a_check(move || (free(block, size), 0).1);
        assert_eq!(faults(), [Overflow]);
        assert_eq!(live_size(block), None);
        assert_sound(2, size, &[]);
        found
    });
}

fn a_write_after_free_is_reported_by_a_check_or_by_reuse(size: usize) {
    explore(2, move || {
        prepare("", size);
        write(freed_and_next(size), 1, 1);
        let [block, found] = beside_a_check(move || allocate(size));
        // Both may see it before either has marked the slot.
        assert!(matches!(faults()[..], [WriteAfterFree] | [WriteAfterFree, WriteAfterFree]));
        assert_sound(2, size, &[block]);
        found
    });
}

#[test]
fn neighbors_are_freed_at_once_while_each_checks_the_other() {
    explore(1, || {
        prepare("check_neighbors=on", NARROW);
        let mut blocks = [(); 8].map(|()| allocate(NARROW));
        blocks.sort_unstable();
        let pair = blocks.windows(2).find(|pair| pair[1] - pair[0] < 2 * NARROW).unwrap();
        let pair = [pair[0], pair[1]];
        race::<2, _>(move |thread| free(pair[thread], NARROW));
        assert_eq!(pair.map(live_size), [None; 2]);
        assert_sound(2, NARROW, &[]);
    });
}

/// When a mapping fails, empty regions are unmapped, and their records serve the next ones.
fn a_double_free_takes_no_block_of_a_later_region(size: usize) {
    // Stale loads alone give every mix of the two regions' numbers, and preemptions multiply those.
    explore_to(0, 2, move || {
        start("");
        as_thread(1, || allocate(1));
        let stale = allocate(size);
        free(stale, size);
        let [block, _] = race(move |thread| match thread {
            0 => (assert_eq!(allocate(TOO_LONG), 0), allocate(size)).1,
            _ => (free(stale, size), 0).1,
        });
        let faults = faults();
        assert!(matches!(faults[..], [DoubleFree | InvalidFree]), "{faults:?}");
        assert_sound(2, size, &[block]);
        faults[0].name()
    });
}
