//! Scripts for the states that take too many calls for a random one to reach.

use std::vec::Vec;
use std::{format, vec};

use super::isolate::in_child;
use super::machine::{GuardRegions, Machine};
use super::model;
use super::script::{Misuse, Part, Script, Size, Step};
use super::system::Mark;
use crate::call::Function;
use crate::testing::support::alone;

const CROWDED: Machine = Machine { is_crowded: true, ..Machine::USUAL };

/// Plays the steps with guard regions and without.
fn play(options: &str, steps: &[Step]) {
    play_on(Machine::USUAL, options, steps);
}

fn play_on(machine: Machine, options: &str, steps: &[Step]) {
    for guard_regions in [GuardRegions::Work, GuardRegions::Refused] {
        let machine = Machine { guard_regions, ..machine };
        let script = Script { machine, options: options.into(), steps: steps.into() };
        in_child(|| model::run(&script, None))
            .unwrap_or_else(|complaint| panic!("{script}{complaint}"));
    }
}

fn allocate(size: usize, count: usize) -> Step {
    Step::Allocate { heap: None, function: Function::Malloc, size, align: 16, count }
}

fn free(count: usize, gap: usize) -> Step {
    Step::Free { block: 0, count, gap, is_rust: false }
}

fn resize(size: usize) -> Step {
    Step::Reallocate { block: 0, size: Size::Exactly(size), align: 16, is_rust: false }
}

/// Without guard regions, these need more guards than are granted before they thin out.
#[test]
fn a_crowd_of_large_blocks() {
    let mut steps = vec![allocate(100, 4400), free(200, 9), Step::Audit, allocate(100, 50)];
    steps.extend([Step::Fail { spared: 3, count: 20 }, allocate(100, 50), resize(9000)]);
    alone(|| play("large_threshold=1", &steps));
}

/// Freed pages are stocked, and the blocks made of them grow and shrink.
#[test]
fn churn_of_large_blocks() {
    let round = |n: usize| {
        let size = 5000 + 4099 * (n % 5);
        [
            allocate(size, 3),
            resize(size / 3),
            resize(size),
            resize(size / 2),
            free(3, 0),
            Step::Audit,
        ]
    };
    let steps: Vec<_> = (0..20).flat_map(round).collect();
    alone(|| {
        [Machine::USUAL, CROWDED].iter().for_each(|&on| play_on(on, "large_threshold=1K", &steps))
    });
}

/// Sizes earn their tight classes, slabs thin out and empty, and regions are unmapped.
#[test]
fn growth_and_collapse() {
    let mut steps = Vec::new();
    for (size, count) in [(200, 3000), (1500, 2000), (9000, 340), (1500, 500)] {
        steps.extend([allocate(size, count), free(count / 2, 1), Step::Audit]);
        steps.extend([Step::Thread { steps: 1 }, free(count / 2 - 9, 0), Step::Audit]);
        steps.extend([allocate(1 << 40, 1), Step::Audit]);
    }
    alone(|| {
        ["quarantine=0", "quarantine=200K,overprovision=3"].iter().for_each(|o| play(o, &steps))
    });
}

/// Random scripts are too short to make sizes common, and so seldom fill the lists of the cached path.
#[test]
fn alignments_and_misuse_among_common_sizes() {
    let mut steps = Vec::new();
    for size in [24, 40, 1000] {
        steps.extend([allocate(size, 700), free(20, 3)]);
    }
    for (size, align) in [24, 40, 1000].into_iter().flat_map(|n| [8, 32, 64, 256].map(|a| (n, a))) {
        let (function, size_after) = (Function::RustAlloc, Size::ChangedBy(2));
        steps.extend([
            Step::Allocate { heap: None, function, size, align, count: 9 },
            allocate(size, 9),
            Step::Reallocate { block: 0, size: size_after, align, is_rust: false },
            Step::Misuse(Misuse::Spill { block: 1, is_after: true, bits: 1 }),
            Step::Reallocate { block: 1, size: size_after, align: 8, is_rust: true },
            Step::Misuse(Misuse::WrongFamily { block: 2 }),
            free(9, 1),
        ]);
    }
    let presets = ["default", "fast", "strict"];
    alone(|| presets.iter().for_each(|preset| play(&format!("preset={preset}"), &steps)));
}

