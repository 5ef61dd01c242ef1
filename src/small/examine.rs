//! Looking for damage in slots, including those that other threads are using.
//!
//! Another thread's slot may be freed, wiped and handed out again while we read it, and its record
//! may end up as it began. So a first look proves nothing. If it finds something, we *pin* the
//! record, which only the holder of [`PINS`] may do, and look again:
//!
//! - A thread that frees or resizes a pinned block waits for the lock.
//! - A thread that hands out a free slot verifies it for itself, and then overwrites any pin before
//!   it writes to the slot, so we notice that the pin is gone.
//!
//! These looks are plain loads that can race with the owner's stores, which Rust's memory model
//! does not allow for. What they read decides no address and no length.

use super::life::Claimed;
use crate::block::Block;
use crate::bytes;
use crate::class::{Class, NARROW_LIMIT};
use crate::fault::{Detail, Fault, FaultKind};
use crate::record::{Record, RecordCell, State};
use crate::region::Place;
use crate::sync::{Acquire, fence};
use crate::sys::Lock;

/// Held while a record is pinned.
pub(crate) static PINS: Lock<()> = Lock::new(());

pub(super) const PINNED: Record = Record::bare(State::Pinned);

#[cold]
pub(crate) fn wait_for_pins() {
    drop(PINS.lock());
}

/// Reads a record, waiting out a pin.
pub(crate) fn settled_record(place: &Place) -> Record {
    settled(place.record)
}

#[inline(always)]
pub(super) fn settled(cell: RecordCell) -> Record {
    loop {
        match cell.load() {
            PINNED => wait_for_pins(),
            record => return record,
        }
    }
}

/// The address of a byte that was written while a slot was free, among the `verify` bytes from
/// the start of its last block.
///
/// # Safety
/// The slot at `base`, of `class`, is accessible.
#[inline(always)]
pub(super) unsafe fn first_stray_write(
    base: usize,
    class: Class,
    last: Record,
    verify: usize,
) -> Option<usize> {
    let (start, len) = match last.state {
        State::Wiped | State::Unused if class.is_narrow() && verify >= NARROW_LIMIT => {
            (base - 1, class.slot_size())
        }
        State::Wiped => (base + last.offset, last.size.min(verify)),
        _ => return None,
    };
    // SAFETY: the range lies inside the slot.
    unsafe { bytes::first_nonzero(start, len) }.map(|at| start + at)
}

/// The fault for a write to a free slot, which last held `block`.
pub(super) fn stray_write(block: Option<Block>, address: usize) -> Fault {
    match block {
        Some(block) => {
            let offset = address.wrapping_sub(block.address) as isize;
            block.fault(FaultKind::WriteAfterFree, offset, Detail::None)
        }
        None => Fault::with_detail(FaultKind::Overflow, address, Detail::FreeSlot),
    }
}

pub(super) fn damage(place: Place, record: Record, offset: isize, detail: Detail) -> Fault {
    let unknown = Fault::new(FaultKind::Overflow, place.base);
    place.block(record).map_or(unknown, |block| block.damage(offset, detail))
}

/// Checks the canaries of a slot's block, if it has a live one, and marks it if they are damaged.
///
/// # Safety
/// The slot stays accessible during the call, and its heap has canaries.
#[inline]
pub(crate) unsafe fn check_live(place: Place, detail: Detail) -> Result<(), Fault> {
    let record = place.record.load();
    // SAFETY: the slot is accessible, and whatever a race makes us read is only a hint.
    let look = || unsafe { place.extent(record).damage() };
    if !matches!(record.state, State::Live(_)) || look().is_none() {
        return Ok(());
    }
    let _pins = PINS.lock();
    if !place.record.replace(record, PINNED) {
        return Ok(());
    }
    let fault = look().map(|offset| damage(place, record, offset, detail));
    place.record.store(if fault.is_some() { record.with(State::Damaged) } else { record });
    fault.map_or(Ok(()), Err)
}

/// Checks that a slot that was wiped is still zero. If it isn't, it is marked as not wiped, so
/// that it is reported once. Whichever list holds it keeps it.
///
/// # Safety
/// The slot stays accessible during the call.
pub(crate) unsafe fn check_freed(place: Place) -> Result<(), Fault> {
    let (record, class) = (place.record.load(), place.region.class());
    // SAFETY: the slot is accessible, and whatever a race makes us read is only a hint.
    let look = || unsafe { first_stray_write(place.base, class, record, usize::MAX) };
    if record.state != State::Wiped || look().is_none() {
        return Ok(());
    }
    let _pins = PINS.lock();
    if !place.record.replace(record, PINNED) {
        return Ok(());
    }
    let fault = look().map(|address| stray_write(place.block(record), address));
    // Pairs with the fence between claiming a slot and writing to it.
    fence(Acquire);
    let after = if fault.is_some() { record.with(State::Dirty) } else { record };
    if place.record.replace(PINNED, after) { fault.map_or(Ok(()), Err) } else { Ok(()) }
}

/// Checks the two slots on each side of a claimed one, as far as its slab goes. The heap has
/// canaries.
pub(crate) fn check_neighbors(claimed: &Claimed) -> Result<(), Fault> {
    let place = claimed.place();
    if claimed.size() == 0 {
        return Ok(());
    }
    let (own, geometry) = (place.position.slot, place.region.geometry());
    let first_base = place.base - own * geometry.slot_size;
    (own.saturating_sub(2)..geometry.slots_per_slab.min(own + 3))
        .filter(|&slot| slot != own)
        .filter_map(|slot| place.region.place(first_base + slot * geometry.slot_size))
        // SAFETY: the claimed slot keeps its slab from being closed or unmapped.
        .try_for_each(|neighbor| unsafe { check_live(neighbor, Detail::Neighbor) })
}
