//! Every sequence of calls up to a length, valid or not, on a tiny heap, with the system failing
//! at any mapping call. `SLIMGUARD_SPEC_DEPTH` sets the length.
//!
//! The search forks at each step, so a prefix runs once and nothing has to be undone.

use core::sync::atomic::Ordering::Relaxed;
use std::vec::Vec;

use super::audit::audit;
use super::isolate::{self, setting};
use super::machine::{GuardRegions, Machine};
use super::model::Model;
use super::script::{Misuse, Part, Pointer, Size, Step};
use super::system::{Mark, boot, system};
use crate::call::Function;
use crate::testing::support::alone;

/// Pools of two slots and slabs of one page, so that a few calls reach every state of a slab.
const TINY: &str = "entropy=1,full_pools=on,guard_interval=1,large_threshold=4K,verify=all";

/// The exit code of a branch in which the system was not asked to do what was to fail.
const UNREACHED: i32 = 2;

fn alphabet(heap: usize) -> Vec<Step> {
    let allocate = |function, size| Step::Allocate {
        heap: (heap != 0).then_some(heap),
        function,
        size,
        align: 16,
        count: 1,
    };
    let free = |block| Step::Free { block, count: 1, gap: 0, is_rust: false };
    let resize =
        |size| Step::Reallocate { block: 0, size: Size::Exactly(size), align: 16, is_rust: false };
    let bad_free = |pointer| Step::Misuse(Misuse::BadPointer { pointer, reallocates: false });
    let mut steps = std::vec![
        allocate(Function::Malloc, 250),
        allocate(Function::Calloc, 3000),
        allocate(Function::Malloc, 9000),
        free(0),
        free(1),
        resize(240),
        resize(14_000),
        Step::Trim { heap },
        bad_free(Pointer::Freed(0)),
        bad_free(Pointer::Near { block: 0, offset: 16 }),
        Step::Misuse(Misuse::Spill { block: 0, is_after: true, bits: 1 }),
        Step::Misuse(Misuse::WriteAfterFree { block: 0, part: Part::First, checks_at_once: false }),
        Step::Mark { block: 0, mark: Mark::Locked, part: Part::Last },
    ];
    steps.extend((heap != 0).then_some(Step::Reset { heap }));
    steps
}

/// How the system fails during one step: not at all, at one call, or from that call on.
type Failure = Option<(usize, usize)>;

/// Tries every next step. A sequence has at most one step in which the system fails.
fn explore(model: &mut Model, steps: &[Step], depth: usize, may_fail: bool) {
    // The time allowed is for a step, and not for all that follow it.
    // SAFETY: it has no preconditions.
    unsafe { libc::alarm(0) };
    for step in steps {
        if !model.has_effect(step) {
            continue;
        }
        branch(model, steps, depth, may_fail, step, None);
        if may_fail {
            let mut reaches = |spared| {
                [1, usize::MAX]
                    .into_iter()
                    .all(|count| branch(model, steps, depth, false, step, Some((spared, count))))
            };
            (0..).take_while(|&spared| reaches(spared)).for_each(drop);
        }
    }
}

/// Takes a step in a child, and explores from there. Returns whether the failure came about.
fn branch(
    model: &mut Model,
    steps: &[Step],
    depth: usize,
    may_fail: bool,
    step: &Step,
    failure: Failure,
) -> bool {
    let child = isolate::fork(false);
    if child != 0 {
        let code = isolate::wait_for(child);
        if code != 0 && code != UNREACHED {
            isolate::complain(&std::format!("after {step:?}, failing {failure:?}"));
            isolate::exit(code);
        }
        return code == 0;
    }
    failure.inspect(|&(spared, count)| system().fail(spared, count));
    model.step(step);
    system().fail(0, 0);
    if failure.is_some() && system().failures == 0 {
        isolate::exit(UNREACHED);
    }
    isolate::shared().step.fetch_add(1, Relaxed);
    if depth > 1 {
        audit(model);
        explore(model, steps, depth - 1, may_fail);
    } else {
        model.finish();
    }
    isolate::exit(0)
}

impl Model {
    /// Leaves out steps that would do nothing, or the same as another.
    fn has_effect(&self, step: &Step) -> bool {
        match *step {
            Step::Allocate { .. } | Step::Trim { .. } | Step::Reset { .. } => true,
            Step::Free { block, .. } => block < self.blocks.len(),
            Step::Misuse(Misuse::BadPointer { pointer: Pointer::Freed(_), .. }) => {
                !self.freed.is_empty()
            }
            Step::Mark { block, .. } => self.markable(block).is_some(),
            _ => !self.blocks.is_empty(),
        }
    }
}

fn every_sequence(heap: usize, guard_regions: GuardRegions, more_options: &str) {
    let machine = Machine { guard_regions, tells_if_alone: heap == 0, ..Machine::USUAL };
    let (options, depth) =
        (std::format!("{TINY},{more_options}"), setting("SLIMGUARD_SPEC_DEPTH", 2));
    // Without failures there are far fewer sequences, so they can be one call longer.
    for (depth, may_fail) in [(depth, true), (depth + 1, false)] {
        let outcome = isolate::in_child(|| {
            boot(machine);
            let mut model = Model::start(&options);
            if heap != 0 {
                model.step(&Step::Create { heap, options: options.clone() });
            }
            explore(&mut model, &alphabet(heap), depth, may_fail);
        });
        outcome.unwrap_or_else(|complaint| panic!("{complaint}"));
        let count = isolate::shared().step.load(Relaxed);
        std::eprintln!(
            "heap {heap}: {count} sequences of up to {depth} calls, failures: {may_fail}"
        );
        assert!(count > 3usize.pow(depth as u32));
    }
}

#[test]
fn the_default_heap_with_guard_regions() {
    alone(|| every_sequence(0, GuardRegions::Work, ""));
}

#[test]
fn a_named_heap_with_quarantine_and_mprotect() {
    alone(|| every_sequence(1, GuardRegions::Refused, "quarantine=1,check_neighbors=on"));
}
