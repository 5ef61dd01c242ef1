//! Who and when, for reports, without a system call that a sandbox could object to.

use core::fmt;

use super::clock;
use crate::sync::{AtomicU32, Relaxed};

static PROCESS_ID: AtomicU32 = AtomicU32::new(0);

pub(crate) fn start() {
    // SAFETY: it has no arguments.
    if let Ok(id) = unsafe { super::sandbox::call(libc::SYS_getpid, [0; 6]) } {
        PROCESS_ID.store(id as u32, Relaxed);
    }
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

/// Seconds since some moment. The vDSO serves the coarse clocks on any hardware.
pub(crate) fn coarse_seconds() -> u64 {
    clock::read(libc::CLOCK_MONOTONIC_COARSE) / 1_000_000_000
}

/// Milliseconds since the Unix epoch. It displays in UTC, as RFC 3339 has it.
#[derive(Clone, Copy)]
pub(crate) struct Time(pub(crate) u64);

impl Time {
    /// It is behind by up to one tick of the kernel's.
    pub(crate) fn now() -> Self {
        Self(clock::read(libc::CLOCK_REALTIME_COARSE) / 1_000_000)
    }
}

/// `gmtime_r` takes a lock, and may allocate and read files.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, milliseconds) = (self.0 / 1000, self.0 % 1000);
        let (mut year, mut month, mut day) = (1970, 1, seconds / 86_400);
        loop {
            let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            let days = match month {
                2 => 28 + u64::from(is_leap),
                4 | 6 | 9 | 11 => 30,
                _ => 31,
            };
            let Some(later) = day.checked_sub(days) else { break };
            (year, month, day) = (year + month / 12, month % 12 + 1, later);
        }
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        write!(f, "{year}-{month:02}-{:02}T", day + 1)?;
        write!(f, "{hour:02}:{minute:02}:{second:02}.{milliseconds:03}Z")
    }
}

#[test]
fn times_follow_the_calendar() {
    for (milliseconds, text) in [
        (0, "1970-01-01T00:00:00.000Z"),
        (951_868_799_999, "2000-02-29T23:59:59.999Z"),
        (1_798_761_599_007, "2026-12-31T23:59:59.007Z"),
        (4_107_542_400_000, "2100-03-01T00:00:00.000Z"),
    ] {
        assert_eq!(std::format!("{}", Time(milliseconds)), text);
    }
}

#[test]
fn the_ids_are_the_kernels() {
    assert_eq!(process_id(), std::process::id());
    // SAFETY: it has no arguments.
    assert_eq!(Ok(thread_id() as usize), unsafe { crate::sys::syscall(libc::SYS_gettid, [0; 6]) });
}
