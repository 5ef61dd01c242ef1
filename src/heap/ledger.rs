//! A heap's account of its memory. The counts are estimates for a policy, which is in
//! [`logic::ledger`](crate::logic::ledger): nothing's safety rests on them.

use crate::logic::{ledger, pool};
use crate::sync::{AtomicBool, AtomicUsize, Relaxed};

#[derive(Default)]
pub(crate) struct Ledger {
    /// Bytes of slabs and large blocks that may be resident, and the most that they have been.
    resident: AtomicUsize,
    peak: AtomicUsize,
    /// The same for large blocks alone.
    large: AtomicUsize,
    large_peak: AtomicUsize,
    /// Bytes that came back to bitmaps since their last sweep, less those taken again.
    surplus: AtomicUsize,
    /// Released bytes that were needed again: lately, and ever.
    refaulted: AtomicUsize,
    ever_refaulted: AtomicUsize,
    /// The clock when idle bins were last looked for.
    aged_at: AtomicUsize,
    /// All the bytes that ever entered quarantine.
    pub(super) quarantined: AtomicUsize,
    /// The part of the budget for delays that is spent, and the frees that have competed for it.
    pub(super) delayed: AtomicUsize,
    pub(super) competing_frees: AtomicUsize,
    /// Set when a page was found written as it was about to be released. That happens under a
    /// lock, so the report has to wait.
    pub(super) suspects_damage: AtomicBool,
}

impl Ledger {
    pub(super) fn reset(&self) {
        let sizes = [&self.resident, &self.peak, &self.large, &self.large_peak, &self.surplus];
        let others = [&self.refaulted, &self.ever_refaulted, &self.aged_at, &self.delayed];
        sizes.into_iter().chain(others).for_each(|count| count.store(0, Relaxed));
    }

    pub(crate) fn resident(&self) -> usize {
        self.resident.load(Relaxed)
    }

    pub(crate) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub(crate) fn large_peak(&self) -> usize {
        self.large_peak.load(Relaxed)
    }

    pub(super) fn surplus(&self) -> usize {
        self.surplus.load(Relaxed)
    }

    /// Growth is the heap's clock: the bytes by which it passed its peak or regained its pages.
    pub(super) fn clock(&self) -> usize {
        self.peak().wrapping_add(self.ever_refaulted.load(Relaxed))
    }

    pub(super) fn note_committed(&self, bytes: usize, was_released: bool) {
        self.resident.fetch_add(bytes, Relaxed);
        if was_released {
            self.ever_refaulted.fetch_add(bytes, Relaxed);
            let refaulted = self.refaulted.load(Relaxed) + bytes;
            self.refaulted.store(ledger::credit(self.in_use(), refaulted), Relaxed);
        }
    }

    pub(super) fn note_released(&self, bytes: usize) {
        self.resident.fetch_sub(bytes, Relaxed);
    }

    /// Notes that a large block's pages went from `old` bytes to `new`.
    pub(super) fn change_large(&self, old: usize, new: usize) {
        let change = new.wrapping_sub(old);
        self.resident.fetch_add(change, Relaxed);
        let large = self.large.fetch_add(change, Relaxed).wrapping_add(change);
        self.large_peak.fetch_max(large, Relaxed);
    }

    pub(super) fn change_surplus(&self, old: usize, new: usize) {
        self.surplus.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// Takes `bytes` from the budget for delays, if it has them.
    pub(super) fn charge_delay(&self, bytes: usize) -> bool {
        let add = |spent: usize| Some(spent + bytes).filter(|&sum| sum <= pool::DELAY_BUDGET);
        self.delayed.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    fn in_use(&self) -> usize {
        self.resident().saturating_sub(self.surplus())
    }

    /// Whether the clock has advanced by `step` since this was last true.
    pub(super) fn has_aged(&self, step: usize) -> bool {
        let now = self.clock();
        let renew = |then| (now.saturating_sub(then) >= step).then_some(now);
        self.aged_at.fetch_update(Relaxed, Relaxed, renew).is_ok()
    }

    /// After slots came back: whether the surplus is over its allowance, which then shrinks a little.
    pub(super) fn has_excess(&self) -> bool {
        let (in_use, refaulted) = (self.in_use(), self.refaulted.load(Relaxed));
        let has_excess = self.surplus() > ledger::allowance(in_use, refaulted);
        if has_excess {
            self.refaulted.store(ledger::credit(in_use, refaulted) / 8 * 7, Relaxed);
        }
        has_excess
    }

    /// After memory was committed: the most surplus to keep, if the heap is at its peak.
    pub(super) fn allowance_after_growth(&self) -> Option<usize> {
        let resident = self.resident();
        (resident > self.peak()).then(|| {
            self.peak.store(resident, Relaxed);
            ledger::allowance_at_peak(resident)
        })
    }
}
