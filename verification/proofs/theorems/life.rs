//! One slot under any number of threads, by induction over their steps.
//!
//! A thread's only hold on a slot is a `Free` or a `Claimed` value, so the threads are described in
//! full by how many such values exist. Nothing bounds those counts but the proof. Each [`Action`]
//! is one atomic step by any thread, with any arguments, however stale or wrong.

use super::logic::bitmap;
use super::logic::class::CANARY_BYTES;
use super::logic::geometry::Geometry;
use super::logic::record::*;
use super::slots::are_disjoint;
use super::terms::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    /// In its region's bitmaps.
    number: usize,
    record: usize,
    /// `Free` values, in pools, delays, caches or threads' hands.
    free: usize,
    /// `Claimed` values.
    claimed: usize,
    /// Blocks that the program was given and has not given back.
    live: usize,
    retired: usize,
    /// Claims that succeeded since a block was last published.
    wins: usize,
    /// While the holder of the pin lock thinks that it has this slot: the record that it found, and
    /// the one that it wrote.
    pin: Option<(usize, usize)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Takes a slot from the bitmap, searching from this word.
    Draw(usize),
    /// Puts back the slot with this number, which may be another one.
    Return(usize),
    /// Parks the ready slots of a range, or makes its parked ones ready.
    Park(usize, usize),
    Unpark(usize, usize),
    /// Starts to make a block, which has this record.
    Take(usize),
    /// A `free` or `realloc`, valid or not, that loaded this record at any earlier time.
    Claim(usize),
    /// With the record, whose size may have changed, and the state.
    Publish(usize, usize),
    Release(bool),
    Retire,
    /// By a thread that loaded this record at any earlier time.
    Pin(usize),
    Unpin(bool),
}

/// The slot has one owner, and its record says which kind.
fn has_one_owner(slot: Slot, ready: &[u64], parked: &[u64]) -> bool {
    let (is_ready, is_parked) =
        (bitmap::contains(ready, slot.number), bitmap::contains(parked, slot.number));
    if is_ready && is_parked {
        return false;
    }
    let (now, is_in_bitmap) = (state(slot.record), is_ready || is_parked);
    let owners = (is_in_bitmap, slot.free, slot.claimed, slot.live, slot.retired);
    if now <= PINNED_FREE {
        owners == (true, 0, 0, 0, 0) || owners == (false, 1, 0, 0, 0)
    } else if now == CLAIMED {
        owners == (false, 0, 1, 0, 0)
    } else if now == RETIRED {
        owners == (false, 0, 0, 0, 1)
    } else {
        is_live(now) && owners == (false, 0, 0, 1, 0)
    }
}

/// A pinned record has a holder, who can put it back.
fn is_pin_held(slot: Slot) -> bool {
    let is_pinned = state(slot.record) == PINNED_FREE || state(slot.record) == PINNED_LIVE;
    let Some((found, written)) = slot.pin else { return !is_pinned };
    next(state(found), Step::Pin) == Some(state(written)) && (!is_pinned || slot.record == written)
}

fn invariant(slot: Slot, ready: &[u64], parked: &[u64]) -> bool {
    ready.len() <= MAX_WORDS
        && ready.len() == parked.len()
        && slot.number < 64 * ready.len()
        && has_one_owner(slot, ready, parked)
        && is_pin_held(slot)
        && slot.wins <= 1
        && (slot.live == 0 || slot.wins == 0)
}

/// `is_live` holds exactly while the program owns the block.
//@ requires invariant(slot, ready, parked)
pub fn is_live_is_owned(slot: Slot, ready: &[u64], parked: &[u64]) {
    assert!(is_live(state(slot.record)) == (slot.live == 1));
}

/// The base case: a slab is opened, whose slots have no bits yet and records of zero.
//@ requires ready.len() <= MAX_WORDS && ready.len() == parked.len() && !contains(parked, number)
//@ requires start <= number && number < end && end <= 64 * ready.len()
//@ ensures invariant(result, ready, parked)
pub fn open(ready: &mut [u64], parked: &[u64], start: usize, end: usize, number: usize) -> Slot {
    bitmap::insert_range(ready, start, end);
    Slot { number, record: 0, free: 0, claimed: 0, live: 0, retired: 0, wins: 0, pin: None }
}

/// A plain store by an owner, who names the state that it believes the record to be in. The belief
/// must lead to what the true state would.
//@ requires next(believed, step) != None && next(believed, step) == next(state(slot.record), step)
fn store(slot: Slot, record: usize, believed: usize, step: Step) -> usize {
    match next(believed, step) {
        Some(after) => with_state(record, after),
        None => record,
    }
}

/// A compare-and-swap, which gives the new record if it succeeds.
fn replace(slot: Slot, seen: usize, step: Step) -> Option<usize> {
    let after = with_state(seen, next(state(seen), step)?);
    if slot.record == seen { Some(after) } else { None }
}

