//! The program's own fault callback.

use crate::fault::FaultKind;
use crate::sync::{Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::process;

type Callback = fn(&FaultReport<'_>);

static CALLBACK: AtomicUsize = AtomicUsize::new(0);
/// The threads that are inside the callback, so that a fault in there doesn't recurse.
static INSIDE: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; 32];

/// What a fault callback is told.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FaultReport<'a> {
    /// What went wrong.
    pub kind: FaultKind,
    /// The block, or the pointer that was refused.
    pub address: usize,
    /// The size of the block, if there is one.
    pub size: Option<usize>,
    /// From the start of the block to the damage, or to the refused pointer.
    pub offset: Option<isize>,
    /// The name of the heap, which is empty if none is involved.
    pub heap: &'a str,
    /// The return address of the call that detected the fault.
    pub caller: Option<usize>,
}

/// Sets or removes the function that is called for each fault, in any heap.
///
/// It runs on the thread that met the fault, after the report and before any abort, and even when
/// the rate limit withholds the report. The allocator holds no lock then, so it may allocate; a
/// fault that it causes itself is reported without calling it again. If it panics, the process
/// aborts. It is not called for a `SIGSEGV`.
pub fn set_fault_callback(callback: Option<fn(&FaultReport<'_>)>) {
    CALLBACK.store(callback.map_or(0, |callback| callback as usize), Release);
}

/// The C ABI turns a panic into an abort: nothing may unwind out of an allocator.
pub(super) extern "C" fn notify(report: &FaultReport<'_>) {
    // SAFETY: `set_fault_callback` stored zero or a function of this type.
    let callback =
        unsafe { core::mem::transmute::<usize, Option<Callback>>(CALLBACK.load(Acquire)) };
    let Some(callback) = callback else { return };
    let thread = process::current_thread();
    if INSIDE.iter().any(|entry| entry.load(Relaxed) == thread) {
        return;
    }
    let entry = INSIDE.iter().find(|e| e.compare_exchange(0, thread, Relaxed, Relaxed).is_ok());
    callback(report);
    if let Some(entry) = entry {
        entry.store(0, Relaxed);
    }
}

/// Forgets the threads that the child doesn't have.
pub(super) fn after_fork_in_child() {
    let thread = process::current_thread();
    let gone = INSIDE.iter().filter(|entry| ![0, thread].contains(&entry.load(Relaxed)));
    gone.for_each(|entry| entry.store(0, Relaxed));
}
