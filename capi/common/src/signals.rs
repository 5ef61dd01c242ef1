//! libc's functions that install a signal handler.
//!
//! While `SIGSEGV` is watched, our handler goes back in front after each call, and the program is only
//! ever told of its own.
#![allow(clippy::missing_safety_doc, reason = "each has the contract of libc's")]

use core::ffi::c_int;

use allocator::raw::segv;

use crate::wrapped::next::next;

pub unsafe extern "C" fn sigaction<const ID: usize>(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    type Next = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    // SAFETY: the contract is libc's.
    let status = unsafe { next::<Next>(ID)(number, new, old) };
    if number == libc::SIGSEGV && status == 0 {
        // SAFETY: it is null, or libc has just written to it.
        if let Some(old) = unsafe { old.as_mut() } {
            *old = *segv::displaced_by(old.sa_sigaction).unwrap_or(old);
        }
        if !new.is_null() {
            segv::install_in_front();
        }
    }
    status
}

pub unsafe extern "C" fn signal<const ID: usize>(
    number: c_int,
    new: libc::sighandler_t,
) -> libc::sighandler_t {
    type Next = unsafe extern "C" fn(c_int, libc::sighandler_t) -> libc::sighandler_t;
    // SAFETY: the contract is libc's.
    let old = unsafe { next::<Next>(ID)(number, new) };
    if number != libc::SIGSEGV || old == libc::SIG_ERR {
        return old;
    }
    segv::install_in_front();
    segv::displaced_by(old).map_or(old, |action| action.sa_sigaction)
}
