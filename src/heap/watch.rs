//! A call in progress, and its extra work when the heap has a limit, isolation, junk, stacks, a
//! trace or a profile.

use super::observer::{Event, Inspector, Observer};
use super::state::HeapState;
use super::thread::{Thread, with_random};
use crate::block::History;
use crate::call::Call;
use crate::fault::StackId;
use crate::mode::Mode;
use crate::sync::{AtomicU32, Relaxed};
use crate::sys::HistoryCell;

/// The number of the last checkpoint. Each block's history has the one that it came after.
pub(crate) static CHECKPOINT: AtomicU32 = AtomicU32::new(0);

/// A countdown above this is counting nothing.
const NOT_COUNTING: usize = 1 << 62;

/// One call on one heap, which can't be destroyed meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) heap: &'a HeapState,
    pub(super) thread: Option<&'a Thread>,
    pub(super) arena: usize,
    pub(super) mode: Mode,
    pub(super) call: Call,
    /// The caller's stack, if the heap keeps histories.
    pub(super) stack: StackId,
}

impl<'a> Attempt<'a> {
    /// For the default heap, in a mode that [`is_cached`](Mode::is_cached).
    #[inline(always)]
    pub(super) fn cached(thread: &'a Thread, mode: Mode, call: Call) -> Self {
        Self {
            heap: thread.heap,
            thread: Some(thread),
            arena: thread.arena,
            mode,
            call,
            stack: StackId::NONE,
        }
    }

    pub(super) fn general(
        heap: &'a HeapState,
        arena: usize,
        thread: Option<&'a Thread>,
        call: Call,
    ) -> Self {
        let mode = heap.mode();
        let stack = if mode.keeps_history() {
            Inspector::stack(call, heap.stack_depth())
        } else {
            StackId::NONE
        };
        Self { heap, thread, arena, mode, call, stack }
    }

    /// The thread, if its cache and countdown serve this heap.
    #[inline(always)]
    pub(super) fn home_thread(&self) -> Option<&'a Thread> {
        self.thread.filter(|_| self.mode.is_cached() || self.heap.id == 0)
    }

    /// Counts `bytes` against the limit, unless that would pass it.
    #[inline(always)]
    pub(super) fn charge(&self, bytes: usize) -> bool {
        let limit = if self.mode.is_watched() { self.heap.copies.limit.load(Relaxed) } else { 0 };
        let add = |charged: usize| charged.checked_add(bytes).filter(|&sum| sum <= limit);
        limit == 0 || bytes == 0 || self.heap.charged.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    #[inline(always)]
    pub(super) fn refund(&self, bytes: usize) {
        if self.mode.is_watched() && self.heap.copies.limit.load(Relaxed) != 0 {
            // A block made while the limit was being set may not have been counted.
            let _ =
                self.heap.charged.fetch_update(Relaxed, Relaxed, |c| Some(c.saturating_sub(bytes)));
        }
    }

    /// Whether the next block gets guard pages of its own.
    #[inline(always)]
    pub(super) fn picks_for_isolation(&self) -> bool {
        let one_in =
            if self.mode.is_watched() { self.heap.copies.isolate.load(Relaxed) } else { 0 };
        one_in != 0 && with_random(self.thread, |random| random.below(one_in as usize)) == Some(0)
    }

    /// Whether a block of `size` bytes would be no sample. Only then may the inline copy make it.
    #[inline(always)]
    pub(super) fn is_before_sample(&self, size: usize) -> bool {
        self.thread.is_some_and(|thread| size <= thread.until_sample.get())
    }

    /// Counts a new block towards the next sample, and tells the profiler if it is that.
    #[inline(always)]
    pub(super) fn sample(&self, event: impl FnOnce() -> Event, size: usize) -> bool {
        let countdown = self.home_thread().map(|thread| &thread.until_sample);
        if self.mode.is_inline() {
            countdown.inspect(|left| left.set(left.get() - size));
        } else if self.mode.profile() {
            return count_down(self.heap, self.thread, countdown, event());
        } else if let Some(left) = countdown {
            left.set(usize::MAX);
        }
        false
    }

    #[inline(always)]
    pub(super) fn event(
        &self,
        address: usize,
        old_address: usize,
        size: usize,
        align: usize,
    ) -> Event {
        Event {
            call: self.call,
            heap: self.heap.handle(),
            address,
            old_address,
            size,
            align,
            stack: self.stack,
        }
    }

    #[inline(always)]
    pub(super) fn trace(&self, event: impl FnOnce() -> Event) {
        if self.mode.is_watched() && self.mode.trace() {
            Inspector::event(&event());
        }
    }

    /// Starts a block's history. A heap that once kept them goes on clearing them.
    pub(super) fn note_allocated(&self, history: Option<&HistoryCell>) {
        let checkpoint = if self.mode.keeps_history() { CHECKPOINT.load(Relaxed) } else { 0 };
        history.inspect(|cell| {
            cell.set(History { allocated_at: self.stack, checkpoint, ..History::NONE })
        });
    }

    pub(super) fn note_freed(&self, history: Option<&HistoryCell>) {
        history.inspect(|cell| cell.set(History { freed_at: self.stack, ..cell.get() }));
    }
}

/// The intervals have no memory, so a call with no countdown of its own can draw one afresh.
#[inline(never)]
fn count_down(
    heap: &HeapState,
    thread: Option<&Thread>,
    countdown: Option<&core::cell::Cell<usize>>,
    event: Event,
) -> bool {
    let mean = heap.copies.profile_interval.load(Relaxed);
    let next = || {
        with_random(thread, |random| Inspector::next_interval(mean, random.word())).unwrap_or(mean)
    };
    let left =
        countdown.map(|left| left.get()).filter(|&left| left < NOT_COUNTING).unwrap_or_else(next);
    let rest = left.checked_sub(event.size.max(1));
    countdown.inspect(|left| left.set(rest.unwrap_or_else(next)));
    if rest.is_none() {
        Inspector::sampled(&event, mean);
    }
    rest.is_none()
}
