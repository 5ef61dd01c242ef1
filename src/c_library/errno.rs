//! How a function that allocates says that it failed.

use core::ffi::c_int;

/// Sets `errno` and gives null.
#[cold]
#[inline(never)]
pub fn fail<T>(errno: c_int) -> *mut T {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = errno };
    core::ptr::null_mut()
}
