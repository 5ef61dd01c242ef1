//! The life of a slot: handed out, claimed, then resized or wiped.
//!
//! This is the general form, for every class and all options. `quick` has the short form.

use super::examine;
use super::pool::Slot;
use super::quick::Cell;
use crate::block::Block;
use crate::bytes;
use crate::canary::Extent;
use crate::class::{CANARY_BYTES, Class, QUANTUM};
use crate::fault::{Detail, Fault, FaultKind};
use crate::mode::{Claim, Mode, Request};
use crate::record::{NARROW_SLACK, Record, RecordCell, State};
use crate::region::Place;
use crate::sync::{AtomicU8, AtomicU32, Release, fence};

impl Slot {
    /// # Safety
    /// The slot came from a shelf of a class with this width of record.
    #[inline(always)]
    pub(crate) unsafe fn cell_as<C: Cell>(self) -> &'static C {
        // SAFETY: the shelf took the address from a region's records, which are never freed.
        unsafe { &*(self.record as *const C) }
    }

    /// # Safety
    /// The slot came from a shelf of `class`.
    #[inline(always)]
    unsafe fn cell(self, class: Class) -> RecordCell {
        // SAFETY: as in `cell_as`. The class decides the width.
        unsafe {
            if class.is_narrow() {
                RecordCell::Narrow { cell: self.cell_as(), slot_size: class.slot_size() }
            } else {
                RecordCell::Wide(self.cell_as())
            }
        }
    }
}

impl Place {
    #[inline(always)]
    pub(crate) fn extent(&self, record: Record) -> Extent {
        let limit = self.base + self.region.geometry().slot_size - 1;
        Extent { block: self.base + record.offset, size: record.size, limit }
    }

    pub(crate) fn block(&self, record: Record) -> Option<Block> {
        record.state.has_block().then(|| Block {
            address: self.base + record.offset,
            size: record.size,
            state: record.state,
            history: self.history(),
            heap: self.region.owner().heap,
        })
    }
}

/// Makes a block in a drawn slot. A slot that was written while it was free is retired instead.
///
/// # Safety
/// The slot was drawn from `class`, which has room for the request, and is the caller's alone.
#[inline(always)]
pub(crate) unsafe fn hand_out(
    drawn: Slot,
    class: Class,
    request: Request,
    mode: Mode,
) -> Result<usize, Fault> {
    let ((slot, lot), slot_size) = (drawn.split(), class.slot_size());
    let step = request.align.max(QUANTUM);
    let block = ((slot.base + request.align - 1) & !(request.align - 1)) + lot * step;
    let extent = Extent { block, size: request.size, limit: slot.base + slot_size - 1 };
    let record = Record {
        state: State::Live(request.family),
        size: request.size,
        offset: block - slot.base,
    };
    // SAFETY: the slot is ours, and every range below lies inside it. Only slots of the zero class
    // are inaccessible.
    unsafe {
        let cell = slot.cell(class);
        if class != Class::ZERO {
            let last = examine::settled(cell);
            if let Some(address) = examine::first_stray_write(slot.base, class, last, mode.verify())
            {
                return Err(retire_written(cell, last, slot.base, address));
            }
            // Tell a check of the whole heap that the zeros are about to go.
            cell.store(record.with(State::Claimed));
            fence(Release);
            if request.zeroed {
                zero(extent, last.state == State::Unused);
            }
            if mode.canary() {
                extent.plant();
            }
        }
        cell.store(record);
    }
    Ok(block)
}

/// Zeroes a new block. In a slot that was never used, whole pages are as the kernel gave them.
///
/// # Safety
/// The block is accessible, and the caller's alone.
#[inline]
pub(crate) unsafe fn zero(extent: Extent, is_fresh: bool) {
    let (start, end) = (extent.block, extent.block + extent.size);
    let (first_page, last_page) = (start.next_multiple_of(4096), end & !4095);
    // SAFETY: the ranges lie inside the block, which the caller owns.
    unsafe {
        if is_fresh && first_page < last_page {
            bytes::wipe(start, first_page - start);
            bytes::wipe(last_page, end - last_page);
        } else {
            bytes::wipe(start, extent.size);
        }
    }
}

#[cold]
fn retire_written(cell: RecordCell, last: Record, base: usize, address: usize) -> Fault {
    cell.store(Record::bare(State::Retired));
    examine::stray_write(Place::of(base).and_then(|place| place.block(last)), address)
}

/// A block whose record this thread changed from live to claimed, so that nobody else may use it.
#[must_use]
pub(crate) struct Claimed {
    place: Place,
    /// As it was while live.
    record: Record,
}

