//! A lock that nobody waits for without end.
//!
//! A signal handler may interrupt the profiler and then allocate, ask for a profile or call `exit`,
//! whose handlers may wait for other threads. So the lock's word names its holder, who may take it
//! again, and other threads give up on a holder that doesn't move. Only the profile suffers.

use crate::os::clock;
use crate::sync::{Acquire, AtomicBool, AtomicUsize, Relaxed, Release};
use crate::sys::process;

const SPINS: u32 = 200;
/// At least three seconds. A count, unlike a clock, stands still while the process is stopped.
const NAPS: u32 = if cfg!(test) { 500 } else { 15_000 };

pub(super) struct Turn {
    holder: AtomicUsize,
    /// Someone has given up on this holder, so others need not wait as long again.
    is_stalled: AtomicBool,
}

/// Proof that no other thread has the turn. Interrupted code of this thread may.
pub(super) struct Taken<'a> {
    turn: &'a Turn,
    is_outermost: bool,
}

impl Turn {
    pub(super) const fn new() -> Self {
        Self { holder: AtomicUsize::new(0), is_stalled: AtomicBool::new(false) }
    }

    #[inline(never)]
    pub(super) fn take(&self) -> Option<Taken<'_>> {
        let me = process::current_thread();
        for attempt in 0..SPINS + NAPS {
            match self.holder.compare_exchange(0, me, Acquire, Relaxed) {
                Ok(_) => return Some(Taken { turn: self, is_outermost: true }),
                Err(holder) if holder == me => {
                    return Some(Taken { turn: self, is_outermost: false });
                }
                Err(_) if self.is_stalled.load(Relaxed) => return None,
                Err(_) if attempt < SPINS => core::hint::spin_loop(),
                Err(_) => clock::nap(),
            }
        }
        self.is_stalled.store(true, Relaxed);
        None
    }

    pub(super) fn is_mine(&self) -> bool {
        self.holder.load(Relaxed) == process::current_thread()
    }

    /// Ends the turn, whoever has it.
    pub(super) fn end(&self) {
        self.is_stalled.store(false, Relaxed);
        self.holder.store(0, Release);
    }
}

impl Taken<'_> {
    pub(super) fn is_outermost(&self) -> bool {
        self.is_outermost
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        if self.is_outermost {
            self.turn.end();
        }
    }
}
