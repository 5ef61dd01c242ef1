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

/// What each predicate says of each of the sixteen states. `life::is_live_is_owned` ties the first to the
/// slot's owner.
//@ requires state < STATES
pub fn predicates_mean(state: usize) {
    assert!(is_live(state) == (state == PINNED_LIVE || next(state, Step::Claim) != None));
    assert!(is_live(state) == (state == 4 || 8 <= state));
    assert!(is_plainly_live(state) == (8 <= state && state <= 10));
    assert!(is_damaged(state) == (state == 11 || state == 15));
    assert!(is_sampled(state) == (12 <= state));
}

/// Each step is refused in every state but those that it is for.
//@ requires state < STATES
pub fn steps_are_refused(state: usize, other: usize, flag: bool) {
    let is_free = state == UNUSED || state == WIPED || state == DIRTY || state == PINNED_FREE;
    let is_live_state = LIVE <= other && other < STATES;
    assert!((next(state, Step::Take) != None) == is_free);
    assert!((next(state, Step::Publish(other)) != None) == (state == CLAIMED && is_live_state));
    assert!((next(state, Step::Release(flag)) != None) == (state == CLAIMED));
    assert!((next(state, Step::Retire) != None) == (state == CLAIMED));
    assert!((next(state, Step::Pin) != None) == (state == WIPED || state >= LIVE));
    let may_unpin = state == PINNED_FREE || state == PINNED_LIVE && is_live_state;
    assert!((next(state, Step::Unpin(other, flag)) != None) == may_unpin);
}

/// Marking a block as damaged keeps its sample.
//@ requires LIVE <= live && live < STATES
pub fn damage_keeps_the_sample(live: usize) {
    if let Some(after) = next(PINNED_LIVE, Step::Unpin(live, true)) {
        assert!(is_damaged(after) && is_sampled(after) == is_sampled(live));
    }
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
