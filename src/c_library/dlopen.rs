//! `dlopen` and `dlmopen`, after which a program could reach glibc's `malloc`: `dlsym` on a handle looks in
//! that module and its dependencies alone, and a module opened with `RTLD_DEEPBIND` looks there first.
//!
//! So glibc's entries for the family are pointed at ours. That copies some pages of its symbol
//! table, and is therefore put off until the first such call, unless the program can do without one or, in the
//! portable code, there is no way to see it.

use super::hand_back::{self, FAMILY};
use crate::loader::{lookup, redirect};
use crate::raw;

/// Few handles are ever asked for `malloc`, so a refusal is reported only where this `is_needed` for certain.
fn redirect(is_needed: bool) {
    if hand_back::is_serving() && !redirect::redirect_libc(&FAMILY) && is_needed {
        raw::log(format_args!(
            "can't serve modules opened with RTLD_DEEPBIND: mprotect was refused"
        ));
    }
}

/// The constructor.
pub extern "C" fn at_start() {
    // With `RTLD_NEXT` or a version, these need no handle to pass over our functions.
    if cfg!(not(native_asm)) || lookup::is_imported(&["dlsym", "dlvsym"]) {
        redirect(cfg!(not(native_asm)));
    }
}

#[cfg(native_asm)]
pub use wrapper::{before_dlmopen, before_dlopen};

#[cfg(native_asm)]
mod wrapper {
    use core::ffi::{c_char, c_int, c_long, c_void};

    use super::{lookup, raw};
    use crate::sys::fail;

    /// Prepares for a call of `dlopen`, and returns the function that does the work.
    pub extern "C" fn before_dlopen(file: *const c_char, flags: c_int) -> usize {
        prepare(file, flags);
        or_failure(lookup::next_definition("dlopen").or_else(|| weak_address!("__dlopen")))
    }

    /// Prepares for a call of `dlmopen`, and returns the function that does the work.
    pub extern "C" fn before_dlmopen(space: c_long, file: *const c_char, flags: c_int) -> usize {
        // Any other namespace has a libc of its own.
        if space == libc::LM_ID_BASE {
            prepare(file, flags);
        }
        or_failure(lookup::next_definition("dlmopen").or_else(|| weak_address!("__dlmopen")))
    }

    fn prepare(file: *const c_char, flags: c_int) {
        let binds_deeply = flags & libc::RTLD_DEEPBIND != 0;
        // The program's own handle searches as the program does.
        if !file.is_null() {
            super::redirect(binds_deeply);
        }
        if binds_deeply {
            // The module gets its C++ runtime's `new` and `delete`, which call `malloc` and `free`.
            raw::disable_delete_checks();
        }
    }

    fn or_failure(function: Option<usize>) -> usize {
        extern "C" fn no_loader() -> *mut c_void {
            fail(libc::ENOSYS)
        }
        function.unwrap_or(no_loader as extern "C" fn() -> *mut c_void as usize)
    }
}
