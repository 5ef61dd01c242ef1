//! Stands in for `sys::host`. It passes everything on, until a simulated system boots.

#[path = "../../sys/host.rs"]
mod real;

pub(crate) use real::{Errno, abort, at_fork, current_thread};
pub use real::{fail, keeping_errno};

use crate::testing::spec::system;

/// # Safety
/// The arguments must meet the contract of the call.
pub(crate) unsafe fn syscall(number: libc::c_long, arguments: [usize; 6]) -> Result<usize, Errno> {
    // SAFETY: as the caller promised.
    unsafe { system::call(number, arguments).unwrap_or_else(|| real::syscall(number, arguments)) }
}

pub(crate) fn auxiliary_value(key: libc::c_ulong) -> usize {
    system::auxiliary_value(key).unwrap_or_else(|| real::auxiliary_value(key))
}

pub(crate) fn has_aes() -> bool {
    !system::hides_aes() && real::has_aes()
}

pub(crate) fn clock() -> Option<crate::sys::ClockFunction> {
    system::clock().or_else(real::clock)
}
