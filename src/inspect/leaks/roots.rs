//! The memory outside the heaps that may hold the program's pointers: all that it has written to,
//! except our own and the unused parts of stacks, which are full of pointers that it has dropped.

use core::ops::Range;

use super::error::Error;
use super::hints;
use crate::inspect::view;
use crate::os::maps::{self, Backing, Pages};
use crate::os::tasks;
use crate::os::threads::{self, Pause, StillThread};
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::{MappedVec, metadata};

/// In a forked child, the parent's other threads never got to free what their stacks point to.
pub(super) static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Shows `visit` readable ranges.
pub(super) fn visit(
    me: StillThread,
    pause: &Pause,
    pages: &Pages,
    mut visit: impl FnMut(Range<usize>),
) -> Result<(), Error> {
    let mappings = maps::mappings().ok_or(Error::NoMemoryMap)?;
    // Listed last, so that it has the mappings that this search made for itself.
    let mut metadata = MappedVec::<[usize; 2]>::new();
    metadata::metadata_ranges()
        .try_for_each(|range| metadata.push(range))
        .ok_or(Error::OutOfMemory)?;
    metadata.sort_unstable();
    let is_metadata = |address| {
        let after = metadata.partition_point(|&[_, end]| end <= address);
        metadata.get(after).is_some_and(|&[start, _]| start <= address)
    };
    let is_ours = |page| is_metadata(page) || view::is_ours(page);

    let threads = pause.threads().chain([me]);
    let all_are_known = pause.complete && !IS_FORKED.load(Relaxed);
    for thread in threads.clone() {
        thread.for_each_saved(|range| pages.visit(range, false, |_| false, &mut visit));
    }
    for root in hints::roots() {
        for mapping in
            mappings.iter().filter(|it| it.readable && it.start < root.end && root.start < it.end)
        {
            let part = mapping.start.max(root.start)..mapping.end.min(root.end);
            pages.visit(part, mapping.shared, |_| false, &mut visit);
        }
    }
    let mut end_of_guard = 0;
    for &mapping in mappings.iter() {
        if !mapping.readable {
            end_of_guard = mapping.end;
        }
        // A mapping may have been written to before it was made read-only.
        if !mapping.readable || !(mapping.writable || pages.is_selective()) {
            continue;
        }
        let mut visit_from = |start: Option<usize>, part: Range<usize>| {
            let start = start.unwrap_or(0).clamp(part.start, part.end);
            pages.visit(start..part.end, mapping.shared, is_ours, &mut visit);
        };
        let whole = mapping.start..mapping.end;
        match mapping.backing {
            Backing::FirstStack => {
                let ended = || all_are_known.then(tasks::end_of_first_threads_frames)?;
                visit_from(deepest(&whole, threads.clone()).or_else(ended), whole);
            }
            // Since glibc 2.42 a stack's guard is inside its mapping, so stacks can share one.
            Backing::Anonymous if !mapping.shared => {
                pages.split_at_guards(whole, is_ours, |part, follows_guard| {
                    if follows_guard {
                        end_of_guard = part.start;
                    }
                    let is_guarded = end_of_guard == part.start && !is_ours(part.start);
                    let start = || used_part_of_stack(&part, threads.clone(), all_are_known);
                    visit_from(is_guarded.then(start).flatten(), part);
                });
            }
            Backing::Anonymous => visit_from(None, whole),
            Backing::File if !mapping.shared => visit_from(None, whole),
            Backing::File | Backing::Device => {}
        }
    }
    Ok(())
}

fn deepest(stack: &Range<usize>, threads: impl Iterator<Item = StillThread>) -> Option<usize> {
    threads.map(|thread| thread.stack_pointer).filter(|pointer| stack.contains(pointer)).min()
}

/// If `range` is a stack that libc made for a thread: where the part begins that is in use.
fn used_part_of_stack(
    range: &Range<usize>,
    mut threads: impl Iterator<Item = StillThread> + Clone,
    all_are_known: bool,
) -> Option<usize> {
    let descriptor = threads::descriptor_atop(range.clone())?;
    deepest(range, threads.clone()).or_else(|| {
        let has_ended = all_are_known && !threads.any(|thread| range.contains(&thread.descriptor));
        // libc keeps the stack for another thread, and the descriptor points to blocks of libc's.
        has_ended.then_some(descriptor)
    })
}
