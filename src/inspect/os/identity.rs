//! Who and when, for reports, without a system call that a sandbox could object to.

use crate::sync::{AtomicU32, Relaxed};
use crate::sys::{keeping_errno, syscall};

static PROCESS_ID: AtomicU32 = AtomicU32::new(0);

pub(crate) fn start() {
    // SAFETY: it has no arguments.
    let id = unsafe { syscall(libc::SYS_getpid, [0; 6]) };
    PROCESS_ID.store(id.unwrap_or(0) as u32, Relaxed);
}

/// A child's only thread has the id of its process.
pub(crate) fn after_fork_in_child() {
    PROCESS_ID.store(thread_id(), Relaxed);
}

pub(crate) fn process_id() -> u32 {
    if PROCESS_ID.load(Relaxed) == 0 {
        start();
    }
    PROCESS_ID.load(Relaxed)
}

/// The kernel's id for this thread.
pub(crate) fn thread_id() -> u32 {
    // libc remembers the id, and the kernel's ABI builds a thread's clock from it as `!id << 3`.
    let mut clock = 0;
    // SAFETY: the thread is alive, and `clock` is writable.
    match unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } {
        0 => !(clock >> 3) as u32,
        _ => 0,
    }
}

/// Seconds since some moment, from a clock that the vDSO serves on any hardware.
pub(crate) fn coarse_seconds() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    keeping_errno(|| unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) });
    now.tv_sec as u64
}

#[test]
fn the_ids_are_the_kernels() {
    assert_eq!(process_id(), std::process::id());
    // SAFETY: it has no arguments.
    assert_eq!(Ok(thread_id() as usize), unsafe { syscall(libc::SYS_gettid, [0; 6]) });
}
