//! Stand-ins for the functions of libc's that install a handler, while `SIGSEGV` is watched.
//!
//! After each call ours goes back in front, and the program is only ever told of its own.

use core::ffi::c_int;
use core::mem::transmute;

use super::segv;
use crate::inspect::interpose::{self, Hook};
use crate::sys::process;

pub(super) type Sigaction =
    unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
type Signal = unsafe extern "C" fn(c_int, libc::sighandler_t) -> libc::sighandler_t;

static HOOKS: [Hook; 7] = [
    Hook::new("sigaction", sigaction_address),
    Hook::new("__sigaction", sigaction_address),
    Hook::new("signal", signal_address::<2>),
    Hook::new("bsd_signal", signal_address::<3>),
    Hook::new("sysv_signal", signal_address::<4>),
    // What `signal` stands for in strict ISO C.
    Hook::new("__sysv_signal", signal_address::<5>),
    Hook::new("sigset", signal_address::<6>),
];

/// Puts the stand-ins in place, unless this code can be unloaded.
pub(crate) fn follow_installers() {
    if segv::is_watched() && (cfg!(feature = "initial-exec") || process::is_in_executable()) {
        // SAFETY: each stand-in passes its arguments on, and this module stays loaded.
        unsafe { interpose::interpose(&HOOKS, segv::end_checks_soon) };
    }
}

/// libc's own function, which has no stand-in in front of it.
pub(super) fn plain_sigaction() -> Sigaction {
    // SAFETY: the address is zero, or that of libc's function.
    unsafe { transmute::<usize, Option<Sigaction>>(HOOKS[0].original()) }.unwrap_or(libc::sigaction)
}

extern "C" fn sigaction_address() -> *const () {
    sigaction as *const ()
}

unsafe extern "C" fn sigaction(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the contract is libc's.
    let status = unsafe { plain_sigaction()(number, new, old) };
    if number == libc::SIGSEGV && status == 0 {
        // SAFETY: it is null, or libc has just written to it.
        if let Some(old) = unsafe { old.as_mut() } {
            *old = *segv::displaced_by(old.sa_sigaction).unwrap_or(old);
        }
        if !new.is_null() {
            segv::go_in_front();
        }
    }
    status
}

extern "C" fn signal_address<const HOOK: usize>() -> *const () {
    signal::<HOOK> as *const ()
}

unsafe extern "C" fn signal<const HOOK: usize>(
    number: c_int,
    new: libc::sighandler_t,
) -> libc::sighandler_t {
    // SAFETY: a hook is in place only once it has its original, and the contract is libc's.
    let old = unsafe { transmute::<usize, Signal>(HOOKS[HOOK].original())(number, new) };
    if number != libc::SIGSEGV || old == libc::SIG_ERR {
        return old;
    }
    segv::go_in_front();
    segv::displaced_by(old).map_or(old, |action| action.sa_sigaction)
}