/// The slot is in the thread's cache, or for a named heap in the delay.
#[test]
fn a_write_to_a_waiting_slot_is_reported_at_exit() {
    let write = Misuse::WriteAfterFree { block: 0, part: Part::First, checks_at_once: false };
    let mut steps = vec![Step::Create { heap: 1, options: "preset=default".into() }];
    for heap in [0, 1] {
        steps.extend([allocate_in(heap, 100), Step::Misuse(write), Step::CheckAsAtExit { heap }]);
    }
    alone(|| play("", &steps));
}

#[test]
fn the_highest_entropies() {
    let steps = [1, 256, 257, 5000, 70_000].map(|size| allocate(size, 20));
    alone(|| {
        [12, 15].iter().for_each(|bits| play(&format!("entropy={bits},guard_interval=32"), &steps))
    });
}

/// Only without the wipe does a zeroed block meet old contents, in a slot or in stocked pages.
#[test]
fn zeroed_blocks_in_dirty_memory() {
    let mut steps = Vec::new();
    for (size, count) in [(24, 700), (1000, 60), (20_000, 20), (140_000, 3)] {
        let function = Function::Calloc;
        let zeroed = Step::Allocate { heap: None, function, size, align: 16, count };
        (0..3).for_each(|_| steps.extend([zeroed.clone(), free(count, 0)]));
    }
    let options = ["preset=light", "wipe=off", "wipe=off,check_neighbors=on"];
    alone(|| options.iter().for_each(|o| play(&format!("{o},entropy=2"), &steps)));
}

/// Each of these pools has a mapping of its own, so the list of metadata mappings has to grow.
#[test]
fn many_metadata_mappings() {
    let steps: Vec<_> = (1..=45).map(|n| allocate(16 * n, 1)).collect();
    alone(|| play("entropy=11,full_pools=on,guard_interval=32,release=off", &steps));
}

fn allocate_in(heap: usize, size: usize) -> Step {
    Step::Allocate { heap: Some(heap), function: Function::Malloc, size, align: 16, count: 2 }
}

/// The stock passes pages from one heap to another.
#[test]
fn a_heap_that_does_not_wipe_shows_nothing_to_another() {
    let mut steps = vec![Step::Create { heap: 1, options: "wipe=off".into() }];
    for size in [140_000, 140_000, 140_000, 200_000, 150_000, 1 << 20, 1 << 20, 1 << 20] {
        steps.extend([allocate_in(1, size), resize(size - 5000), free(2, 0), Step::Audit]);
        steps.extend([allocate_in(0, size), resize(size + 9000), free(2, 0)]);
    }
    alone(|| play("preset=strict", &steps));
}

/// Blocks are marked and then freed, shrunk or grown, often enough that their pages are stocked.
#[test]
fn marked_pages_under_each_preset() {
    let mut steps = Vec::new();
    for (mark, part) in Mark::ALL.into_iter().flat_map(|m| [(m, Part::Last), (m, Part::All)]) {
        let mark = Step::Mark { block: 0, mark, part };
        for then in [Step::Audit, resize(135_000), resize(400_000)] {
            steps.extend([allocate(160 << 10, 1), mark.clone(), then, free(1, 0)]);
        }
    }
    let presets = ["default", "fast", "light", "strict", "debug"];
    alone(|| {
        presets.iter().for_each(|preset| play(&format!("preset={preset}"), &steps));
        play_on(CROWDED, "", &steps);
    });
}

#[test]
fn churn_in_locked_memory() {
    let churn = [allocate(140_000, 2), allocate(900, 90), free(90, 0), resize(200_000), free(2, 0)];
    let mut steps = Vec::new();
    for future in [None, Some(false), Some(true), None] {
        steps.extend([allocate(140_000, 2), allocate(3000, 30), Step::LockAll { future }]);
        steps.extend([free(32, 0), Step::Trim { heap: 0 }]);
        (0..3).for_each(|_| steps.extend(churn.clone()));
        steps.push(Step::Audit);
    }
    alone(|| ["", "quarantine=1"].iter().for_each(|options| play(options, &steps)));
}

