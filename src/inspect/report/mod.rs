//! Fault reports. `Process::raise` in the heap calls [`write`] for each fault, which takes its text from `words`.

mod access;
#[expect(unsafe_code, reason = "keeps a function pointer in an atomic")]
mod callback;
mod frames;
#[expect(unsafe_code, reason = "replaces a variable of glibc's")]
mod last_message;
mod limit;
mod null;
mod repeats;
#[expect(unsafe_code, reason = "handles a signal")]
pub(crate) mod segv;
#[cfg(test)]
mod tests;
mod words;

use core::fmt::Write;

pub(crate) use access::{install_segv_handler, note_reported};
pub use callback::{FaultReport, set_fault_callback};
pub(crate) use frames::{Footer, write_frames};
use limit::{COUNT, LIMIT};
use words::{Origin, Report, UNWOUND_DEPTH};

use crate::call::Call;
use crate::fault::Fault;
use crate::inspect::stack;
use crate::log::Message;
use crate::options::OnFault;
use crate::os::identity::{self, Time};
use crate::os::signal;
use crate::sync::Relaxed;
use crate::sys::keeping_errno;

/// The faults detected in this process so far, in every heap, whether or not a report was written.
pub fn fault_count() -> u64 {
    COUNT.load(Relaxed)
}

/// Counts a fault, writes its report and calls the program's callback. The caller holds no
/// lock. `heap_name` is empty if no heap is involved.
#[cold]
#[inline(never)]
pub(crate) fn write(
    fault: &Fault,
    call: Call,
    heap_name: &str,
    on_fault: OnFault,
    stack_depth: u8,
) {
    COUNT.fetch_add(1, Relaxed);
    keeping_errno(|| {
        let mut frames = [0; stack::MAX_DEPTH];
        let least = if call.return_address().is_some() { 1 } else { UNWOUND_DEPTH };
        let frames = capture(call.caller, usize::from(stack_depth).max(least), &mut frames);
        let verdict = match on_fault {
            OnFault::Abort => limit::Verdict::Write { withheld: 0 },
            OnFault::Report if repeats::is_one_too_many(fault, frames) => limit::Verdict::Withheld,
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
                    last_message::leave_message(&report);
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
}

fn capture(caller: usize, depth: usize, frames: &mut [usize; stack::MAX_DEPTH]) -> &[usize] {
    let len = stack::capture(caller, &mut frames[..depth.min(stack::MAX_DEPTH)]);
    frames.get(..len).unwrap_or_default()
}

/// Gives the child its own count.
pub(crate) fn after_fork_in_child() {
    callback::after_fork_in_child();
    COUNT.store(0, Relaxed);
    LIMIT.reset();
}

/// Leaves no handler behind when this code is unloaded.
pub(crate) fn before_unload() {
    segv::remove();
    signal::remove_handlers();
}
