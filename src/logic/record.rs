//! Records: what is known of each block, kept where the program can't overwrite it.
//!
//! | Width | Bits, from the top |
//! |---|---|
//! | narrow, 1 byte | slack, which is the slot size less the block size less 2 (4), state (4) |
//! | wide, 4 bytes | block size (17), code of the offset (11), state (4) |
//!
//! A freed slot keeps the size and offset of its last block. [`next`] has the life of a record.

use super::class::{CANARY_BYTES, MAX_REACH, QUANTUM};

/// Never handed out.
pub(crate) const UNUSED: usize = 0;
/// Freed and zeroed.
pub(crate) const WIPED: usize = 1;
/// Freed with its contents.
pub(crate) const DIRTY: usize = 2;
/// Wiped, and being examined by the holder of the pin lock.
pub(crate) const PINNED_FREE: usize = 3;
/// Live, and being examined by the holder of the pin lock.
pub(crate) const PINNED_LIVE: usize = 4;
/// Being handed out, resized or freed by one thread.
pub(crate) const CLAIMED: usize = 5;
/// Out of use for good, after damage.
pub(crate) const RETIRED: usize = 6;
/// This and all higher states are live. They add a family or [`DAMAGED`], and [`SAMPLED`].
pub(crate) const LIVE: usize = 8;
/// In place of a family: damage has been reported, and the slot is retired when it is freed.
pub(crate) const DAMAGED: usize = 3;
/// The profiler wants to hear of the block's end.
pub(crate) const SAMPLED: usize = 4;
pub(crate) const STATES: usize = 16;

/// The most slack that a narrow record can hold.
pub(crate) const MAX_SLACK: usize = 15;

/// What a thread can do to a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// The owner of a free slot starts to make a block in it. That overrides a pin.
    Take,
    /// Any thread takes a block from the program, by compare-and-swap.
    Claim,
    /// The claimant gives the block to the program, in this live state.
    Publish(usize),
    /// The claimant frees the block, and says whether it wiped it.
    Release(bool),
    /// The claimant takes the slot out of use.
    Retire,
    /// Any thread that holds the pin lock stops the record from changing, by compare-and-swap.
    Pin,
    /// That thread lets go, by compare-and-swap. It gives the state that it found, and whether it
    /// saw damage.
    Unpin(usize, bool),
}

/// The state after a step, or `None` if the step is refused.
#[inline(always)]
pub(crate) fn next(state: usize, step: Step) -> Option<usize> {
    match step {
        Step::Take if state <= PINNED_FREE => Some(CLAIMED),
        Step::Claim if state >= LIVE => Some(CLAIMED),
        Step::Publish(live) if state == CLAIMED && live >= LIVE && live < STATES => Some(live),
        Step::Release(is_wiped) if state == CLAIMED => Some(if is_wiped { WIPED } else { DIRTY }),
        Step::Retire if state == CLAIMED => Some(RETIRED),
        Step::Pin if state == WIPED => Some(PINNED_FREE),
        Step::Pin if state >= LIVE => Some(PINNED_LIVE),
        Step::Unpin(_, is_damaged) if state == PINNED_FREE => {
            Some(if is_damaged { DIRTY } else { WIPED })
        }
        Step::Unpin(live, is_damaged) if state == PINNED_LIVE && live >= LIVE && live < STATES => {
            Some(if is_damaged { live - live % 4 + DAMAGED } else { live })
        }
        _ => None,
    }
}

/// Whether the program owns the block.
pub(crate) fn is_live(state: usize) -> bool {
    state >= LIVE || state == PINNED_LIVE
}

/// Whether it is live, and neither pinned, damaged nor sampled.
pub(crate) fn is_plainly_live(state: usize) -> bool {
    state >= LIVE && state < LIVE + DAMAGED
}

pub(crate) fn is_damaged(state: usize) -> bool {
    state >= LIVE && state % 4 == DAMAGED
}

pub(crate) fn is_sampled(state: usize) -> bool {
    state >= LIVE + SAMPLED
}

/// The state of a record of either width.
pub(crate) fn state(record: usize) -> usize {
    record % STATES
}

/// The same record in another state.
//@ requires state < STATES
pub(crate) fn with_state(record: usize, state: usize) -> usize {
    record / STATES * STATES + state
}

/// A narrow record with no state yet, for a block that leaves at most [`MAX_SLACK`].
//@ requires size + CANARY_BYTES <= slot_size && slot_size <= size + CANARY_BYTES + MAX_SLACK
pub(crate) fn narrow(size: usize, slot_size: usize) -> usize {
    (slot_size - CANARY_BYTES - size) * STATES
}

/// The bytes of a narrow record's slot that come after the block.
pub(crate) fn narrow_room(record: usize) -> usize {
    record / STATES + 1
}

/// The codes below this count offsets in steps of 16 bytes. Longer offsets come only from
/// alignment, and so end 16 bytes short of a multiple of 64.
pub(crate) const FINE_CODES: usize = MAX_REACH / QUANTUM;
pub(crate) const CODES: usize = 2 * FINE_CODES;

/// A wide record with no state yet, for a size below 2^17 and an offset below 2^16.
//@ requires size < 1 << 17 && offset < 1 << 16
pub(crate) fn wide(size: usize, offset: usize) -> usize {
    let code = if offset < MAX_REACH { offset / QUANTUM } else { FINE_CODES + offset / 64 };
    (size * CODES + code) * STATES
}

pub(crate) fn wide_size(record: usize) -> usize {
    record / STATES / CODES
}

#[inline(always)]
pub(crate) fn wide_offset(record: usize) -> usize {
    let is_fine = record / STATES % CODES < FINE_CODES;
    if is_fine { record % (FINE_CODES * STATES) / STATES * QUANTUM } else { long_offset(record) }
}

#[cold]
#[inline]
fn long_offset(record: usize) -> usize {
    record % (FINE_CODES * STATES) / STATES * 64 + 48
}
