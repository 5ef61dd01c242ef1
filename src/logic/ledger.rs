//! How much free memory a heap keeps resident.
//!
//! Giving a page back and faulting it in again costs as much as hundreds of calls, so a heap keeps its
//! empty pages for a moment, within these bounds.

const LEAST_ALLOWANCE: usize = 8 << 20;
const LEAST_STEP: usize = 128 << 10;
const LEAST_PERIOD: usize = 256 << 10;

/// The most bytes of empty pages that a heap keeps, when it has `resident` bytes with those.
//@ ensures result >= 8 << 20 && 2 * result + 1 >= resident && (result == 8 << 20 || 2 * result <= resident)
pub(crate) fn allowance(resident: usize) -> usize {
    (resident / 2).max(LEAST_ALLOWANCE)
}

/// How far a heap may pass its peak before it looks for empty pages again.
//@ ensures result >= 128 << 10 && result >= resident / 128 && (result == 128 << 10 || 128 * result <= resident)
pub(crate) fn step(resident: usize) -> usize {
    (resident / 128).max(LEAST_STEP)
}

/// A class is out of use if it was left alone while the heap's peak rose by this much.
//@ ensures result >= 256 << 10 && result >= peak / 32 && (result == 256 << 10 || 32 * result <= peak)
pub(crate) fn growth_period(peak: usize) -> usize {
    (peak / 32).max(LEAST_PERIOD)
}

/// The most bytes of pages that can be empty, if up to `empty` were before `slots` came back, and `free`
/// resident bytes are in no slot that is out. A slot touches at most two pages beyond its own length.
//@ requires slots <= 1 << 32 && slot_size <= MAX_SLOT_SIZE && is_page_size(page)
//@ ensures result <= free && (result == free || result == empty + slots * slot_size + 2 * slots * page)
pub(crate) fn most_empty(
    empty: usize,
    slots: usize,
    slot_size: usize,
    page: usize,
    free: usize,
) -> usize {
    empty.saturating_add(slots * (slot_size + 2 * page)).min(free)
}
