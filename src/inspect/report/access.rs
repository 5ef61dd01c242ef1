//! Reports of the accesses that raise `SIGSEGV`.

use core::fmt::Write;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::limit::{self, COUNT, LIMIT};
use super::words::{Origin, Report, UNWOUND_DEPTH};
use super::{last_message, null, segv};
use crate::fault::{Fault, FaultKind};
use crate::inspect::{stack, view};
use crate::log::Message;
use crate::os::context::Context;
use crate::os::identity::{self, Time};

/// A hash of the last access that was explained.
static LAST: AtomicUsize = AtomicUsize::new(0);

/// A read or write that led to a segmentation fault.
#[derive(Clone, Copy)]
struct BadAccess {
    context: Context,
    /// The access itself worked, and read a null pointer.
    gave_null: bool,
}

/// Has each segmentation fault at an address of a heap's explained, before the signal is passed on.
pub(crate) fn install_segv_handler(is_asked_for: bool) {
    let watcher = |address, context| {
        let origin = null::origin(address, context);
        if let Some((fault, name, depth)) = view::bad_access(origin.unwrap_or(address)) {
            explain(
                &fault,
                BadAccess { context, gave_null: origin.is_some() },
                name.as_str(),
                depth,
            );
        }
    };
    segv::watch_segv(watcher, is_asked_for);
}

/// Reports an access, from the handler of `SIGSEGV`.
#[cold]
#[inline(never)]
fn explain(fault: &Fault, access: BadAccess, heap_name: &str, stack_depth: u8) {
    let is_inside = fault.offset.zip(fault.size).is_some_and(|(at, size)| (at as usize) < size);
    let is_misuse = match fault.kind {
        FaultKind::UseAfterFree => is_inside || !access.gave_null,
        // A live block may hold a null pointer, and the program may protect one itself.
        _ => !is_inside && !access.gave_null,
    };
    let registers = access.context.registers();
    // One access comes here twice if the program's handler chains to us, or steps aside and returns.
    let thread = (identity::thread_id() as usize).rotate_right(22);
    let key = fault.address ^ registers.pc.rotate_left(32) ^ thread;
    if !is_misuse || LAST.swap(key, Relaxed) == key {
        return;
    }
    COUNT.fetch_add(1, Relaxed);
    // The program's own handler may recover, again and again.
    let limit::Verdict::Write { withheld } = LIMIT.admit(identity::coarse_seconds()) else {
        return;
    };
    stack::on_spare_stack(&mut || {
        let mut frames = [0; stack::MAX_DEPTH];
        let depth = usize::from(stack_depth).clamp(UNWOUND_DEPTH, stack::MAX_DEPTH);
        let len = stack::capture_interrupted(registers, &mut frames[..depth]);
        let origin = if access.gave_null { Origin::NullPointer } else { Origin::Access };
        let frames = frames.get(..len).unwrap_or_default();
        let report = Report { fault, heap_name, origin, frames, withheld, time: Time::now() };
        let _ = write!(Message::new(), "{report}");
        last_message::leave_message(&report);
    });
}