/// The page after a block that shrinks becomes its guard.
#[test]
fn a_child_has_the_guard_of_a_block_that_shrank() {
    let mark = Step::Mark { block: 0, mark: Mark::DontFork, part: Part::All };
    alone(|| play("", &[allocate(300_000, 1), mark, resize(140_000), Step::Fork]));
}

/// The page is about to be discarded, closed, or unmapped with its region.
#[test]
fn a_write_after_free_outlasts_the_release_of_its_page() {
    let write = Misuse::WriteAfterFree { block: 0, part: Part::First, checks_at_once: false };
    let mut steps = Vec::new();
    for (size, count) in [(100, 300), (20_000, 150)] {
        steps.extend([allocate(size, count), allocate(size, count), Step::Misuse(write)]);
        steps.extend([free(2 * count - 1, 0), Step::Trim { heap: 0 }]);
        steps.extend([allocate(size, 1), Step::Misuse(write), allocate(1 << 40, 1)]);
    }
    alone(|| ["", "quarantine=1"].iter().for_each(|options| play(options, &steps)));
}

/// A failed request sweeps every heap, and reports only in its own.
#[test]
fn a_write_that_a_sweep_saw_is_reported_at_exit() {
    let write = Misuse::WriteAfterFree { block: 0, part: Part::First, checks_at_once: false };
    let mut steps =
        vec![Step::Create { heap: 1, options: "preset=default".into() }, allocate_in(1, 100)];
    steps.extend([free(1, 0), Step::Misuse(write), allocate(1 << 40, 1)]);
    steps.push(Step::CheckAsAtExit { heap: 1 });
    alone(|| play("", &steps));
}

/// A cell is freed by mapping fresh pages over it, or a closed one by closing it again.
#[test]
fn a_free_whose_calls_fail_leaves_no_hole() {
    for (size, spared, count) in
        (0..16).map(|case| ([100, 200_000][case % 2], case / 2 % 4, 1 + case / 8 * 2))
    {
        let steps =
            [allocate(size, 8), Step::Fail { spared, count }, free(8, 0), allocate(size, 8)];
        alone(|| play("isolate=1,entropy=1", &steps));
    }
}

/// A call that closes many pages fails after some of them, and later they are all needed again.
#[test]
fn guards_that_are_half_made() {
    let mut steps = Vec::new();
    // Failures take turns in how much of their work they do.
    for spared in (0..6).flat_map(|spared| [spared; 3]) {
        let fail = Step::Fail { spared, count: 1 };
        steps.extend([allocate(300_000, 1), fail.clone(), resize(400_000), resize(590_000)]);
        steps.extend([resize(800_000), Step::Audit]);
        steps.extend([allocate(3000, 60), fail, free(61, 0), Step::Trim { heap: 0 }, Step::Audit]);
    }
    alone(|| play("quarantine=1,entropy=2", &steps));
}

/// The first thread sits the quiet spell out, with the last of a scattered run of frees in its cache.
#[test]
fn an_idle_thread_and_scattered_frees_keep_no_page() {
    let mut steps = Vec::new();
    for (size, count) in [(200, 3000), (1500, 1000), (9000, 200), (140_000, 4), (140_000, 4)] {
        steps.extend([allocate(size, count), free(count - 2, 37)]);
    }
    steps.extend([Step::Thread { steps: 1 }, Step::Quiet { size: 0 }, allocate(200, 300)]);
    alone(|| {
        ["", "preset=fast", "quarantine=200K,overprovision=3"].iter().for_each(|o| play(o, &steps))
    });
}

/// A child frees, shrinks and grows blocks in cells that it can't use again.
#[test]
fn cells_across_a_fork() {
    let mut steps =
        vec![allocate(140_000, 20), free(5, 1), Step::Fork, resize(135_000), free(1, 0)];
    steps.extend([
        resize(143_000),
        free(1, 0),
        Step::Audit,
        allocate(140_000, 9),
        allocate(1 << 40, 1),
    ]);
    alone(|| play_on(CROWDED, "", &steps));
}
