//! How much free memory a heap keeps resident.
//!
//! Giving a page back and faulting it in again costs as much as hundreds of calls. So the
//! allowance starts small, and grows only when released pages are needed again. A heap that is at
//! its peak keeps much less, so that free memory adds little to the peak.

const LEAST_ALLOWANCE: usize = 1 << 20;
/// What refaults add to it is at most twice the memory in use, or this if that is more.
const IDLE_ALLOWANCE: usize = 8 << 20;
const SHARE_AT_PEAK: usize = 32;
const LEAST_AT_PEAK: usize = 256 << 10;

/// The part of `refaulted` bytes that counts towards the allowance.
pub(crate) fn credit(in_use: usize, refaulted: usize) -> usize {
    refaulted.min(in_use.saturating_mul(2).max(IDLE_ALLOWANCE))
}

/// The free bytes that may stay resident after frees.
pub(crate) fn allowance(in_use: usize, refaulted: usize) -> usize {
    (in_use / 2).max(LEAST_ALLOWANCE).saturating_add(credit(in_use, refaulted))
}

/// The same, when the heap has just passed its peak.
pub(crate) fn allowance_at_peak(resident: usize) -> usize {
    (resident / SHARE_AT_PEAK).max(LEAST_AT_PEAK)
}
