//! A call in progress, and its extra work when the heap has a limit, junk, stacks, a
//! trace or a profile.

use super::observer::{Event, Inspector, Observer};
use super::request::{PointerArgument, Request};
use super::state::HeapState;
use super::thread::Thread;
use crate::block::History;
use crate::call::Call;
use crate::fault::StackId;
use crate::mode::Mode;
use crate::options::Id;
use crate::sync::{AtomicU32, Relaxed};
use crate::sys::examine::Damage;
use crate::sys::{Free, HistoryCell, Random};

/// The number of the last checkpoint. Each block's history has the one that it came after.
pub(crate) static CHECKPOINT: AtomicU32 = AtomicU32::new(0);

/// A countdown above this is counting nothing.
const NOT_COUNTING: isize = 1 << 62;

/// Why a call did nothing.
pub(super) enum Refused {
    /// The pointer is not a live block that this call may free.
    Pointer,
    /// The block's canary is damaged at this address.
    Canary(usize),
    /// The canary of a block beside it is damaged.
    Neighbor(Damage),
    /// This slot was drawn, but was written while it was free.
    Written(Free),
    OutOfMemory,
    /// The request is over the heap's limit, or could never be met.
    Impossible,
}

/// One attempt at a call on one heap, which can't be destroyed meanwhile.
pub(super) struct HeapCall<'a> {
    pub(super) heap: &'static HeapState,
    pub(super) arena: usize,
    pub(super) thread: Option<&'a Thread>,
    pub(super) mode: Mode,
    pub(super) call: Call,
    /// The block to free or resize. It is null in an allocation.
    pub(super) argument: &'a mut PointerArgument,
    /// The block to make, except in a free.
    pub(super) request: Option<Request>,
    /// The caller's stack, if the heap keeps histories.
    pub(super) stack: StackId,
}

impl<'a> HeapCall<'a> {
    /// The thread, if its cache and countdown serve this heap.
    pub(super) fn home_thread(&self) -> Option<&'a Thread> {
        self.thread.filter(|_| self.heap.id == 0)
    }

    /// Counts `bytes` against the limit, unless that would pass it.
    pub(super) fn charge(&self, bytes: usize) -> bool {
        let limit = if self.mode.has_extra_work() { self.heap.options.get(Id::limit) } else { 0 };
        let add = |charged: usize| charged.checked_add(bytes).filter(|&sum| sum <= limit);
        limit == 0 || bytes == 0 || self.heap.charged.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(super) fn refund(&self, bytes: usize) {
        if self.mode.has_extra_work() && self.heap.options.get(Id::limit) != 0 {
            // A block made while the limit was being set may not have been counted.
            let less = |charged: usize| Some(charged.saturating_sub(bytes));
            let _ = self.heap.charged.fetch_update(Relaxed, Relaxed, less);
        }
    }

    /// A random word from the thread's generator, or from a new one if the thread has no state.
    pub(super) fn random_word(&self) -> Option<u64> {
        self.thread.map(|thread| thread.random.word()).or_else(|| Some(Random::new()?.word()))
    }

    /// Counts a new block towards the next sample, and tells the profiler if it is that.
    #[inline(always)]
    pub(super) fn sample(&self, event: impl FnOnce() -> Event) -> bool {
        if self.mode.profile() {
            return self.count_down(event());
        }
        self.home_thread().inspect(|thread| thread.until_sample.set(isize::MAX));
        false
    }

    /// The distance between samples is exponential, so it doesn't matter where counting starts. A call that
    /// has no countdown of its own can therefore draw a new one.
    #[inline(never)]
    fn count_down(&self, event: Event) -> bool {
        let countdown = self.home_thread().map(|thread| &thread.until_sample);
        let mean = self.heap.options.get(Id::profile_interval);
        let draw = |word| Inspector::next_interval(mean, word);
        let next = || self.random_word().map_or(mean, draw) as isize;
        let left = countdown.map(|left| left.get()).filter(|&left| left < NOT_COUNTING);
        let rest = left.unwrap_or_else(next).saturating_sub_unsigned(event.size.max(1));
        countdown.inspect(|left| left.set(if rest < 0 { next() } else { rest }));
        if rest < 0 {
            Inspector::sampled(&event, mean, self.heap.options.get(Id::profile) != 0);
        }
        rest < 0
    }

    pub(super) fn event(&self, [address, old_address]: [usize; 2], request: Request) -> Event {
        let (&Self { call, stack, .. }, Request { size, align }) = (self, request);
        Event { call, heap: self.heap.handle(), address, old_address, size, align, stack }
    }

    #[inline(always)]
    pub(super) fn trace(&self, event: impl FnOnce() -> Event) {
        if self.mode.trace() {
            Inspector::event(&event());
        }
    }

    /// Starts a block's history. A heap that once kept them goes on clearing them.
    pub(super) fn note_allocated(&self, history: Option<&HistoryCell>) {
        let checkpoint = if self.mode.keeps_history() { CHECKPOINT.load(Relaxed) } else { 0 };
        let is_kept = self.thread.is_some_and(|thread| thread.keeps_blocks.get() != 0);
        let freed_at = if is_kept { StackId::NEVER } else { StackId::NONE };
        let new = History { allocated_at: self.stack, freed_at, checkpoint };
        history.inspect(|cell| cell.set(new));
    }

    pub(super) fn note_freed(&self, history: Option<&HistoryCell>) {
        history.inspect(|cell| cell.set(History { freed_at: self.stack, ..cell.get() }));
    }
}
