//! Records read back what was written, in every state.

use super::logic::class::{MAX_REACH, QUANTUM};
use super::logic::record::*;

//@ requires size + CANARY_BYTES <= slot_size && slot_size <= size + CANARY_BYTES + MAX_SLACK
//@ requires first < STATES && second < STATES
pub fn narrow_reads_back(size: usize, slot_size: usize, first: usize, second: usize) {
    let record = with_state(with_state(narrow(size, slot_size), first), second);
    assert!(record < 1 << 8 && state(record) == second);
    // The slot has a canary, the block and the room after it.
    assert!(1 + size + narrow_room(record) == slot_size);
}

//@ requires size < SMALL_LIMIT && first < STATES && second < STATES
//@ requires offset < MAX_REACH && offset % QUANTUM == 0 || offset < MAX_ALIGN && offset % 64 == 48
pub fn wide_reads_back(size: usize, offset: usize, first: usize, second: usize) {
    let record = with_state(with_state(wide(size, offset), first), second);
    assert!(record < 1 << 32 && state(record) == second);
    assert!(wide_size(record) == size);
    // The solver needs these two steps.
    let code = record / STATES % CODES;
    assert!(record % (FINE_CODES * STATES) / STATES == code % FINE_CODES);
    assert!(code == if offset < MAX_REACH { offset / QUANTUM } else { FINE_CODES + offset / 64 });
    assert!(wide_offset(record) == offset);
}

/// A live state is made of a family, or `DAMAGED`, and perhaps `SAMPLED`.
//@ requires family <= DAMAGED
pub fn live_states_read_back(family: usize, sampled: bool) {
    let live = LIVE + family + if sampled { SAMPLED } else { 0 };
    assert!(live < STATES && is_live(live));
    assert!(is_damaged(live) == (family == DAMAGED) && is_sampled(live) == sampled);
    assert!(is_plainly_live(live) == (family != DAMAGED && !sampled));
}

//@ requires other < LIVE
pub fn other_states_have_no_marks(other: usize) {
    assert!(!is_damaged(other) && !is_sampled(other) && !is_plainly_live(other));
}
