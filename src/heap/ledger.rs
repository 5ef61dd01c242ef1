//! A heap's account of its memory. The counts serve a policy, whose numbers are in
//! [`logic::ledger`](crate::logic::ledger): nothing's safety rests on them.

use crate::logic::{ledger, pool};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Relaxed};

#[derive(Default)]
pub(crate) struct Ledger {
    /// Bytes of slabs and large blocks that may be resident, and the most that they have been.
    resident: AtomicUsize,
    peak: AtomicUsize,
    /// The part of that which is in large blocks, and the most that it has been.
    large: AtomicUsize,
    large_peak: AtomicUsize,
    /// At most this many of the resident bytes are in pages that frees have emptied.
    empty: AtomicUsize,
    /// The peaks beyond which the heap looks for empty pages again, and for classes that are out of use.
    next_step: AtomicUsize,
    next_period: AtomicUsize,
    /// The time, in milliseconds, from which a trim dissolves every pool again.
    pub(super) next_full_trim: AtomicU64,
    /// All the bytes that ever entered quarantine.
    pub(super) quarantined: AtomicUsize,
    /// The guards that slabs and large blocks have gone without.
    pub(super) guards_skipped: AtomicUsize,
    /// The part of the budget for delays that is spent, and the frees that have competed for it.
    pub(super) delayed: AtomicUsize,
    pub(super) competing_frees: AtomicUsize,
    /// Set when a page was found written as it was about to be released. That happens under a
    /// lock, so the report has to wait.
    pub(super) has_unreported_damage: AtomicBool,
}

impl Ledger {
    pub(super) fn reset(&self) {
        let sizes = [&self.resident, &self.peak, &self.large, &self.large_peak, &self.empty];
        let others = [&self.next_step, &self.next_period, &self.delayed];
        sizes.into_iter().chain(others).for_each(|count| count.store(0, Relaxed));
        self.next_full_trim.store(0, Relaxed);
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

    pub(super) fn empty(&self) -> usize {
        self.empty.load(Relaxed)
    }

    pub(super) fn change_resident(&self, old: usize, new: usize) {
        self.resident.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// Notes that a large block's pages went from `old` bytes to `new`.
    pub(super) fn change_large(&self, old: usize, new: usize) {
        self.change_resident(old, new);
        let change = new.wrapping_sub(old);
        let large = self.large.fetch_add(change, Relaxed).wrapping_add(change);
        self.large_peak.fetch_max(large, Relaxed);
    }

    pub(super) fn change_empty(&self, old: usize, new: usize) {
        self.empty.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// Takes `bytes` from the budget for delays, if it has them.
    pub(super) fn charge_delay(&self, bytes: usize) -> bool {
        let add = |spent: usize| Some(spent + bytes).filter(|&sum| sum <= pool::DELAY_BUDGET);
        self.delayed.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Whether more pages may be empty than the allowance.
    pub(super) fn has_excess(&self) -> bool {
        self.empty() > ledger::allowance(self.resident())
    }

    /// Updates the peak after memory was committed, and returns whether it has risen by another step. Without
    /// that slack, two classes that take turns would release each other's pages for ever.
    pub(super) fn has_grown(&self) -> bool {
        let resident = self.resident();
        resident > self.peak() && {
            self.peak.store(resident, Relaxed);
            resident > self.next_step.load(Relaxed)
        }
    }

    /// Starts the next step from what a sweep has left.
    pub(super) fn start_step(&self) {
        let resident = self.resident();
        self.next_step.store(resident + ledger::step(resident), Relaxed);
    }

    /// Whether the peak has risen by another `growth_period` since this was last true.
    pub(super) fn ends_period(&self) -> bool {
        let peak = self.peak();
        let renew = |end| (peak > end).then_some(peak + ledger::growth_period(peak));
        self.next_period.fetch_update(Relaxed, Relaxed, renew).is_ok()
    }
}

#[cfg(test)]
mod tests;
