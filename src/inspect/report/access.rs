//! Reports of the accesses that raise `SIGSEGV`.

use core::fmt::Write;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::limit::{self, COUNT, LIMIT};
use super::words::{Origin, Report, UNWOUND_DEPTH};
use super::{last_message, null, repeats, segv};
use crate::fault::{Fault, FaultKind};
use crate::inspect::{stack, view};
use crate::log::Message;
use crate::os::context::Context;
use crate::os::identity::{self, Time};
use crate::sys::page_size;

/// A hash of the last access that was explained.
static LAST: AtomicUsize = AtomicUsize::new(0);
/// The number of the last page that was opened for an access.
static OPENED_PAGE: AtomicUsize = AtomicUsize::new(0);
static REPORTED_BLOCK: AtomicUsize = AtomicUsize::new(0);

/// A read or write that led to a segmentation fault.
#[derive(Clone, Copy)]
struct BadAccess {
    context: Context,
    /// The access itself worked, and read a null pointer.
    gave_null: bool,
}

/// Has each segmentation fault at an address of a heap's explained, before the signal is passed on.
pub(crate) fn install_segv_handler(is_asked_for: bool) {
    segv::watch_segv(watch, is_asked_for);
}

/// Notes the block of a fault in a call that is made all the same, which may then run into the block's guard.
pub(crate) fn note_reported(fault: &Fault) {
    REPORTED_BLOCK.store(block_of(fault), Relaxed);
}

fn block_of(fault: &Fault) -> usize {
    fault.address.wrapping_sub(fault.offset.unwrap_or(0) as usize)
}

/// Explains a segmentation fault, unless it follows from one that was. Returns whether the program can go on.
fn watch(address: usize, context: Context) -> bool {
    let origin = null::origin(address, context);
    let Some((fault, name, depth)) = view::bad_access(origin.unwrap_or(address)) else {
        return false;
    };
    let (access, page) =
        (BadAccess { context, gave_null: origin.is_some() }, address / page_size());
    let is_inside = fault.offset.zip(fault.size).is_some_and(|(at, size)| (at as usize) < size);
    let is_misuse = match fault.kind {
        FaultKind::UseAfterFree => is_inside || !access.gave_null,
        // A live block may hold a null pointer, and the program may protect one itself.
        _ => !is_inside && !access.gave_null,
    };
    // One access comes here twice if the program's handler chains to us, or steps aside and returns, or if
    // opening its page didn't help.
    let thread = (identity::thread_id() as usize).rotate_right(22);
    let key = fault.address ^ context.registers().pc.rotate_left(32) ^ thread;
    if !is_misuse || LAST.swap(key, Relaxed) == key {
        return false;
    }
    let resumes = !access.gave_null && view::resume_access(address);
    let runs_on = !resumes && OPENED_PAGE.load(Relaxed).abs_diff(page) == 1;
    if !runs_on && REPORTED_BLOCK.swap(0, Relaxed) != block_of(&fault) {
        explain(&fault, access, name.as_str(), depth);
    }
    if resumes {
        OPENED_PAGE.store(page, Relaxed);
    }
    resumes
}

/// Reports an access, from the handler of `SIGSEGV`.
#[cold]
#[inline(never)]
fn explain(fault: &Fault, access: BadAccess, heap_name: &str, stack_depth: u8) {
    COUNT.fetch_add(1, Relaxed);
    stack::on_spare_stack(&mut || {
        let mut frames = [0; stack::MAX_DEPTH];
        let depth = usize::from(stack_depth).clamp(UNWOUND_DEPTH, stack::MAX_DEPTH);
        let len = stack::capture_interrupted(access.context.registers(), &mut frames[..depth]);
        let origin = if access.gave_null { Origin::NullPointer } else { Origin::Access };
        let frames = frames.get(..len).unwrap_or_default();
        if repeats::is_one_too_many(fault, frames) {
            return;
        }
        // The program's own handler may recover, again and again.
        let limit::Verdict::Write { withheld } = LIMIT.admit(identity::coarse_seconds()) else {
            return;
        };
        let report = Report { fault, heap_name, origin, frames, withheld, time: Time::now() };
        let _ = write!(Message::new(), "{report}");
        last_message::leave_message(&report);
    });
}