/// The inductive step. It also says whether the action took place.
//@ requires invariant(slot, ready, parked)
//@ ensures invariant(result.0, ready, parked) && result.0.number == slot.number
// A refused action changes nothing.
//@ ensures !result.1 ==> result.0 == slot
//@ ensures forall |n: usize| !result.1 ==> contains(ready, n) == old(contains(ready, n))
//@ ensures forall |n: usize| !result.1 ==> contains(parked, n) == old(contains(parked, n))
// A claim wins just if the block is live, unpinned and as it was seen. Then no other can.
//@ ensures let Action::Claim(seen) = action ==> result.1 == (seen == slot.record && state(seen) >= LIVE)
//@ ensures let Action::Claim(_) = action && result.1 ==> slot.live == 1 && result.0.wins == 1
// Only a claim ends a block, and till then its size and offset stay.
//@ ensures slot.live == 1 && result.0.wins == 0 ==> result.0.live == 1
//@ ensures slot.live == 1 ==> result.0.record / STATES == slot.record / STATES
// A slot never comes back from retirement.
//@ ensures result.0.retired >= slot.retired
pub fn act(mut slot: Slot, ready: &mut [u64], parked: &mut [u64], action: Action) -> (Slot, bool) {
    let ours = slot.number;
    match action {
        Action::Draw(index) => {
            let Some(number) = bitmap::take_first(ready, index) else { return (slot, false) };
            if number == ours {
                slot.free += 1;
            }
        }
        Action::Return(number) if number < 64 * ready.len() => {
            if number == ours {
                if slot.free == 0 {
                    return (slot, false);
                }
                slot.free -= 1;
            }
            bitmap::insert(ready, number);
        }
        Action::Park(start, end) if end <= 64 * ready.len() => {
            bitmap::move_range(ready, parked, start, end)
        }
        Action::Unpark(start, end) if end <= 64 * ready.len() => {
            bitmap::move_range(parked, ready, start, end)
        }
        Action::Take(record) if slot.free > 0 => {
            slot.record = store(slot, record, WIPED, Step::Take);
            slot.free -= 1;
            slot.claimed += 1;
        }
        Action::Claim(seen) => {
            let Some(record) = replace(slot, seen, Step::Claim) else { return (slot, false) };
            slot.record = record;
            slot.live -= 1;
            slot.claimed += 1;
            slot.wins += 1;
        }
        Action::Publish(record, live) if slot.claimed > 0 && LIVE <= live && live < STATES => {
            slot.record = store(slot, record, CLAIMED, Step::Publish(live));
            slot.claimed -= 1;
            slot.live += 1;
            slot.wins = 0;
        }
        Action::Release(is_wiped) if slot.claimed > 0 => {
            slot.record = store(slot, slot.record, CLAIMED, Step::Release(is_wiped));
            assert!((state(slot.record) == WIPED) == is_wiped && state(slot.record) != UNUSED);
            slot.claimed -= 1;
            slot.free += 1;
        }
        Action::Retire if slot.claimed > 0 => {
            slot.record = store(slot, slot.record, CLAIMED, Step::Retire);
            slot.claimed -= 1;
            slot.retired += 1;
        }
        Action::Pin(seen) if slot.pin == None => {
            let Some(record) = replace(slot, seen, Step::Pin) else { return (slot, false) };
            slot.record = record;
            slot.pin = Some((seen, record));
        }
        Action::Unpin(saw_damage) => {
            let Some((found, written)) = slot.pin else { return (slot, false) };
            if let Some(record) = replace(slot, written, Step::Unpin(state(found), saw_damage)) {
                let now = state(record);
                assert!(if saw_damage {
                    is_damaged(now) || now == DIRTY
                } else {
                    now == state(found)
                });
                slot.record = record;
            }
            slot.pin = None;
        }
        _ => return (slot, false),
    }
    (slot, true)
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    slab: usize,
    slot: usize,
    offset: usize,
    size: usize,
}

//@ requires is_bounded(geometry)
fn is_in_slot(geometry: Geometry, block: Block) -> bool {
    is_slot(geometry, block.slab, block.slot)
        && block.offset.saturating_add(block.size) <= geometry.slot_size - CANARY_BYTES
}

/// Blocks in different slots share no byte, and nor do their canaries. `blocks::fits` puts each inside its
/// slot. That two live blocks are in different slots is what [`act`] shows, for the model.
//@ requires is_geometry(geometry, page) && is_in_slot(geometry, a) && is_in_slot(geometry, b)
//@ requires a.slab < b.slab || a.slab == b.slab && a.slot < b.slot
pub fn blocks_of_different_slots_are_disjoint(geometry: Geometry, page: usize, a: Block, b: Block) {
    are_disjoint(geometry, page, (a.slab, a.slot), (b.slab, b.slot));
    let end = geometry.offset_of(a.slab, a.slot) + a.offset + a.size + CANARY_BYTES;
    assert!(end <= geometry.offset_of(b.slab, b.slot) + b.offset);
}
