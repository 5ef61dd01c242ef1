//! The life of a slot: free, armed with a block, published; then claimed, and resized or released.

use core::ptr::NonNull;

use super::cell::HistoryCell;
use super::extent::{Contents, Extent, Untrusted};
use super::region::{Place, RecordCell, Region};
use super::{bytes, roots};
use crate::logic::class::{CANARY_BYTES, NARROW_LIMIT, QUANTUM, SMALL_LIMIT};
use crate::logic::record::{self, CLAIMED, MAX_SLACK, Step};
use crate::mode::Mode;
use crate::sync::{Release, fence};

/// A slot with no block, which is in no bitmap. Its region stays mapped, and its slab open.
#[must_use]
pub(crate) struct Free {
    pub(super) region: &'static Region,
    /// From the region's first slot.
    pub(super) offset: u32,
    /// Among the region's records.
    pub(super) index: u32,
}

/// A slot whose record this thread made [`CLAIMED`], so that nobody else may use it.
#[must_use]
pub(crate) struct Claimed {
    pub(super) slot: Free,
    cell: RecordCell,
    /// With the state that it had while live, if it was.
    record: usize,
    pub(super) start: *mut u8,
    slot_size: usize,
    extent: Extent,
}

/// The bytes of a free slot that must still be zero, as a start in the slot and a length.
#[inline(always)]
pub(super) fn watched(
    cell: RecordCell,
    record: usize,
    slot_size: usize,
    mode: Mode,
) -> (usize, usize) {
    let (offset, size) = cell.bounds(record, slot_size);
    match (cell, record::state(record)) {
        (_, record::DIRTY) => (0, 0),
        (RecordCell::Narrow(_), _) if mode.verifies_narrow() => (0, slot_size),
        (_, record::UNUSED) => (0, 0),
        _ => (1 + offset, size.min(mode.verify())),
    }
}

impl Free {
    #[inline(always)]
    pub(crate) fn region(&self) -> &'static Region {
        self.region
    }

    #[inline(always)]
    fn start(&self) -> *mut u8 {
        self.region.first_slot().wrapping_add(self.offset as usize)
    }

    /// The aligned address, one byte after the slot's start.
    #[inline(always)]
    pub(crate) fn base(&self) -> usize {
        self.start().addr() + 1
    }

    /// Asks for the memory that handing out a slot of this size will touch first.
    #[inline(always)]
    pub(crate) fn prefetch(&self, slot_size: usize, mode: Mode) {
        bytes::prefetch_short(self.start(), slot_size.min(NARROW_LIMIT + QUANTUM));
        if let Some(RecordCell::Wide(cell)) = self.region.cell(self.index as usize, mode) {
            bytes::prefetch(cell.as_ptr().cast());
        }
    }

    /// Whether nothing wrote to the slot while it was free, as far as `mode` looks.
    #[inline(always)]
    pub(crate) fn is_unwritten(&self, mode: Mode) -> bool {
        let (start, slot_size) = (self.start(), self.region.slot_size());
        let Some(cell) = self.region.cell(self.index as usize, mode) else { return false };
        // SAFETY: the slot is ours. One with a narrow record, or a block that was not empty, is
        // accessible.
        unsafe {
            // This spares a load of the record, which only says why a slot may not be zero.
            if matches!(cell, RecordCell::Narrow(_))
                && mode.verifies_narrow()
                && bytes::is_zero_short(start, slot_size)
            {
                return true;
            }
            let (from, len) = watched(cell, cell.load(), slot_size, mode);
            !mode.is_inline() && bytes::is_zero(start.add(from), len)
        }
    }

    /// Makes a block at `offset` from the base, with its canaries, if the slot can hold it. The
    /// caller has found the slot [unwritten](Self::is_unwritten).
    #[inline(always)]
    pub(crate) fn arm(self, size: usize, offset: usize, mode: Mode) -> Result<Claimed, Self> {
        let (start, slot_size) = (self.start(), self.region.slot_size());
        let Some(cell) = self.region.cell(self.index as usize, mode) else { return Err(self) };
        let Some(record) = encode(cell, self.region, size, offset, slot_size) else {
            return Err(self);
        };
        let contents = match cell {
            // A slot that was freed with its contents passes for unwritten.
            RecordCell::Narrow(_) if mode.is_inline() => Contents::Zero,
            _ if record::state(cell.load()) == record::UNUSED => Contents::Untouched,
            _ => Contents::Unknown,
        };
        // This tells a check of the whole heap that the zeros are about to go.
        cell.store(step(record, record::WIPED, Step::Take));
        fence(Release);
        // SAFETY: the slot is ours, and `encode` made sure that the block fits.
        let mut extent = Extent { contents, ..unsafe { cell.extent(record, start, slot_size) } };
        extent.set_canaries(mode, false);
        Ok(Claimed { slot: self, cell, record, start, slot_size, extent })
    }

    /// Takes the slot out of use for good.
    #[cold]
    pub(crate) fn retire(self) {
        if let Some(cell) = self.region.cell(self.index as usize, Mode::PLAIN) {
            let taken = step(cell.load(), record::WIPED, Step::Take);
            cell.store(step(taken, CLAIMED, Step::Retire));
        }
    }
}

