//! Sleeping until a word changes.

use super::host::syscall;
use crate::sync::AtomicUsize;

/// Sleeps for less than a second, unless the low half of `word` is no longer that of `value`.
#[cold]
pub(crate) fn sleep(word: &AtomicUsize, value: usize, nanoseconds: i64) {
    futex(word, libc::FUTEX_WAIT, value as u32, nanoseconds);
}

/// Wakes up to this many of the threads that sleep on `word`.
#[cold]
pub(crate) fn wake(word: &AtomicUsize, threads: i32) {
    futex(word, libc::FUTEX_WAKE, threads as u32, 0);
}

fn futex(word: &AtomicUsize, operation: i32, value: u32, nanoseconds: i64) {
    let operation = (operation | libc::FUTEX_PRIVATE_FLAG) as usize;
    let half = word.as_ptr() as usize + if cfg!(target_endian = "big") { 4 } else { 0 };
    let nap = libc::timespec { tv_sec: 0, tv_nsec: nanoseconds };
    let arguments = [half, operation, value as usize, &raw const nap as usize, 0, 0];
    // SAFETY: the kernel only reads the word and the time. A failure is a spurious wake-up.
    let _ = unsafe { syscall(libc::SYS_futex, arguments) };
}
