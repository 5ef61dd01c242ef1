//! The life of a slot. These are the steps that both the cached and the general path are made of.
//!
//! ```text
//!        make_block              publish
//! Free ------------> Claimed ------------> the program
//!      <------------         <------------
//!         release             Claimed::new
//! ```

use core::ptr::NonNull;

use super::cell::HistoryCell;
use super::claimed_block::ClaimedBlock;
use super::extent::{Contents, Extent, Untrusted};
use super::record_cell::{Bounds, RecordCell, after_step, stateless};
use super::region::{Place, RegionLookup};
use super::shape::{Shape, Width};
use super::{bytes, roots};
use crate::block::{Expected, Live};
use crate::logic::class::{self, CANARY_BYTES, MAX_NARROW_SLOT, MAX_REACH, QUANTUM, SMALL_LIMIT};
use crate::logic::record::{self, CLAIMED, MAX_SLACK, Step};
use crate::mode::Mode;
use crate::sync::{Release, fence};

/// A slot with no block, which is in no bitmap. Its region stays mapped, and its slab open.
#[must_use]
pub(crate) struct Free {
    /// The aligned address, one byte after the slot's start.
    pub(super) base: *mut u8,
    pub(super) cell: RecordCell,
}

/// A slot whose record this thread made [`CLAIMED`], so that nobody else may use it.
#[must_use]
pub(crate) struct Claimed {
    pub(super) slot: Free,
    /// Its record, with no state.
    record: usize,
    /// The state that it had before it was claimed from the program.
    was: Live,
    extent: Extent,
}

/// The block to make in a slot.
#[derive(Clone, Copy)]
pub(crate) struct BlockLayout {
    pub(crate) size: usize,
    pub(crate) align: usize,
    /// Which of the slot's offsets it gets.
    pub(crate) choice: usize,
}

/// A block that a slot can take: its record, offset and size, and what the slot holds.
pub(super) struct Plan {
    record: usize,
    bounds: Bounds,
    contents: Contents,
}

/// The bytes of a free slot that must still be zero, as a start in the slot and a length. They are
/// all of a narrow slot, and the first bytes of a wide one's last block.
#[inline(always)]
pub(super) fn verified_range(record: usize, shape: Shape, mode: Mode) -> (usize, usize) {
    match (shape.width(), record::state(record)) {
        (_, record::DIRTY) | (Width::Wide, record::UNUSED) => (0, 0),
        (Width::Narrow, _) => (0, if mode.verifies() { shape.slot_size() } else { 0 }),
        (Width::Wide, _) => {
            (1 + record::wide_offset(record), record::wide_size(record).min(mode.verify()))
        }
    }
}

impl Free {
    pub(crate) fn base(&self) -> usize {
        self.base.addr()
    }

    fn start(&self) -> *mut u8 {
        self.base.wrapping_sub(1)
    }

    /// What the slot holds, unless something wrote to it while it was free.
    ///
    /// `ahead` is the base of the slot to be verified next, whose lines are asked for meanwhile.
    #[inline(always)]
    fn verify(&self, mode: Mode, ahead: *const u8) -> Option<Contents> {
        if self.cell.shape.width() == Width::Narrow {
            if !mode.verifies() {
                return Some(Contents::Unknown);
            }
            // SAFETY: the slot is ours, and a narrow one is accessible.
            if unsafe {
                bytes::is_zero_short(self.start(), self.cell.shape.slot_size(), Some(ahead))
            } {
                return Some(Contents::Zero);
            }
            // Only now is the record loaded, which may say that the slot was never wiped.
            return (record::state(self.cell.load()) == record::DIRTY).then_some(Contents::Unknown);
        }
        let record = self.cell.load();
        let (from, len) = verified_range(record, self.cell.shape, mode);
        // SAFETY: the slot is ours, and one that had a block with any bytes is accessible.
        if len != 0 && !unsafe { bytes::is_zero(self.start().add(from), len) } {
            return None;
        }
        let is_unused = record::state(record) == record::UNUSED;
        Some(if is_unused { Contents::Untouched } else { Contents::Unknown })
    }

