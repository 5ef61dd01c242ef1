//! A heap's account of its memory, which decides when empty pages go back to the kernel.
//!
//! Giving a page back and faulting it in again costs as much as hundreds of calls. So the
//! allowance for free memory starts small, and grows only when released pages are needed again.
//! A heap that is at its peak keeps much less, so that free memory adds little to the peak.

use crate::sync::{AtomicUsize, Relaxed};

const LEAST_ALLOWANCE: usize = 1 << 20;
/// What is added to it is at most twice the memory in use, or this if that is more.
const IDLE_ALLOWANCE: usize = 8 << 20;
/// At the peak it is this share of the heap, but at least `LEAST_AT_PEAK`.
const SHARE_AT_PEAK: usize = 32;
const LEAST_AT_PEAK: usize = 256 << 10;

/// The counts are estimates for a policy: nothing's safety rests on them.
pub(crate) struct Ledger {
    /// Bytes of slabs and large blocks that may be resident.
    committed: AtomicUsize,
    peak: AtomicUsize,
    /// The part of `committed` that is large blocks, and the most that it has been.
    large: AtomicUsize,
    large_peak: AtomicUsize,
    /// All the released bytes that were ever needed again.
    regrown: AtomicUsize,
    aged_at: AtomicUsize,
    /// Bytes that came back to bitmaps since their last sweep, less those taken again.
    surplus: AtomicUsize,
    /// Bytes added to the allowance.
    regret: AtomicUsize,
    /// All the bytes that ever entered quarantine.
    pub(super) quarantined: AtomicUsize,
}

impl Ledger {
    pub(crate) const fn new() -> Self {
        Self {
            committed: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            large: AtomicUsize::new(0),
            large_peak: AtomicUsize::new(0),
            regrown: AtomicUsize::new(0),
            aged_at: AtomicUsize::new(0),
            surplus: AtomicUsize::new(0),
            regret: AtomicUsize::new(0),
            quarantined: AtomicUsize::new(0),
        }
    }

    pub(crate) fn reset(&self) {
        let Self { committed, peak, regrown, aged_at, large, large_peak, surplus, regret, .. } =
            self;
        for count in [committed, peak, regrown, aged_at, large, large_peak, surplus, regret] {
            count.store(0, Relaxed);
        }
    }

    pub(crate) fn committed(&self) -> usize {
        self.committed.load(Relaxed)
    }

    /// Growth is the heap's clock: the bytes by which it passed its peak or regained its pages.
    pub(super) fn clock(&self) -> usize {
        self.peak().wrapping_add(self.regrown.load(Relaxed))
    }

    pub(crate) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub(crate) fn large_peak(&self) -> usize {
        self.large_peak.load(Relaxed)
    }

    pub(crate) fn surplus(&self) -> usize {
        self.surplus.load(Relaxed)
    }

    pub(crate) fn commit(&self, bytes: usize) {
        self.committed.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn uncommit(&self, bytes: usize) {
        self.committed.fetch_sub(bytes, Relaxed);
    }

    /// Notes that a large block's pages went from `old` bytes to `new`.
    pub(crate) fn change_large(&self, old: usize, new: usize) {
        let change = new.wrapping_sub(old);
        self.committed.fetch_add(change, Relaxed);
        let large = self.large.fetch_add(change, Relaxed).wrapping_add(change);
        self.large_peak.fetch_max(large, Relaxed);
    }

    pub(super) fn change_surplus(&self, old: usize, new: usize) {
        self.surplus.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// Notes that released bytes were needed again.
    pub(super) fn regret(&self, bytes: usize) {
        self.regrown.fetch_add(bytes, Relaxed);
        self.regret.store((self.regret.load(Relaxed) + bytes).min(self.most_allowed()), Relaxed);
    }

    fn in_use(&self) -> usize {
        self.committed().saturating_sub(self.surplus())
    }

    /// Whether the clock has advanced by `step` since this was last true.
    pub(crate) fn has_aged(&self, step: usize) -> bool {
        let now = self.clock();
        let has_aged = now.saturating_sub(self.aged_at.load(Relaxed)) >= step;
        if has_aged {
            self.aged_at.store(now, Relaxed);
        }
        has_aged
    }

    fn most_allowed(&self) -> usize {
        (2 * self.in_use()).max(IDLE_ALLOWANCE)
    }

    /// After slots came back: the surplus to sweep down to, if there is too much.
    #[inline]
    pub(crate) fn aim_after_free(&self) -> Option<usize> {
        let regret = self.regret.load(Relaxed).min(self.most_allowed());
        let allowance = LEAST_ALLOWANCE.max(self.in_use() / 2) + regret;
        (self.surplus() > allowance).then(|| {
            self.regret.store(regret - regret / 8, Relaxed);
            allowance / 2
        })
    }

    /// After memory was committed: the surplus to sweep down to, if the heap is at its peak.
    #[inline]
    pub(crate) fn aim_after_growth(&self) -> Option<usize> {
        let committed = self.committed();
        (committed > self.peak.load(Relaxed)).then(|| {
            self.peak.store(committed, Relaxed);
            (committed / SHARE_AT_PEAK).max(LEAST_AT_PEAK)
        })
    }
}
