//! Clocks, in nanoseconds.

use super::file;
use crate::sync::AtomicUsize;
use crate::sys::{futex, keeping_errno, process};

const SECOND: u64 = 1_000_000_000;

pub(super) fn read(clock: libc::clockid_t) -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    keeping_errno(|| unsafe { libc::clock_gettime(clock, &mut now) });
    (now.tv_sec as u64).wrapping_mul(SECOND).wrapping_add(now.tv_nsec as u64)
}

pub(crate) fn monotonic() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// Sleeps for a fraction of a millisecond, by a call that sandboxes allow.
pub(crate) fn nap() {
    futex::sleep(&AtomicUsize::new(0), 0, 200_000);
}

/// The time since the Unix epoch.
pub(crate) fn calendar() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// A counter of unknown rate that is much cheaper than a clock, or zero if there is none.
#[inline]
pub(crate) fn ticks() -> u64 {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: every x86-64 processor has the instruction.
    return unsafe { core::arch::x86_64::_rdtsc() };
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    0
}

/// When this process was created, by the [`calendar`], rounded down. `exec` doesn't change it.
pub(crate) fn process_start() -> Option<u64> {
    let mut status = [0; 512];
    let len = file::read_start(c"/proc/self/stat", &mut status).ok()?;
    // It is the twentieth field after the command's name, which may hold any character.
    let fields = status.get(..len)?.rsplit(|&byte| byte == b')').next()?;
    let ticks: u64 = str::from_utf8(fields).ok()?.split_ascii_whitespace().nth(19)?.parse().ok()?;
    let tick = SECOND.checked_div(process::auxiliary_value(libc::AT_CLKTCK) as u64)?;
    calendar().checked_sub(read(libc::CLOCK_BOOTTIME))?.checked_add(ticks.checked_mul(tick)?)
}
