//! Fault reports: the one exit for every misuse that the heap detects.

mod access;
#[expect(unsafe_code, reason = "keeps a function pointer in an atomic")]
mod callback;
mod frames;
mod limit;
mod null;
#[cfg(test)]
mod tests;
mod words;

use core::fmt::Write;

pub(crate) use access::install_segv_handler;
pub use callback::{FaultReport, set_fault_callback};
pub(crate) use frames::{Footer, write_frames};
use words::{Origin, Report};

use crate::call::Call;
use crate::fault::{Detail, Fault, FaultKind};
use crate::inspect::os::identity::{self, Time};
use crate::inspect::os::{abort, signal};
use crate::inspect::stack;
use crate::inspect::text::{self, Message};
use crate::options::OnFault;
use crate::sync::{AtomicU64, Relaxed};
use crate::sys::keeping_errno;

/// The frames shown when the first ones are likely to be wrappers, as in Rust.
const UNWOUND_DEPTH: usize = 12;

static COUNT: AtomicU64 = AtomicU64::new(0);
static LIMIT: limit::Limit = limit::Limit::new();

/// The faults detected in this process so far, in every heap, whether or not a report was written.
pub fn fault_count() -> u64 {
    COUNT.load(Relaxed)
}

/// Counts, reports, calls back and, unless `on_fault` says otherwise, aborts. The caller holds no
/// lock. `heap_name` is empty if no heap is involved.
#[cold]
#[inline(never)]
pub(crate) fn raise(
    fault: &Fault,
    call: Call,
    heap_name: &str,
    on_fault: OnFault,
    stack_depth: u8,
) {
    COUNT.fetch_add(1, Relaxed);
    keeping_errno(|| {
        let mut frames = [0; stack::MAX_DEPTH];
        let least = if stack::is_return_address(call.caller) { 1 } else { UNWOUND_DEPTH };
        let frames = capture(call.caller, usize::from(stack_depth).max(least), &mut frames);
        let verdict = match on_fault {
            OnFault::Abort => limit::Verdict::Write { withheld: 0 },
            OnFault::Report => LIMIT.admit(identity::coarse_seconds()),
        };
        let (origin, time) = (Origin::Call(call.function), Time::now());
        let _ = match verdict {
            limit::Verdict::Write { withheld } => {
                let report = Report { fault, heap_name, origin, frames, withheld, time };
                let mut message = Message::new();
                let _ = match message.hides_addresses() {
                    true => write!(message, "{report:#}"),
                    false => write!(message, "{report}"),
                };
                drop(message);
                if on_fault == OnFault::Abort {
                    abort::leave_message(&report);
                }
                Ok(())
            }
            limit::Verdict::FirstWithheld => writeln!(
                Message::new(),
                "slimguard: too many faults; for up to {} seconds they are only counted (pid {})",
                limit::WINDOW_SECONDS,
                identity::process_id(),
            ),
            limit::Verdict::Withheld => Ok(()),
        };
        let (address, offset) = words::place(fault);
        callback::notify(&FaultReport {
            kind: fault.kind,
            address,
            size: fault.size,
            offset,
            heap: heap_name,
            caller: frames.first().copied(),
        });
    });
    if on_fault == OnFault::Abort {
        abort::abort();
    }
}

fn capture(caller: usize, depth: usize, frames: &mut [usize; stack::MAX_DEPTH]) -> &[usize] {
    let len = stack::capture(caller, &mut frames[..depth.min(stack::MAX_DEPTH)]);
    frames.get(..len).unwrap_or_default()
}

/// Gives the child its own pid, log and count.
pub(crate) fn after_fork_in_child() {
    identity::after_fork_in_child();
    text::after_fork_in_child();
    callback::after_fork_in_child();
    COUNT.store(0, Relaxed);
    LIMIT.reset();
}

/// Leaves no handler or descriptor behind when this code is unloaded.
pub(crate) fn before_unload() {
    signal::remove_handlers();
    text::close_log();
}
