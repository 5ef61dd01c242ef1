//! The memory outside the heaps that may hold the program's pointers: all that it has written to,
//! except our own and the unused parts of stacks, which are full of pointers that it has dropped.

use core::ops::Range;

use super::Error;
use crate::inspect::os::maps::{self, Backing, Mapping, Pages};
use crate::inspect::os::threads::{self, Pause, Thread};
use crate::query;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::{MappedVec, process, registry};

/// In a forked child, the parent's other threads never got to free what their stacks point to.
pub(super) static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Shows `visit` readable ranges. This thread's stack counts from `stack` up.
pub(super) fn visit(
    stack: usize,
    pause: &Pause,
    pages: &Pages,
    mut visit: impl FnMut(Range<usize>),
) -> Result<(), Error> {
    let mappings = maps::mappings().ok_or(Error::NoMemoryMap)?;
    // Listed last, so that it has the mappings that this search made for itself.
    let mut metadata = MappedVec::<[usize; 2]>::new();
    registry::metadata_ranges()
        .try_for_each(|range| metadata.push(range))
        .ok_or(Error::OutOfMemory)?;
    metadata.sort_unstable();
    let is_metadata = |address| {
        let after = metadata.partition_point(|&[_, end]| end <= address);
        metadata.get(after).is_some_and(|&[start, _]| start <= address)
    };

    let me = Thread { stack_pointer: stack, descriptor: process::current_thread() };
    let mut previous = Mapping::default();
    for &mapping in mappings.iter() {
        let is_guarded = previous.end == mapping.start && !previous.readable;
        previous = mapping;
        // A private mapping may have been written to before it was made read-only.
        let may_be_written = mapping.writable || (!mapping.shared && pages.is_selective());
        let is_memory = match mapping.backing {
            Backing::Anonymous | Backing::FirstStack => true,
            Backing::File => !mapping.shared,
            Backing::Device => false,
        };
        if mapping.readable && may_be_written && is_memory {
            let start = used_from(&mapping, is_guarded, me, pause).max(mapping.start);
            let is_ours = |page| is_metadata(page) || query::is_ours(page as *const u8);
            pages.visit(start..mapping.end, mapping.shared, is_ours, &mut visit);
        }
    }
    Ok(())
}

/// Where the part of a mapping begins that is in use, which for a stack is not at its start.
fn used_from(mapping: &Mapping, is_guarded: bool, me: Thread, pause: &Pause) -> usize {
    let range = mapping.start..mapping.end;
    let all = pause.threads().chain([me]);
    let deepest =
        all.clone().map(|thread| thread.stack_pointer).filter(|sp| range.contains(sp)).min();
    let descriptor = match mapping.backing {
        Backing::FirstStack => return deepest.unwrap_or(mapping.start),
        Backing::Anonymous if is_guarded && !query::is_ours(mapping.start as *const u8) => {
            threads::descriptor_atop(range.clone())
        }
        _ => None,
    };
    let has_ended = || {
        let is_running = all.clone().any(|thread| range.contains(&thread.descriptor));
        pause.complete && !is_running && !IS_FORKED.load(Relaxed)
    };
    match (descriptor, deepest) {
        (Some(_), Some(stack_pointer)) => stack_pointer,
        // libc keeps the stack for another thread, and the descriptor points to blocks of libc's.
        (Some(descriptor), None) if has_ended() => descriptor,
        _ => mapping.start,
    }
}
