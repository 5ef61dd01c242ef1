//! How a function that allocates says that it failed.

use core::ffi::{c_int, c_void};

/// Sets `errno` and gives null.
#[cold]
#[inline(never)]
pub(crate) fn fail<T>(errno: c_int) -> *mut T {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = errno };
    core::ptr::null_mut()
}

/// The result of an allocation, as C expects it.
#[inline(always)]
pub(crate) fn or_enomem(block: *mut u8) -> *mut c_void {
    if block.is_null() { fail(libc::ENOMEM) } else { block.cast() }
}