    /// Whether nothing wrote to the slot while it was free, as far as `mode` looks.
    pub(crate) fn is_unwritten(&self, mode: Mode) -> bool {
        self.verify(mode, self.base).is_some()
    }

    /// The record for a block, and the offset and size that it gives, if the slot has room for that
    /// block and its canaries.
    #[inline(always)]
    fn record_for(&self, size: usize, offset: usize) -> Option<(usize, Bounds)> {
        let slot_size = self.cell.shape.slot_size();
        if self.cell.shape.width() == Width::Narrow {
            let fits =
                size <= MAX_NARROW_SLOT && slot_size.wrapping_sub(CANARY_BYTES + size) <= MAX_SLACK;
            return fits.then(|| (record::narrow(size, slot_size), (0, size)));
        }
        if size >= SMALL_LIMIT || offset >= 1 << 16 {
            return None;
        }
        let record = record::wide(size, offset);
        let is_fine = offset < MAX_REACH;
        let offset = if is_fine { offset / QUANTUM * QUANTUM } else { record::wide_offset(record) };
        let fits = offset + size + CANARY_BYTES <= slot_size;
        (fits && (size == 0 || self.cell.shape.is_accessible())).then_some((record, (offset, size)))
    }

    /// Makes a block, with its canaries, if the slot is unwritten and can hold it.
    #[inline(always)]
    pub(crate) fn make_block(self, layout: BlockLayout, mode: Mode) -> Result<Claimed, Self> {
        match self.plan(layout, mode, self.base) {
            // SAFETY: the plan is this slot's.
            Some(plan) => Ok(unsafe { self.follow_plan(plan, mode) }),
            None => Err(self),
        }
    }

    /// The first half of [`make_block`](Self::make_block), which changes nothing.
    #[inline(always)]
    pub(super) fn plan(&self, layout: BlockLayout, mode: Mode, ahead: *const u8) -> Option<Plan> {
        let BlockLayout { size, align, choice } = layout;
        let offset = match self.cell.shape.width() {
            Width::Narrow => 0,
            // Every wide slot has this alignment, and the mask shows the compiler a short offset.
            Width::Wide if align <= QUANTUM => {
                class::block_offset(0, QUANTUM, choice % (MAX_REACH / QUANTUM))
            }
            Width::Wide => class::block_offset(self.base() & (align - 1), align, choice),
        };
        let (record, bounds) = self.record_for(size, offset)?;
        Some(Plan { record, bounds, contents: self.verify(mode, ahead)? })
    }

    /// # Safety
    /// [`plan`](Self::plan) gave this, for this slot.
    #[inline(always)]
    pub(super) unsafe fn follow_plan(self, plan: Plan, mode: Mode) -> Claimed {
        let record = stateless(plan.record);
        // This tells a check of the whole heap that the zeros are about to go.
        self.cell.store(after_step(record, record::WIPED, Step::Take));
        fence(Release);
        // SAFETY: the slot is ours, and `record_for` made sure that the block fits.
        let mut extent = unsafe { self.cell.extent(record, plan.bounds, self.base) };
        extent.contents = plan.contents;
        extent.set_canaries(mode, false);
        Claimed { slot: self, record, was: Live::of(record::LIVE), extent }
    }

    /// Takes the slot out of use for good.
    #[cold]
    pub(crate) fn retire(self) {
        let taken = after_step(0, record::WIPED, Step::Take);
        self.cell.store(after_step(stateless(self.cell.load()), taken, Step::Retire));
    }
}

