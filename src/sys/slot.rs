//! The life of a slot: free, armed with a block, published; then claimed, and resized or released.

use core::ptr::NonNull;

use super::cell::HistoryCell;
use super::extent::{Contents, Extent, Untrusted};
use super::mapped_vec::PackedVec;
use super::region::{Place, RecordCell, Region};
use super::{bytes, roots};
use crate::logic::class::{self, CANARY_BYTES, NARROW_LIMIT, QUANTUM, SMALL_LIMIT};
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

/// The block to make in a slot.
#[derive(Clone, Copy)]
pub(crate) struct Fit {
    pub(crate) size: usize,
    pub(crate) align: usize,
    /// Which of the slot's offsets it gets.
    pub(crate) choice: usize,
}

/// A free slot, with what its region says of it.
struct Opened {
    cell: RecordCell,
    start: *mut u8,
    slot_size: usize,
}

/// A free slot that is unwritten, and the record of a block that fits it.
struct Plan {
    slot: Opened,
    record: usize,
    contents: Contents,
    /// For the block's canaries.
    hash: u64,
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

impl Opened {
    /// What the slot holds, unless something wrote to it while it was free.
    #[inline(always)]
    fn verify(&self, mode: Mode) -> Option<Contents> {
        let Self { cell, start, slot_size } = *self;
        // SAFETY: the slot is ours. One with a narrow record, or a block that was not empty, is
        // accessible.
        unsafe {
            // This spares a load of the record, which only says why a slot may not be zero.
            if matches!(cell, RecordCell::Narrow(_))
                && mode.verifies_narrow()
                && bytes::is_zero_short(start, slot_size)
            {
                return Some(Contents::Zero);
            }
            let record = (!(mode.is_inline() && mode.is_narrow_only())).then(|| cell.load())?;
            let (from, len) = watched(cell, record, slot_size, mode);
            let is_zero = match len {
                8..=NARROW_LIMIT => bytes::is_zero_short(start.add(from), len),
                _ => len == 0 || bytes::is_zero(start.add(from), len),
            };
            is_zero.then_some(match record::state(record) {
                record::UNUSED => Contents::Untouched,
                _ => Contents::Unknown,
            })
        }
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

    /// Whether nothing wrote to the slot while it was free, as far as `mode` looks.
    pub(crate) fn is_unwritten(&self, mode: Mode) -> bool {
        self.open(mode).and_then(|slot| slot.verify(mode)).is_some()
    }

    #[inline(always)]
    fn open(&self, mode: Mode) -> Option<Opened> {
        let cell = self.region.cell(self.index as usize, mode)?;
        Some(Opened { cell, start: self.start(), slot_size: self.region.slot_size() })
    }

    /// Makes a block, with its canaries, if the slot is unwritten and can hold it.
    #[inline(always)]
    pub(crate) fn arm(self, fit: Fit, mode: Mode) -> Result<Claimed, Self> {
        match self.plan(fit, mode) {
            Some(plan) => Ok(self.carry_out(plan, mode)),
            None => Err(self),
        }
    }

    /// As [`arm`](Self::arm), for the last slot of a list, which keeps it after a refusal.
    #[inline(always)]
    pub(crate) fn arm_last(list: &mut PackedVec<Self>, fit: Fit, mode: Mode) -> Option<Claimed> {
        let (slot, plan) = list.pop_with(
            #[inline(always)]
            |slot, next| {
                let plan = slot.plan(fit, mode)?;
                if let Some(next) = next {
                    next.prefetch(&plan.slot);
                }
                Some(plan)
            },
        )?;
        Some(slot.carry_out(plan, mode))
    }

    /// Asks for the memory that handing out this slot will touch first, if it is like `other`.
    #[inline(always)]
    fn prefetch(&self, other: &Opened) {
        match other.cell {
            RecordCell::Narrow(_) => bytes::prefetch_short(self.start(), other.slot_size),
            RecordCell::Wide(_) => {
                bytes::prefetch_short(self.start(), NARROW_LIMIT);
                bytes::prefetch(self.start().wrapping_add(other.slot_size - 1));
                if let Some(RecordCell::Wide(cell)) =
                    self.region.cell(self.index as usize, Mode::PLAIN.wide_only())
                {
                    bytes::prefetch(cell.as_ptr().cast());
                }
            }
        }
    }

    #[inline(always)]
    fn plan(&self, Fit { size, align, choice }: Fit, mode: Mode) -> Option<Plan> {
        let slot = self.open(mode)?;
        let offset = match slot.cell {
            RecordCell::Narrow(_) => 0,
            RecordCell::Wide(_) => {
                class::block_offset((slot.start.addr() + 1) & (align - 1), align, choice)
            }
        };
        let record = encode(slot.cell, self.region, size, offset, slot.slot_size)?;
        // This comes first, so that it runs while the slot is being read.
        let hash =
            Extent::hash(slot.start.addr() + 1 + slot.cell.bounds(record, slot.slot_size).0, mode);
        Some(Plan { contents: slot.verify(mode)?, slot, record, hash })
    }

    /// The plan is this slot's.
    #[inline(always)]
    fn carry_out(self, Plan { slot, record, contents, hash }: Plan, mode: Mode) -> Claimed {
        let Opened { cell, start, slot_size } = slot;
        // This tells a check of the whole heap that the zeros are about to go.
        cell.store(step(record, record::WIPED, Step::Take));
        fence(Release);
        // SAFETY: the slot is ours, and `encode` made sure that the block fits.
        let mut extent = Extent { contents, ..unsafe { cell.extent(record, start, slot_size) } };
        extent.plant(hash, mode, false);
        Claimed { slot: self, cell, record, start, slot_size, extent }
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
            (size < SMALL_LIMIT && offset < 1 << 16).then_some(())?;
            let record = record::wide(size, offset);
            let fits = record::wide_offset(record) + size + CANARY_BYTES <= slot_size;
            (fits && (size == 0 || region.is_accessible())).then_some(record)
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
        // The same pointer, but what reads through it need not wait for the lookup.
        let start = start.with_addr(pointer.address() - 1 - block_offset);
        // SAFETY: the record was live, and no other thread can have taken it, so the slot is ours.
        let extent = unsafe { cell.extent(record, start, slot_size) };
        let slot = Free { region, offset: offset as u32, index: index as u32 };
        Some(Self { slot, cell, record, start, slot_size, extent })
    }

    #[inline(always)]
    pub(crate) fn extent(&mut self) -> &Extent {
        &self.extent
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
