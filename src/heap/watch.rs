//! The extra work of a call when a heap has a limit, isolation, stacks or a trace.

use super::HeapState;
use super::registry::Handle;
use super::thread::{self, Thread};
use crate::call::Call;
use crate::large;
use crate::mode::Mode;
use crate::record::History;
use crate::region::Place;
use crate::stack::{self, StackId};
use crate::sync::{AtomicBool, AtomicU32, Relaxed};

/// The number of the last checkpoint. Each block's history has the one that it came after.
pub(crate) static CHECKPOINT: AtomicU32 = AtomicU32::new(0);

/// Set by a signal handler that can't do its work while the allocator is interrupted.
pub(crate) static WORK_IS_WAITING: AtomicBool = AtomicBool::new(false);

/// A call on a heap that has `trace=on`. A free is told before its slot can be reused, and an
/// allocation, failed ones too, once it is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub(crate) call: Call,
    pub(crate) heap: Handle,
    /// The block that was made or freed, or zero.
    pub(crate) address: usize,
    /// The block that `realloc` was given, or zero.
    pub(crate) old_address: usize,
    pub(crate) size: usize,
    /// Zero for a free.
    pub(crate) align: usize,
    pub(crate) stack: StackId,
}

/// How the floor above learns what happens here. No lock is held during a call, except that
/// `event` may run inside a named heap's gate.
pub(crate) struct Observer {
    /// The default heap works.
    pub(crate) started: fn(),
    pub(crate) event: fn(&Event),
    /// Runs once the heap's locks are held, because `event` takes its own inside a gate.
    pub(crate) before_fork: fn(),
    /// Runs after they are released, and is told whether this is the child.
    pub(crate) after_fork: fn(bool),
    pub(crate) exiting: fn(),
    /// Runs at the end of slow paths while [`WORK_IS_WAITING`]. Locks may be held.
    pub(crate) waiting_work: fn(),
}

/// The crate's root ties the floors together, so that this one need not know the one above.
pub(super) fn observer() -> &'static Observer {
    &crate::OBSERVER
}

#[inline(always)]
pub(super) fn offer_to_work() {
    if WORK_IS_WAITING.load(Relaxed) {
        (observer().waiting_work)();
    }
}

impl HeapState {
    /// Counts `bytes` against the limit, unless that would pass it.
    pub(super) fn charge(&self, bytes: usize) -> bool {
        let limit = self.limit.load(Relaxed);
        let add = |charged: usize| charged.checked_add(bytes).filter(|&sum| sum <= limit);
        limit == 0 || bytes == 0 || self.charged.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(super) fn refund(&self, bytes: usize) {
        if self.limit.load(Relaxed) != 0 {
            // A block made while the limit was being set may not have been counted.
            let _ = self.charged.fetch_update(Relaxed, Relaxed, |c| Some(c.saturating_sub(bytes)));
        }
    }

    /// Whether the next block gets guard pages of its own.
    pub(super) fn picks_for_isolation(&self, thread: Option<&Thread>) -> bool {
        match self.isolate.load(Relaxed) {
            0 => false,
            n => thread::with_random(thread, |random| random.below(n as usize)) == 0,
        }
    }

    pub(super) fn stack_of(&self, call: Call, mode: Mode) -> StackId {
        if mode.keeps_history() {
            stack::intern(call.caller, self.stack_depth())
        } else {
            StackId::NONE
        }
    }

    /// Records who made a live block.
    #[inline(always)]
    pub(super) fn note_allocated(&self, address: usize, stack: StackId, mode: Mode) {
        let checkpoint = if mode.keeps_history() { CHECKPOINT.load(Relaxed) } else { 0 };
        let history = History { allocated_at: stack, freed_at: StackId::NONE, checkpoint };
        match Place::of(address) {
            Some(place) => place.set_history(history),
            None => large::set_history(address, history),
        }
    }
}
