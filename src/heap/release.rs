//! When a heap gives memory back. Empty pages go back to the kernel:
//!
//! 1. before the heap passes its peak,
//! 2. after they have been unused for about a second, and
//! 3. at once, when they are more than the allowance.
//!
//! There is no thread and no timer. Each call that leaves the cached path looks at the clock.

use super::bin::{Bin, Period};
use super::cache::Cache;
use super::observer::{Inspector, Observer};
use super::process;
use super::state::HeapState;
use super::thread::{Process, SECOND, Thread};
use crate::call::Call;
use crate::logic::class::{FIRST_ROOMY, NARROW_CLASSES};
use crate::logic::ledger;
use crate::sync::Relaxed;
use crate::sys::{Sweep, roots, threads};

/// A trim unmaps empty regions of this length or more. Shorter ones would soon be mapped again.
const WORTH_UNMAPPING: usize = 1 << 20;
/// The empty pages that a bin keeps while the heap grows, since it is likely to need them too.
const KEPT_IN_GROWTH: usize = 64 << 10;
/// The empty pages that a bin keeps through a second or later trim within one second.
const KEPT_BETWEEN_TRIMS: usize = 256 << 10;

impl Process {
    /// Applies the second rule, if a second has passed. A call that has left the cached path does this first,
    /// while it holds no lock.
    #[inline(always)]
    pub(super) fn check_clock(&self, thread: Option<&Thread>, call: Call) {
        let now = roots::milliseconds();
        if now >= self.next_second.load(Relaxed) {
            self.age_heaps(now, thread, call);
        }
    }

    /// Ages all that is free, in every heap and every thread.
    #[cold]
    #[inline(never)]
    fn age_heaps(&self, now: u64, thread: Option<&Thread>, call: Call) {
        let renew = |due| (now >= due && !process::holds_lock()).then_some(now + SECOND);
        let Ok(due) = self.next_second.fetch_update(Relaxed, Relaxed, renew) else { return };
        Inspector::second_passed();
        // The command rings by zeroing the time.
        if due == 0 {
            return;
        }
        // If no call came for a whole second, then nothing was used in that second either.
        for _ in 0..if now - due < SECOND { 1 } else { 2 } {
            for heap in self.heaps.handles().filter_map(|heap| self.enter(heap, thread).ok()) {
                if heap.mode().release() {
                    heap.age();
                }
                self.report_noted_damage(heap.leave(), thread, call);
            }
        }
        if self.heaps.default.mode().release() {
            threads::recall_caches(Some(Cache::empty));
        }
    }
}

impl HeapState {
    /// Applies the first rule, after memory was taken into use. `thread` is the caller, if its cache serves this heap.
    #[inline(always)]
    pub(super) fn after_growth(&self, thread: Option<&Thread>) {
        if self.ledger.has_grown() && self.mode().release() {
            self.sweep_before_growth(thread);
        }
    }

    /// The first rule.
    #[cold]
    fn sweep_before_growth(&self, thread: Option<&Thread>) {
        let ends_period = self.ledger.ends_period();
        if ends_period && let Some(thread) = thread {
            // Otherwise the slots in its lists would keep the pages of classes that are out of use.
            thread.with_cache(|cache| cache.flush(true));
        }
        self.large.shrink_stock(ledger::step(self.ledger.resident()));
        self.for_each_bin(None, |bin| {
            match ends_period && bin.was_unused(Period::Growth) && bin.is_cheap_to_refill() {
                true => self.release_all(bin),
                false => bin.sweep_beyond(KEPT_IN_GROWTH),
            }
        });
        self.ledger.start_step();
    }

    /// The second rule.
    fn age(&self) {
        self.for_each_bin(None, |bin| {
            if bin.was_unused(Period::Second) {
                self.release_all(bin);
            } else {
                bin.renew_scattered_pool();
                bin.regions.sweep(Sweep::Unused);
            }
        });
        self.arenas.forget_waits();
        if self.id == 0 {
            self.large.age_stock();
        }
    }

    /// Applies the third rule, after slots have come back to the bitmaps.
    pub(super) fn after_free(&self) {
        if self.mode().release() && self.ledger.has_excess() {
            self.sweep(0);
        }
    }

    #[cold]
    fn sweep(&self, kept: usize) {
        self.for_each_bin(None, |bin| bin.sweep_beyond(kept));
    }

    /// Releases all that a bin can. If a wide class has drained, its sizes go back to their stand-in.
    fn release_all(&self, bin: &mut Bin) {
        let had_pool = bin.dissolve();
        bin.regions.sweep(Sweep::All);
        let class = bin.regions.owner.class;
        let has_drained = had_pool && bin.out() < bin.regions.pool_size;
        if (NARROW_CLASSES..FIRST_ROOMY).contains(&class) && has_drained {
            self.route_to_stand_in(class);
        }
    }

    /// Releases every empty page, and unmaps long regions that are empty. It does all that once a second
    /// at most, since a program that trims after each request would only fault the same pages in again.
    /// Where the clock stands still, `now` is zero, and every trim does it all.
    pub(super) fn trim(&self, now: u64) {
        let renew = |due| (now >= due || now == 0).then_some(now + SECOND);
        match self.ledger.next_full_trim.fetch_update(Relaxed, Relaxed, renew) {
            Ok(_) => self.for_each_bin(None, |bin| self.release_all(bin)),
            Err(_) => self.sweep(KEPT_BETWEEN_TRIMS),
        }
        self.for_each_bin(None, |bin| bin.regions.unmap_empty_regions(WORTH_UNMAPPING));
        self.large.unmap_held(false);
    }

    /// Gives all the address space back that has no block, when a mapping has failed.
    pub(super) fn unmap_unused(&self) {
        self.for_each_bin(None, |bin| {
            self.release_all(bin);
            bin.regions.unmap_empty_regions(0);
            bin.regions.unmap_unopened();
        });
    }
}

#[cfg(test)]
mod tests;
