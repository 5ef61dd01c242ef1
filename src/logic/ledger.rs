//! How much free memory a heap keeps resident.
//!
//! Giving a page back and faulting it in again costs as much as hundreds of calls, so a heap keeps its
//! empty pages for a moment, within these bounds.

const LEAST_ALLOWANCE: usize = 8 << 20;
const LEAST_STEP: usize = 128 << 10;
const LEAST_STRIDE: usize = 256 << 10;

/// The most bytes of empty pages that a heap keeps, when it has `resident` bytes with those.
//@ ensures result >= 8 << 20 && 2 * result + 1 >= resident && (result == 8 << 20 || 2 * result <= resident)
pub(crate) fn allowance(resident: usize) -> usize {
    (resident / 2).max(LEAST_ALLOWANCE)
}

/// How far a heap may pass its peak before it looks for empty pages again.
pub(crate) fn step(resident: usize) -> usize {
    (resident / 128).max(LEAST_STEP)
}

/// A class is out of use if it was left alone while the heap's peak rose by this much.
pub(crate) fn stride(peak: usize) -> usize {
    (peak / 32).max(LEAST_STRIDE)
}

/// The most bytes of pages that can be empty, if up to `empty` were before `slots` came back, and `free`
/// resident bytes are in no slot that is out. A slot touches at most two pages beyond its own length.
//@ requires slots <= 1 << 32 && slot_size <= MAX_SLOT_SIZE && is_page_size(page)
//@ ensures result <= free && (result == free || result >= empty)
pub(crate) fn most_empty(
    empty: usize,
    slots: usize,
    slot_size: usize,
    page: usize,
    free: usize,
) -> usize {
    empty.saturating_add(slots * (slot_size + 2 * page)).min(free)
}
