//! The time of events.
//!
//! Asking libc takes as long as all the rest of recording an event. So where the processor has a
//! cheap counter, we ask only every few dozen microseconds and count from there.

use crate::os::clock::{monotonic, ticks};
use crate::sync::{AtomicU64, Relaxed};

/// The longest that the counter is trusted, which bounds the error if processors disagree.
const MAX_TICKS: u64 = 1 << 17;
/// How long the counter is watched before its rate counts as known, in nanoseconds.
const CALIBRATION: u64 = 1_000_000;
const FRACTION_BITS: u32 = 24;

static START: AtomicU64 = AtomicU64::new(0);

/// Makes now the time zero.
pub(super) fn start() {
    START.store(monotonic(), Relaxed);
}

/// All zero bytes are a clock that has not been read.
pub(super) struct Clock {
    /// The counter and the time when libc was last asked.
    last: (u64, u64),
    /// The counter and the time when the current measurement of the rate began.
    earlier: (u64, u64),
    /// Nanoseconds for each tick in fixed point, or zero if unknown.
    rate: u64,
}

impl Clock {
    pub(super) const fn new() -> Self {
        Self { last: (0, 0), earlier: (0, 0), rate: 0 }
    }

    /// Nanoseconds since the start.
    #[inline]
    pub(super) fn now(&mut self) -> u64 {
        let elapsed = ticks().wrapping_sub(self.last.0);
        if elapsed < MAX_TICKS && self.rate != 0 {
            self.last.1 + ((elapsed * self.rate) >> FRACTION_BITS)
        } else {
            self.ask()
        }
    }

    #[inline(never)]
    fn ask(&mut self) -> u64 {
        let (before, time, after) = (ticks(), monotonic(), ticks());
        let time = time.saturating_sub(START.load(Relaxed));
        // If the thread was put aside in between, the pair says nothing.
        if after.wrapping_sub(before) < MAX_TICKS / 64 {
            self.last = (after, time);
            let waited = time.wrapping_sub(self.earlier.1);
            if waited > CALIBRATION || self.earlier.0 == 0 {
                let counted = after.wrapping_sub(self.earlier.0);
                if self.earlier.0 != 0 && waited < 1 << 32 {
                    let rate = (waited << FRACTION_BITS).checked_div(counted).unwrap_or(0);
                    self.rate = if rate < 4 << FRACTION_BITS { rate } else { 0 };
                }
                self.earlier = self.last;
            }
        }
        time
    }
}
