//! Keeps diagnostics from making a system call that a seccomp filter would kill the process for.
//!
//! A filter can't be read back. So one that was inherited over `exec` is tried out, in a child that
//! may die of it. One that the program installs later is taken to forbid all that the heap itself
//! can do without.

use libc::c_long;

use crate::sync::{AtomicBool, AtomicU32, Relaxed};
use crate::sys::{Errno, syscall};

/// The result of a call that was not made.
pub(crate) const FORBIDDEN: Errno = Errno(libc::ENOSYS);

/// What the search for lost blocks needs, beside reading files.
pub(crate) const SEARCH: &[c_long] =
    &[libc::SYS_getdents64, libc::SYS_pread64, libc::SYS_rt_sigaction, libc::SYS_rt_tgsigqueueinfo];

const NO_FILE: usize = i32::MAX as usize;
const HERE: usize = libc::AT_FDCWD as usize;
const CREATE: usize = (libc::O_CREAT | libc::O_APPEND | libc::O_CLOEXEC | libc::O_NOCTTY) as usize;

/// The calls of diagnostics that the loader doesn't make too. The arguments are the real ones where
/// a filter is likely to look, and otherwise such that the call does nothing.
const TRIALS: &[(c_long, [usize; 4])] = &[
    (libc::SYS_openat, [HERE, 0, CREATE | libc::O_WRONLY as usize, 0o600]),
    (libc::SYS_openat, [HERE, 0, CREATE | libc::O_RDWR as usize, 0o600]),
    (libc::SYS_fcntl, [NO_FILE, libc::F_DUPFD_CLOEXEC as usize, 1000, 0]),
    (libc::SYS_fstat, [NO_FILE, 0, 0, 0]),
    (libc::SYS_getcwd, [0; 4]),
    (libc::SYS_flock, [NO_FILE, (libc::LOCK_EX | libc::LOCK_NB) as usize, 0, 0]),
    (libc::SYS_ftruncate, [NO_FILE, 0, 0, 0]),
    (libc::SYS_renameat2, [HERE, 0, HERE, 0]),
    (libc::SYS_unlinkat, [HERE, 0, 0, 0]),
    (libc::SYS_getdents64, [NO_FILE, 0, 0, 0]),
    (libc::SYS_pread64, [NO_FILE, 0, 0, 0]),
    (libc::SYS_mincore, [0; 4]),
    (libc::SYS_rt_sigaction, [0; 4]),
    (libc::SYS_rt_sigprocmask, [0; 4]),
    (libc::SYS_rt_sigpending, [0; 4]),
    (libc::SYS_rt_sigtimedwait, [0; 4]),
    (libc::SYS_rt_tgsigqueueinfo, [0; 4]),
];

/// A bit for each of the trials that was fatal.
static FATAL: AtomicU32 = AtomicU32::new(0);
pub(crate) static ENTERED: AtomicBool = AtomicBool::new(false);

/// Notes that the program is about to install a filter, or may be.
#[allow(dead_code, reason = "only the `malloc` family sees the call")]
pub(crate) fn enter_sandbox() {
    ENTERED.store(true, Relaxed);
}

/// Whether diagnostics may make these calls.
pub(crate) fn allows(calls: &[c_long]) -> bool {
    let mut fatal = TRIALS.iter().enumerate().filter(|(i, _)| FATAL.load(Relaxed) >> i & 1 != 0);
    !ENTERED.load(Relaxed) && !fatal.any(|(_, (call, _))| calls.contains(call))
}

/// Makes a call, if that is allowed.
///
/// # Safety
/// As for [`syscall`].
pub(super) unsafe fn call(number: c_long, arguments: [usize; 6]) -> Result<usize, Errno> {
    // SAFETY: the contract is the same.
    if allows(&[number]) { unsafe { syscall(number, arguments) } } else { Err(FORBIDDEN) }
}

/// Finds the calls that the inherited filter kills for.
pub(super) fn try_out() {
    if !ENTERED.load(Relaxed) && is_fatal(TRIALS) {
        for (i, _) in TRIALS.chunks(1).enumerate().filter(|(_, trial)| is_fatal(trial)) {
            FATAL.fetch_or(1 << i, Relaxed);
        }
    }
}

/// The child has no exit signal and no tracer, so neither the program nor a debugger sees it.
fn is_fatal(trials: &[(c_long, [usize; 4])]) -> bool {
    let mut clone = [0; 6];
    clone[usize::from(cfg!(target_arch = "s390x"))] = libc::CLONE_UNTRACED as usize;
    // SAFETY: the child has its own copy of memory, and makes only these calls. The parent's call
    // writes only the status.
    unsafe {
        let Ok(child) = syscall(libc::SYS_clone, clone) else { return false };
        if child == 0 {
            // Unlike zero, a limit of one byte also stops a dump that is piped to a handler.
            let limit = [1u64; 2];
            let arguments = [0, libc::RLIMIT_CORE as usize, limit.as_ptr() as usize, 0, 0, 0];
            let _ = syscall(libc::SYS_prlimit64, arguments);
            for &(number, [a, b, c, d]) in trials {
                let _ = syscall(number, [a, b, c, d, 0, 0]);
            }
            libc::_exit(0);
        }
        let mut status = 0i32;
        let arguments = [child, &raw mut status as usize, libc::__WCLONE as usize, 0, 0, 0];
        while syscall(libc::SYS_wait4, arguments) == Err(Errno(libc::EINTR)) {}
        status != 0
    }
}