/// A record after a step by the slot's owner, who knows that it is in `state`.
#[inline(always)]
fn step(record: usize, state: usize, step: Step) -> usize {
    record::with_state(record, record::next(state, step).unwrap_or(CLAIMED))
}

/// The record for a block, if the slot has room for it and its canaries.
#[inline(always)]
fn encode(
    cell: RecordCell,
    region: &Region,
    size: usize,
    offset: usize,
    slot_size: usize,
) -> Option<usize> {
    match cell {
        RecordCell::Narrow(_) => {
            let fits = size <= NARROW_LIMIT + QUANTUM
                && slot_size.wrapping_sub(CANARY_BYTES + size) <= MAX_SLACK;
            (fits && offset == 0).then(|| record::narrow(size, slot_size))
        }
        RecordCell::Wide(_) => {
            let is_in_range = size < SMALL_LIMIT && offset < 1 << 16;
            let fits = is_in_range && offset + size + CANARY_BYTES <= slot_size;
            let record =
                (fits && (size == 0 || region.is_accessible())).then(|| record::wide(size, offset));
            record.filter(|&record| record::wide_offset(record) == offset)
        }
    }
}

impl Claimed {
    /// Takes a block from the program, if it is a live one of `heap` and `accepts` its size and state.
    /// Of all the threads that try, one succeeds.
    #[inline(always)]
    pub(crate) fn new(
        pointer: Untrusted,
        heap: u32,
        mode: Mode,
        accepts: impl FnOnce(usize, usize) -> bool,
    ) -> Option<Self> {
        let Place { region, cell, position, start, offset, index, slot_size, era } =
            Place::of(pointer.address(), mode)?;
        let record = cell.load();
        let (state, (block_offset, size)) = (record::state(record), cell.bounds(record, slot_size));
        let is_own = mode.is_cached() || region.owner().heap == heap;
        if !is_own || position.within != 1 + block_offset || !accepts(size, state) {
            return None;
        }
        let claimed = record::with_state(record, record::next(state, Step::Claim)?);
        // SAFETY: a region exists.
        if unsafe { roots::is_single_threaded() } {
            cell.store(claimed);
        } else if !cell.replace(record, claimed) {
            return None;
        } else if region.era() != era {
            // The address's region was unmapped meanwhile, and this is a later one's record.
            cell.replace(claimed, record);
            return None;
        }
        // SAFETY: the record was live, and no other thread can have taken it, so the slot is ours.
        let extent = unsafe { cell.extent(record, start, slot_size) };
        let slot = Free { region, offset: offset as u32, index: index as u32 };
        Some(Self { slot, cell, record, start, slot_size, extent })
    }

    #[inline(always)]
    pub(crate) fn extent(&mut self) -> &mut Extent {
        &mut self.extent
    }

    /// The state that the block had while it was live.
    #[inline(always)]
    pub(crate) fn state(&self) -> usize {
        record::state(self.record)
    }

    /// Unless it is `needed`, a region that has no histories gets none.
    pub(crate) fn history(&self, needed: bool) -> Option<&'static HistoryCell> {
        let (region, index) = (self.slot.region, self.slot.index as usize);
        if needed { region.history_to_set(index) } else { region.history(index) }
    }

    /// Gives the block to the program, in a live state.
    #[inline(always)]
    pub(crate) fn publish(self, state: usize) -> NonNull<u8> {
        self.cell.store(step(self.record, CLAIMED, Step::Publish(state)));
        self.extent.block
    }

    /// Changes the block's size, if it fits and would not leave most of the slot unused.
    #[inline(always)]
    pub(crate) fn resize(&mut self, size: usize, mode: Mode) -> bool {
        let (offset, old_size) = self.cell.bounds(self.record, self.slot_size);
        let is_snug = size != 0 && old_size != 0 && size >= old_size.min(self.slot_size / 2);
        let record = encode(self.cell, self.slot.region, size, offset, self.slot_size);
        let Some(record) = record.filter(|_| is_snug) else { return false };
        self.record = record::with_state(record, self.state());
        self.extent.set_size(size, mode);
        true
    }

    /// Frees the block, and returns its slot unless that is retired for damage.
    #[inline(always)]
    pub(crate) fn release(mut self, mode: Mode) -> Option<Free> {
        let wipes = mode.wipe() && self.extent.has_lead;
        match self.cell {
            _ if !wipes => {}
            // SAFETY: the slot is ours, and accessible.
            RecordCell::Narrow(_) => unsafe { bytes::wipe_short(self.start, self.slot_size) },
            RecordCell::Wide(_) => {
                self.extent.wipe_from(0);
                // SAFETY: it is the extent's leading byte.
                unsafe { self.extent.block.sub(1).write(0) };
            }
        }
        if !mode.is_inline() && record::is_damaged(self.state()) {
            self.cell.store(step(self.record, CLAIMED, Step::Retire));
            return None;
        }
        self.cell.store(step(self.record, CLAIMED, Step::Release(wipes)));
        Some(self.slot)
    }
}
