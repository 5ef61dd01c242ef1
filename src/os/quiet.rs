//! Keeps a failed write of ours from raising `SIGPIPE` or `SIGXFSZ` in the program.

use super::sandbox;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::{Errno, syscall};

const MASK_BYTES: usize = size_of::<u64>();
const CALLS: &[libc::c_long] =
    &[libc::SYS_rt_sigprocmask, libc::SYS_rt_sigpending, libc::SYS_rt_sigtimedwait];

/// Off with the default options, whose reports take no call but `write`.
static ENABLED: AtomicBool = AtomicBool::new(false);

pub(super) fn enable() {
    ENABLED.store(true, Relaxed);
}

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Returns the mask that this thread had.
pub(super) fn change_mask(how: i32, mask: u64) -> Result<u64, Errno> {
    let mut old = 0u64;
    let arguments =
        [how as usize, &raw const mask as usize, &raw mut old as usize, MASK_BYTES, 0, 0];
    // SAFETY: both masks are as long as the call is told.
    unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) }.map(|_| old)
}

pub(super) fn pending() -> u64 {
    let mut set = 0u64;
    // SAFETY: the set is as long as the call is told.
    let _ = unsafe {
        syscall(libc::SYS_rt_sigpending, [&raw mut set as usize, MASK_BYTES, 0, 0, 0, 0])
    };
    set
}

fn discard(set: u64) {
    let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let arguments = [&raw const set as usize, 0, &raw const now as usize, MASK_BYTES, 0, 0];
    // SAFETY: the kernel only reads the set and the time.
    let _ = unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) };
}

/// Runs `write` with both signals blocked, and takes back the one that its error stands for. The
/// kernel sends that to the writing thread. One that was pending before is the program's, and stays.
pub(super) fn without_signals<T>(write: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    const BOTH: u64 = bit(libc::SIGPIPE) | bit(libc::SIGXFSZ);
    if !ENABLED.load(Relaxed) || !sandbox::allows(CALLS) {
        return write();
    }
    let Ok(old) = change_mask(libc::SIG_BLOCK, BOTH) else { return write() };
    let earlier = if old & BOTH == 0 { 0 } else { pending() };
    let result = write();
    let raised = match result {
        Err(Errno(libc::EPIPE)) => bit(libc::SIGPIPE),
        Err(Errno(libc::EFBIG)) => bit(libc::SIGXFSZ),
        _ => 0,
    };
    if raised & !earlier != 0 {
        discard(raised);
    }
    let _ = change_mask(libc::SIG_SETMASK, old);
    result
}