/// Takes the block at `address` from the program, and checks its canaries. `is_alone` says that
/// the process has one thread. After a fault the block is as it was, but marked if it is damaged.
#[inline(always)]
pub(crate) fn claim(
    place: Place,
    address: usize,
    claim: Claim,
    mode: Mode,
    is_alone: bool,
) -> Result<Claimed, Fault> {
    let record = loop {
        let record = place.record.load();
        let is_sound = matches!(record.state, State::Live(f) if claim.family.is_none_or(|c| c == f))
            && place.base + record.offset == address
            && claim.size.is_none_or(|size| size == record.size);
        if !is_sound && !may_claim(place, record, address, claim)? {
            continue;
        }
        if is_alone {
            place.record.store(record.with(State::Claimed));
            break record;
        }
        if place.record.replace(record, record.with(State::Claimed)) {
            if place.region.era() != place.era {
                // The address's region was unmapped meanwhile, and this is a later one's record.
                place.record.replace(record.with(State::Claimed), record);
                return Err(Fault::with_detail(FaultKind::InvalidFree, address, Detail::Foreign));
            }
            break record;
        }
    };
    if mode.canary() && record.size != 0 && record.state != State::Damaged {
        // SAFETY: the slot is ours, and accessible since its block is not empty.
        if let Some(offset) = unsafe { place.extent(record).damage() } {
            return Err(mark_damaged(place, record, offset));
        }
    }
    Ok(Claimed { place, record })
}

/// Decides on a record that is not plainly live. `false` means that it should be read again.
#[cold]
fn may_claim(place: Place, record: Record, address: usize, claim: Claim) -> Result<bool, Fault> {
    match (place.block(record), record.state) {
        (Some(block), _) => block.refusal(address, claim).map_or(Ok(true), Err),
        (None, State::Pinned) => {
            examine::wait_for_pins();
            Ok(false)
        }
        (None, State::Retired) => Err(Fault::new(FaultKind::DoubleFree, address)),
        (None, _) => {
            Err(Fault::with_detail(FaultKind::InvalidFree, address, Detail::NeverHandedOut))
        }
    }
}

#[cold]
fn mark_damaged(place: Place, record: Record, offset: isize) -> Fault {
    let fault = examine::damage(place, record, offset, Detail::None);
    place.record.store(record.with(State::Damaged));
    fault
}

impl Claimed {
    pub(crate) fn place(&self) -> &Place {
        &self.place
    }

    pub(crate) fn size(&self) -> usize {
        self.record.size
    }

    /// Gives the block back to the program.
    pub(crate) fn restore(self) {
        self.place.record.store(self.record);
    }

    /// Gives the block back with a new size, if its slot suits that.
    #[inline(always)]
    pub(crate) fn resize(self, request: Request, mode: Mode) -> Result<(), Self> {
        let (old, slot_size) =
            (self.place.extent(self.record), self.place.region.geometry().slot_size);
        let is_snug = match self.place.record {
            RecordCell::Narrow { .. } => AtomicU8::is_snug(request.size, old.size, slot_size),
            RecordCell::Wide(_) => AtomicU32::is_snug(request.size, old.size, slot_size),
        };
        let fits = request.size < old.limit - old.block && old.block & (request.align - 1) == 0;
        if !(fits && is_snug) || old.size == 0 || self.record.state == State::Damaged {
            return Err(self);
        }
        // SAFETY: the slot is ours and accessible, and the new size fits it.
        unsafe { old.resize(request.size, mode) };
        let state = State::Live(request.family);
        self.place.record.store(Record { state, size: request.size, ..self.record });
        Ok(())
    }

    /// Frees the block, and returns its slot unless that is retired.
    #[inline(always)]
    pub(crate) fn free(self, mode: Mode) -> Option<Slot> {
        let Self { place, record } = self;
        let (start, len) = match place.record {
            RecordCell::Narrow { slot_size, .. } => (place.base - 1, slot_size),
            RecordCell::Wide(_) => place.extent(record).with_canaries(),
        };
        let wipes = mode.wipe() && record.size != 0;
        if wipes {
            // SAFETY: `claim` took the record, so this accessible slot is ours until it is cached.
            unsafe { bytes::wipe(start, len) };
        }
        if record.state == State::Damaged {
            place.record.store(Record::bare(State::Retired));
            return None;
        }
        place.record.store(record.with(if wipes { State::Wiped } else { State::Dirty }));
        Some(Slot { base: place.base, record: place.record.address() })
    }
}

// A narrow record must be able to describe every size that its class serves.
const _: () = assert!(NARROW_SLACK >= QUANTUM + CANARY_BYTES);