impl Claimed {
    /// Takes a block from the program, if it is a live one of `region` and is as `expected`. Of all
    /// the threads that try, one succeeds, and its `pointer` is spent.
    ///
    /// No code of the caller's runs between the lookup and the claim, so where there is one thread,
    /// nothing can change the record meanwhile.
    #[inline(always)]
    pub(crate) fn new(
        pointer: &mut Untrusted,
        region: RegionLookup,
        expected: Expected,
    ) -> Option<Self> {
        let place = region.place(bytes::computed_once(pointer.address().wrapping_sub(1)))?;
        let Place { region, cell: cell @ RecordCell { shape, .. }, .. } = place;
        if shape.width() == Width::Narrow && !place.position.is_start {
            return None;
        }
        let found = cell.load();
        let record = stateless(found);
        let ((offset, size), state) = (cell.bounds(record), record::state(found));
        // An empty block has no canaries, so the cached path is shorter without it.
        let is_wide_match = || place.position.within == offset && (size != 0 || !expected.is_plain);
        if shape.width() == Width::Wide && !is_wide_match() || !expected.accepts(size, state) {
            return None;
        }
        let claimed = record::next(state, Step::Claim)?;
        if roots::is_single_threaded() {
            cell.store(record + claimed);
        } else {
            // No load of the trailing canary can start before the swap has ended.
            let end = if shape.width() == Width::Narrow { shape.slot_size() - 2 } else { size };
            bytes::prefetch(core::ptr::without_provenance(pointer.address() + end));
            if !cell.replace(found, record + claimed) {
                return None;
            }
            if region.first_slot() != place.first_slot {
                // The address's region was unmapped meanwhile, and this is a later one's record.
                cell.store(found);
                return None;
            }
        }
        // This is the place's base, but what reads through it need not wait for the lookup.
        let base = place.base.with_addr(pointer.spend() - offset);
        // SAFETY: the record was live, and no other thread can have taken it, so the slot is ours.
        let extent = unsafe { cell.extent(record, (offset, size), base) };
        Some(Self { slot: Free { base, cell }, record, was: Live::of(state), extent })
    }

    /// Changes the block's size, if it fits and would not leave most of the slot unused.
    #[inline(always)]
    pub(crate) fn resize(&mut self, size: usize, mode: Mode) -> bool {
        let (offset, old_size) = (self.extent.address() - self.slot.base(), self.extent.size());
        let least = old_size.min(self.slot.cell.shape.slot_size() / 2);
        let is_snug = size != 0 && old_size != 0 && size >= least;
        let Some((record, _)) = self.slot.record_for(size, offset).filter(|_| is_snug) else {
            return false;
        };
        self.record = record;
        self.extent.set_size(size, mode);
        true
    }

    /// Frees the block.
    #[inline(always)]
    pub(crate) fn release(mut self, mode: Mode) -> Free {
        if self.wipe(mode) {
            self.slot.cell.store(after_step(self.record, CLAIMED, Step::Release(true)));
        } else {
            self.slot.cell.store(after_step(self.record, CLAIMED, Step::Release(false)));
        }
        self.slot
    }

    /// Frees the block, and takes its slot out of use for good.
    #[cold]
    pub(crate) fn retire(mut self, mode: Mode) {
        self.wipe(mode);
        self.slot.cell.store(after_step(self.record, CLAIMED, Step::Retire));
    }

    /// Zeroes the block and its canaries, unless it is empty or `mode` says not to.
    #[inline(always)]
    fn wipe(&mut self, mode: Mode) -> bool {
        let (lead, shape) = (self.extent.block.as_ptr().wrapping_sub(1), self.slot.cell.shape);
        // SAFETY: the slot is ours, one with a lead is accessible, and both ranges lie inside it.
        unsafe {
            match shape.width() {
                _ if !(mode.wipe() && self.extent.has_lead) => return false,
                Width::Narrow => bytes::wipe_short(self.slot.start(), shape.slot_size()),
                Width::Wide => bytes::wipe(lead, self.extent.end.addr() - lead.addr()),
            }
        }
        true
    }
}

// SAFETY: the slot was ours until then.
unsafe impl ClaimedBlock for Claimed {
    fn extent(&self) -> &Extent {
        &self.extent
    }

    fn state(&self) -> Live {
        self.was
    }

    fn history(&self, needed: bool) -> Option<&'static HistoryCell> {
        let Place { region, position, .. } = Place::of(self.slot.base())?;
        if needed { region.history_to_set(position.index) } else { region.history(position.index) }
    }

    #[inline(always)]
    fn publish(self, live: Live) -> NonNull<u8> {
        self.slot.cell.store(after_step(self.record, CLAIMED, Step::Publish(live.state())));
        self.extent.block
    }
}
