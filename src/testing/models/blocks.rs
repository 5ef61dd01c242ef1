//! Two threads and one block: racing frees, and checks that pin a record while it changes.

use super::process::TOO_LONG;
use super::{
    LARGE, NARROW, WIDE, allocate, as_thread, assert_sound, explore, explore_long, explore_to,
    faults, free, live_size, race, reallocate, start, write,
};
use crate::FaultKind::{
    DoubleFree, InvalidFree, InvalidRealloc, Overflow, WriteAfterFree, WrongSize,
};
use crate::Heap;
use crate::block::Expected;
use crate::sys::{Claimed, Large, Untrusted, large, region};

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
    a_stale_claim_takes_no_block_of_a_later_region: NARROW, WIDE;
    a_double_free_is_reported_while_its_memory_serves_a_later_block: NARROW, WIDE, LARGE;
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
        if size == LARGE {
            race::bound_stale_loads(2);
        }
        let [_, moved] = race(move |thread| match thread {
            0 => (free(block, size), 0).1,
            _ => reallocate(block, size, 2 * size),
        });
        let faults = faults();
        // A large block leaves the index while it moves, and its size is read after its record.
        let has_moved = size == LARGE && matches!(faults[..], [InvalidFree | WrongSize]);
        assert!(has_moved || faults == [if moved == 0 { InvalidRealloc } else { DoubleFree }]);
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

/// Gives a preparation that returns a freed slot which is the next that this thread gets. All
/// executions start alike, so a rehearsal tells how many allocations come before that one.
fn freed_and_next(size: usize) -> impl Fn() -> usize {
    let free_one = move || {
        prepare("", size);
        let blocks = [(); 2].map(|()| allocate(size));
        blocks.into_iter().for_each(|block| free(block, size));
        blocks[0]
    };
    let rehearsal = move || {
        let slot = free_one();
        (0..100).position(|_| allocate(size) == slot).unwrap()
    };
    let earlier = explore_to(0, 1, rehearsal).pop_first().unwrap();
    move || {
        let slot = free_one();
        (0..earlier).for_each(|_| _ = allocate(size));
        slot
    }
}

/// The record ends as it began, while the program's bytes come and go.
fn a_check_finds_nothing_in_a_slot_that_is_reused(size: usize) {
    let prepare = freed_and_next(size);
    explore(1, move || {
        let slot = prepare();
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
    let prepare = freed_and_next(size);
    explore(2, move || {
        write(prepare(), 1, 1);
        let [block, found] = beside_a_check(move || allocate(size));
        // Both may see it before either has marked the slot.
        assert!(matches!(faults()[..], [WriteAfterFree] | [WriteAfterFree, WriteAfterFree]));
        assert_sound(2, size, &[block]);
        found
    });
}

/// The pages move, and the address that they left is held under a second record.
#[test]
fn one_of_two_reallocs_moves_a_large_block() {
    explore(2, || {
        prepare("", LARGE);
        let block = allocate(LARGE);
        race::bound_stale_loads(2);
        let moved = race::<2, _>(move |_| reallocate(block, LARGE, 2 * LARGE));
        assert!(matches!(faults()[..], [InvalidRealloc | WrongSize]) && moved.contains(&0));
        assert_eq!((live_size(block), live_size(moved[0] + moved[1])), (None, Some(2 * LARGE)));
        assert_sound(2, LARGE, &[]);
        moved[0] == 0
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

/// Frees a block, and runs `work` with it while thread 0 makes a later one. A mapping fails before
/// that, so empty regions and held blocks are unmapped, and their records serve the next ones.
fn beside_a_later_block<T: Send + 'static>(
    size: usize,
    work: impl Fn(usize, usize) -> T + Copy + Send + 'static,
) -> T {
    start("");
    as_thread(1, || allocate(1));
    let stale = allocate(size);
    free(stale, size);
    let [(block, _), (_, result)] = race(move |thread| match thread {
        0 => ((assert_eq!(allocate(TOO_LONG), 0), allocate(size)).1, None),
        _ => (0, Some(work(stale, size))),
    });
    assert_sound(2, size, &[block]);
    result.unwrap()
}

fn untrusted(address: usize) -> Untrusted {
    // SAFETY: the models use no block that they have given back.
    unsafe { Untrusted::new(address as *mut u8) }
}

fn a_stale_claim_takes_no_block_of_a_later_region(size: usize) {
    [false, true].into_iter().for_each(|is_cached| stale_claim(size, is_cached));
}

fn stale_claim(size: usize, is_cached: bool) {
    // Stale loads alone give every mix of the two regions' numbers, and preemptions multiply those.
    explore_to(0, 2, move || {
        beside_a_later_block(size, move |stale, _| {
            let Some(region) = region::near(stale) else { return false };
            let saw_live = region.lookup().place(stale).is_some_and(|place| place.room() > 0);
            let (mut pointer, any) = (untrusted(stale), Expected::default());
            let known = region.for_cached_path(region.shape.width()).filter(|_| is_cached);
            assert!(Claimed::new(&mut pointer, known.unwrap_or(region.lookup()), any).is_none());
            saw_live
        })
    });
}

#[test]
fn a_stale_claim_takes_no_large_block_that_has_its_entry() {
    explore_long(2, || {
        beside_a_later_block(LARGE, |stale, _| {
            let entry = large::find(stale);
            let claim = |entry| Large::new(&mut untrusted(stale), entry, 0, Expected::default());
            assert!(entry.and_then(claim).is_none());
            entry.is_some()
        })
    });
}

fn a_double_free_is_reported_while_its_memory_serves_a_later_block(size: usize) {
    explore_long(2, move || {
        race::bound_stale_loads(1);
        let faults = beside_a_later_block(size, |stale, size| (free(stale, size), faults()).1);
        assert!(matches!(faults[..], [DoubleFree | InvalidFree]), "{faults:?}");
        faults[0].name()
    });
}
