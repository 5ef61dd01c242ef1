//! The system calls of tracing for which `nix` has no safe form.

use std::panic::{AssertUnwindSafe, catch_unwind};

use libc::{c_long, sock_filter};
use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setsid};

/// Runs `work` in a process of a new session, which outlives us if we are killed. Its result is the exit status.
pub fn apart(work: impl FnOnce() -> i32) -> nix::Result<WaitStatus> {
    // SAFETY: no handler is installed, and the commands that come here have one thread.
    match unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl).and_then(|_| fork()) }? {
        ForkResult::Parent { child } => waitpid(child, None),
        ForkResult::Child => {
            let _ = setsid();
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(catch_unwind(AssertUnwindSafe(work)).unwrap_or(-1)) }
        }
    }
}

/// One of the seccomp filters of a stopped thread. The index after the last gives `ENOENT`.
pub fn filter(thread: Pid, index: usize) -> nix::Result<Vec<sock_filter>> {
    const PTRACE_SECCOMP_GET_FILTER: u16 = 0x420c;
    let mut code = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
    // SAFETY: no filter is longer than the buffer.
    let len = unsafe {
        libc::ptrace(PTRACE_SECCOMP_GET_FILTER.into(), thread.as_raw(), index, code.as_mut_ptr())
    };
    code.truncate(Errno::result(len)? as usize);
    Ok(code)
}

/// The signal mask that a stopped thread has outside its system call.
pub fn mask(thread: Pid) -> nix::Result<u64> {
    let mut mask = 0u64;
    // SAFETY: the mask is as long as the call is told.
    Errno::result(unsafe {
        libc::ptrace(libc::PTRACE_GETSIGMASK, thread.as_raw(), 8usize, &raw mut mask)
    })
    .map(|_| mask)
}

pub fn block_signals(thread: Pid) -> nix::Result<()> {
    // SAFETY: the mask is as long as the call is told.
    Errno::result(unsafe {
        libc::ptrace(libc::PTRACE_SETSIGMASK, thread.as_raw(), 8usize, &u64::MAX)
    })
    .map(drop)
}

/// Makes each of the knock's calls so that it does nothing, and returns whether our seccomp filters let them through.
/// They may kill us instead.
pub fn rehearse() -> bool {
    use super::filters::{HEAP, RESTART, SIGNALS};
    [RESTART, SIGNALS, HEAP].concat().into_iter().all(|call: c_long| {
        // SAFETY: with these arguments, none of those calls reads or writes.
        let result = unsafe { libc::syscall(call, 1usize, 0usize, 0usize, 0usize, 0usize, 0usize) };
        matches!(Errno::result(result), Ok(_) | Err(Errno::EINVAL | Errno::EBADF | Errno::EINTR))
    })
}
