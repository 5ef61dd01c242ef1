//! The extra work of a call when a heap has a limit, isolation, stacks or a trace.

use super::registry::Handle;
use super::thread::{self, Thread};
use super::{DEFAULT, HeapState};
use crate::call::Call;
use crate::inspect::os::signal;
use crate::inspect::stack::{self, StackId};
use crate::large;
use crate::mode::Mode;
use crate::record::History;
use crate::region::{Place, page_map};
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
    /// Is told the address from which the stack holds no frame of ours.
    pub(crate) exiting: fn(usize),
    /// Runs at the end of slow paths while [`WORK_IS_WAITING`]. Locks may be held.
    pub(crate) waiting_work: fn(),
}

/// The crate's root ties the floors together, so that this one need not know the one above.
pub(super) fn observer() -> &'static Observer {
    &crate::OBSERVER
}

/// Does what is left to the end of a slow path.
#[inline(always)]
pub(super) fn offer_to_work() {
    signal::keep_segv();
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

    #[inline]
    pub(super) fn stack_of(&self, call: Call, mode: Mode) -> StackId {
        if mode.keeps_history() {
            stack::intern(call.caller, self.stack_depth())
        } else {
            StackId::NONE
        }
    }

    /// Records who made a live block.
    pub(super) fn note_allocated(&self, address: usize, stack: StackId, mode: Mode) {
        let history = history_from(stack, mode);
        match Place::of(address) {
            Some(place) => place.set_history(history),
            None => large::set_history(address, history),
        }
    }
}

#[inline]
fn history_from(stack: StackId, mode: Mode) -> History {
    let checkpoint = if mode.keeps_history() { CHECKPOINT.load(Relaxed) } else { 0 };
    History { allocated_at: stack, freed_at: StackId::NONE, checkpoint }
}

/// A block that the fast path is making or freeing.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub(super) address: usize,
    pub(super) size: usize,
    /// The address of its record.
    pub(super) record: usize,
}

/// Does for a call on the fast path what `attempt` does for the others: histories and the event.
#[inline(always)]
pub(super) fn note(made: Option<Seen>, freed: Option<Seen>, align: usize, call: Call, mode: Mode) {
    let stack = DEFAULT.stack_of(call, mode);
    // A block that was resized in place is both, and ends up as made.
    if let Some(block) = freed
        && let Some(region) = page_map::lookup(block.address)
    {
        region.set_freed_at(block.record, stack);
    }
    if let Some(block) = made
        && let Some(region) = page_map::lookup(block.address)
    {
        region.set_history(block.record, history_from(stack, mode));
    }
    if mode.trace()
        && let Some(Seen { address, size, .. }) = made.or(freed)
    {
        let (heap, old_address) = (Handle::DEFAULT, made.and(freed).map_or(0, |old| old.address));
        (observer().event)(&Event { call, heap, address, old_address, size, align, stack });
    }
}
