//! Looking for damage in slots, including those that other threads are using.
//!
//! Another thread's slot may be freed, wiped and handed out again while we read it, and its record
//! may end up as it began. So a first look proves nothing. If it finds something, we *pin* the
//! record, which only the holder of [`PINS`] may do, and look again:
//!
//! - A thread that frees or resizes a pinned block is refused, waits for the lock, and tries again.
//! - A thread that hands out a free slot verifies it for itself, and then overwrites any pin before
//!   it writes to the slot, so we notice that the pin is gone.
//!
//! Both looks read through `racy`.

use super::lock::Lock;
use super::record_cell::RecordCell;
use super::region::Place;
use super::slot::{Claimed, Free, verified_range};
use super::{bytes, racy};
use crate::block::Block;
use crate::logic::geometry::Position;
use crate::logic::record::{self, Step};
use crate::mode::Mode;
use crate::sync::{Acquire, fence};

/// The slots that are checked when one is freed, by their distance from it.
const NEIGHBORS: [isize; 4] = [-2, -1, 1, 2];

/// Held while a record is pinned.
pub(super) static PINS: Lock<()> = Lock::new(());

/// A byte that was written where it must not be.
#[derive(Clone, Copy)]
pub(crate) struct Damage {
    pub(crate) address: usize,
    /// The slot's block, as it was then, unless it never had one.
    pub(crate) block: Option<Block>,
}

/// Returns once the pins that exist now are gone, or with `false` if they are this thread's.
pub(crate) fn wait_for_pins() -> bool {
    PINS.lock_unless_held().is_some()
}

/// The address of a byte that is not zero among those that are verified in a free slot.
///
/// # Safety
/// The slot stays mapped, and its slab open.
unsafe fn stray_write(place: &Place, record: usize, mode: Mode) -> Option<usize> {
    let (from, len) = verified_range(record, place.cell.shape, mode);
    let (start, words) = (place.base.wrapping_sub(1).wrapping_add(from), len / 8);
    // SAFETY: the verified bytes lie inside the slot, and there are none in an inaccessible one.
    unsafe {
        let word = (0..words).find(|word| racy::read_word(start.addr() + 8 * word) != 0);
        let at =
            (8 * word.unwrap_or(words)..len).find(|&at| racy::read_byte(start.add(at)) != 0)?;
        Some(start.addr() + at)
    }
}

/// The address of a damaged canary byte of a live block, or with `freed_too`, of a byte that was
/// written in a wiped slot. Under a race it is only a hint.
///
/// # Safety
/// The slot stays mapped, and its slab open. `record` is or was its record.
#[inline(always)]
unsafe fn look(place: &Place, record: usize, freed_too: bool, mode: Mode) -> Option<usize> {
    // SAFETY: as the caller promised.
    unsafe {
        match record::state(record) {
            record::WIPED if freed_too => stray_write(place, record, mode),
            state @ record::LIVE.. if !record::is_damaged(state) => {
                let (cell, stateless) = (place.cell, record::with_state(record, 0));
                cell.extent(stateless, cell.bounds(record), place.base).damage(mode)
            }
            _ => None,
        }
    }
}

/// Confirms what [`look`] finds, and marks the record so that it is found once. Whichever list
/// holds a free slot keeps it.
///
/// # Safety
/// The slot stays mapped, and its slab open.
pub(super) unsafe fn check(place: &Place, freed_too: bool, mode: Mode) -> Option<Damage> {
    let found = place.cell.load();
    // SAFETY: as the caller promised.
    let look = || unsafe { look(place, found, freed_too, mode) };
    look()?;
    let (_pins, state) = (PINS.lock_unless_held()?, record::state(found));
    let pinned = record::next(state, Step::Pin)?;
    if !place.cell.replace(found, record::with_state(found, pinned)) {
        return None;
    }
    let damage = look().map(|address| Damage { address, block: place.block_in(found) });
    // Pairs with the fence between taking a slot and writing to it.
    fence(Acquire);
    let after = record::next(pinned, Step::Unpin(state, damage.is_some()))?;
    let [pinned, after] = [pinned, after].map(|state| record::with_state(found, state));
    if place.cell.replace(pinned, after) { damage } else { None }
}

/// The slot this many steps from one, if its slab has that.
fn neighbor(own: Place, steps: isize) -> Option<Place> {
    let Position { slab, index, .. } = own.position;
    let (index, slots) = (index.wrapping_add_signed(steps), own.region.geometry.slots_per_slab);
    let (shape, position) = (own.cell.shape, Position { index, ..own.position });
    (index.wrapping_sub(slab * slots) < slots).then(|| {
        // SAFETY: the region has a record for each slot of the slab.
        let address = unsafe { own.cell.address.offset(steps * shape.width() as isize) };
        let base = own.base.wrapping_offset(steps * shape.slot_size() as isize);
        Place { cell: RecordCell { address, shape }, base, position, ..own }
    })
}

impl Claimed {
    #[inline(always)]
    pub(crate) fn may_have_damaged_neighbor(&self, mode: Mode) -> bool {
        let Free { base, cell } = self.slot;
        // Canaries lie where slots meet, and these cache misses can overlap.
        for steps in [-2, -1, 2, 3] {
            bytes::prefetch(base.wrapping_offset(steps * cell.shape.slot_size() as isize - 2));
        }
        let Some(own) = Place::of(base.addr()) else { return false };
        for steps in NEIGHBORS {
            let Some(at) = neighbor(Place { cell, ..own }, steps) else { continue };
            // SAFETY: the claimed slot keeps its slab from being closed or unmapped.
            if unsafe { look(&at, at.cell.load(), false, mode) }.is_some() {
                return true;
            }
        }
        false
    }

    pub(crate) fn check_neighbors(&self, mode: Mode) -> Option<Damage> {
        let own = Place::of(self.slot.base())?;
        // SAFETY: as above.
        let check = |steps| unsafe { check(&neighbor(own, steps)?, false, mode) };
        NEIGHBORS.into_iter().find_map(check)
    }
}

impl Free {
    /// Describes what makes the slot [written](Self::is_unwritten).
    #[cold]
    pub(crate) fn damage(&self, mode: Mode) -> Option<Damage> {
        let place = Place::of(self.base())?;
        // A check of the whole heap may mark the record meanwhile, so it is read once.
        let record = place.cell.load();
        // SAFETY: the slot is ours.
        let address = unsafe { stray_write(&place, record, mode) }?;
        Some(Damage { address, block: place.block_in(record) })
    }

    /// As a check of the whole heap does to this slot.
    pub(crate) fn check(&self, mode: Mode) -> Option<Damage> {
        // SAFETY: the slot is ours.
        unsafe { check(&Place::of(self.base())?, true, mode) }
    }
}
