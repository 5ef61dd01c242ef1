//! Stands in for `sys::host`, so that threads, futexes and mappings are those of the model.

#[expect(dead_code, reason = "some of it is replaced")]
#[path = "../../sys/host.rs"]
mod real;

pub use real::fail;
pub(crate) use real::{Errno, abort, auxiliary_value, has_aes};

pub(crate) use crate::testing::models::process::{at_fork, current_thread};
use crate::testing::models::{process, race};

/// Only calls of libc and reports are made this way, and neither is modelled.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    race::unwatched(|| real::keeping_errno(work))
}

/// # Safety
/// The arguments must meet the contract of the call.
pub(crate) unsafe fn syscall(number: libc::c_long, arguments: [usize; 6]) -> Result<usize, Errno> {
    // SAFETY: as the caller promised.
    unsafe {
        process::syscall(number, arguments).unwrap_or_else(|| real::syscall(number, arguments))
    }
}

pub(crate) fn clock() -> Option<crate::sys::ClockFunction> {
    Some(process::read_clock)
}
