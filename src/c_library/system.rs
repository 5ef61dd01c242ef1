//! System calls of the program's that slimguard has to know of. libc's own functions do no more
//! than make the call, so these need not find them.

use core::ffi::{c_int, c_ulong};

use crate::heap::process;
use crate::os::sandbox;

/// A process needs `PR_SET_NO_NEW_PRIVS` before it installs a filter by any means, unless it has
/// `CAP_SYS_ADMIN`, and libseccomp sets it even then.
///
/// # Safety
/// As for libc's, whose variadic arguments are passed as these are.
pub unsafe fn prctl(option: c_int, a: c_ulong, b: c_ulong, c: c_ulong, d: c_ulong) -> c_int {
    // Programs ask whether filters are supported by passing none.
    let installs =
        option == libc::PR_SET_SECCOMP && (a, b) != (libc::SECCOMP_MODE_FILTER.into(), 0);
    if installs || option == libc::PR_SET_NO_NEW_PRIVS {
        sandbox::enter_sandbox();
    }
    // SAFETY: the contract is the same.
    unsafe { libc::syscall(libc::SYS_prctl, option, a, b, c, d) as c_int }
}

/// The kernel locks every page, but stops faulting a mapping's in at its first guard region.
pub fn mlockall(flags: c_int) -> c_int {
    // SAFETY: it changes no memory.
    let result = unsafe { libc::syscall(libc::SYS_mlockall, flags) } as c_int;
    if result == 0 && flags & (libc::MCL_CURRENT | libc::MCL_ONFAULT) == libc::MCL_CURRENT {
        process::prefault();
    }
    result
}
