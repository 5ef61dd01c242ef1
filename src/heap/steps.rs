//! The steps of `allocate`, `free` and `resize`, for any block in any heap under any options.
//!
//! Each is written once. The compiler makes its copies from the [`Mode`](crate::mode::Mode). A
//! refusal changes nothing and carries no detail: `diagnose` looks again.

use core::ptr::NonNull;

pub(crate) use super::large::Request;
use super::observer::{Inspector, Observer};
use super::watch::Attempt;
use crate::block;
use crate::logic::record;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::{ADDRESS_LIMIT, Claimed, Extent, Free, HistoryCell, Large, Untrusted};

/// What `junk=on` fills new blocks with.
const JUNK: u8 = 0xa5;

/// Set once some `operator new` or `delete` that isn't ours is known to be in use.
pub(crate) static FAMILIES_ARE_MIXED: AtomicBool = AtomicBool::new(false);

/// Why a call did nothing.
pub(super) enum Refused {
    /// This copy of the steps doesn't serve such a call.
    Unusual,
    /// The pointer is not a live block that this call may free.
    Pointer,
    /// The block's canaries, or a neighbour's, look damaged.
    Canaries,
    /// This slot was drawn, but was written while it was free.
    Written(Free),
    OutOfMemory,
    /// The request is over the heap's limit, or could never be met.
    Impossible,
}

/// A block that the program gives back, with the size that it claims, if it gives one.
#[derive(Clone, Copy)]
pub(crate) struct Given {
    pub(crate) pointer: Untrusted,
    pub(crate) size: Option<usize>,
}

/// A block that is this thread's alone.
pub(super) enum Owned {
    Small(Claimed),
    Large(Large),
}

impl Attempt<'_> {
    #[inline(always)]
    pub(super) fn allocate(&self, request: Request) -> Result<NonNull<u8>, Refused> {
        self.admit(request, request.size)?;
        let mut block = self.make(request, false).inspect_err(|_| self.refund(request.size))?;
        if self.call.function.zeroes() {
            block.extent().zero();
        }
        Ok(self.publish(block, request, 0, 0))
    }

    #[inline(always)]
    pub(super) fn free(&self, given: Given) -> Result<(), Refused> {
        let mut block = self.check_canaries(self.claim(given)?)?;
        let (address, size) = (block.extent().address(), block.extent().size());
        self.refund(size);
        self.trace(|| self.event(address, 0, size, 0));
        self.end_sample(block.state(), address);
        self.release(block);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn resize(&self, given: Given, request: Request) -> Result<NonNull<u8>, Refused> {
        let mut old = self.check_canaries(self.claim(given)?)?;
        let (address, size, state) = (old.extent().address(), old.extent().size(), old.state());
        let growth = request.size.saturating_sub(size);
        if let Err(refused) = self.admit(request, growth) {
            return Err(old.restore(refused));
        }
        if self.resize_in_place(&mut old, request) {
            self.refund(size.saturating_sub(request.size));
            self.end_sample(state, address);
            return Ok(self.publish(old, request, address, size));
        }
        let mut new = match self.make(request, growth > 0 && growth < size / 2) {
            Ok(new) => new,
            Err(refused) => {
                self.refund(growth);
                return Err(old.restore(refused));
            }
        };
        new.extent().copy_from(old.extent());
        self.refund(size.saturating_sub(request.size));
        self.end_sample(state, address);
        let block = self.publish(new, request, address, size);
        self.release(old);
        Ok(block)
    }

    /// Checks that a request can be met, and counts `growth` against the limit.
    #[inline(always)]
    fn admit(&self, Request { size, align }: Request, growth: usize) -> Result<(), Refused> {
        if self.mode.is_inline() {
            return self.is_before_sample(size).then_some(()).ok_or(Refused::Unusual);
        }
        let is_possible = (size | align) < ADDRESS_LIMIT && align.is_power_of_two();
        (is_possible && self.charge(growth)).then_some(()).ok_or(Refused::Impossible)
    }

    /// Makes a block, with its canaries.
    #[inline(always)]
    fn make(&self, request: Request, is_growing: bool) -> Result<Owned, Refused> {
        if self.picks_for_isolation()
            && let Some(block) = self.map(request, true, false)
        {
            return Ok(Owned::Large(block));
        }
        let Some(route) = self.heap.route(request.size, request.align, self.mode) else {
            return match self.mode.is_cached() {
                true => Err(Refused::Unusual),
                false => self
                    .map(request, false, is_growing)
                    .map(Owned::Large)
                    .ok_or(Refused::OutOfMemory),
            };
        };
        let block = match self.mode.is_cached() {
            true => self.arm_cached(route, request).ok_or(Refused::Unusual),
            false => {
                self.arm_next(route, request).ok_or(Refused::OutOfMemory)?.map_err(Refused::Written)
            }
        };
        block.map(Owned::Small)
    }

    /// Gives a block to the program. Its first `kept` bytes are those of the block at `old_address`.
    #[inline(always)]
    fn publish(
        &self,
        mut block: Owned,
        Request { size, align }: Request,
        old_address: usize,
        kept: usize,
    ) -> NonNull<u8> {
        let (address, function) = (block.extent().address(), self.call.function);
        if self.mode.is_watched() {
            if self.mode.junk() && !function.zeroes() {
                block.extent().fill(kept, JUNK);
            }
            self.note_allocated(block.history(self.mode.keeps_history()));
        }
        let event = || self.event(address, old_address, size, align);
        self.trace(event);
        let sampled = if self.sample(event, size) { record::SAMPLED } else { 0 };
        block.publish(record::LIVE + function.family() as usize + sampled)
    }

    /// The size and family that the caller must get right.
    #[inline(always)]
    pub(super) fn expectations(
        &self,
        given: Given,
    ) -> (Option<usize>, Option<crate::call::Family>) {
        let function = self.call.function;
        let is_strict = self.mode.check_delete() && !FAMILIES_ARE_MIXED.load(Relaxed);
        (
            given.size.filter(|_| is_strict || function.has_layout()),
            is_strict.then(|| function.family()),
        )
    }

    /// Takes a block from the program.
    #[inline(always)]
    pub(super) fn claim(&self, given: Given) -> Result<Owned, Refused> {
        let (claimed_size, claimed_family) = self.expectations(given);
        let accepts = |size, state| {
            (!self.mode.is_inline() || record::is_plainly_live(state))
                && (size != 0 || !self.mode.is_wide_only())
                && claimed_size.is_none_or(|claimed| claimed == size)
                && claimed_family
                    .is_none_or(|claimed| block::family(state).is_none_or(|own| own == claimed))
        };
        match Claimed::new(given.pointer, self.heap.id, self.mode, accepts) {
            Some(block) => Ok(Owned::Small(block)),
            None if self.mode.is_narrow_only() || self.mode.is_wide_only() => Err(Refused::Unusual),
            None => Large::new(given.pointer, self.heap.id, accepts)
                .map(Owned::Large)
                .ok_or(Refused::Pointer),
        }
    }

    /// Damage that has been reported doesn't stop a block from being freed.
    #[inline(always)]
    fn check_canaries(&self, mut block: Owned) -> Result<Owned, Refused> {
        let is_known = !self.mode.is_inline() && record::is_damaged(block.state());
        let is_intact = is_known || block.extent().has_intact_canaries(self.mode);
        match &block {
            Owned::Small(slot)
                if self.mode.check_neighbors() && slot.may_have_damaged_neighbor(self.mode) => {}
            _ if is_intact => return Ok(block),
            _ => {}
        }
        Err(block.restore(Refused::Canaries))
    }

    /// Changes a block's size without copying it, if that suits the new size.
    #[inline(always)]
    fn resize_in_place(&self, block: &mut Owned, Request { size, align }: Request) -> bool {
        let is_large = !self.mode.is_inline() && size >= self.mode.large_threshold();
        let stays_aligned = block.extent().address() & (align - 1) == 0;
        match block {
            _ if !stays_aligned || !self.mode.is_inline() && record::is_damaged(block.state()) => {
                false
            }
            Owned::Small(slot) => !is_large && slot.resize(size, self.mode),
            // A mapping that moves keeps only the alignment of a page.
            Owned::Large(large) => {
                is_large && align <= 4096 && !large.is_isolated() && self.remap(large, size)
            }
        }
    }

    #[inline(always)]
    fn end_sample(&self, state: usize, address: usize) {
        if !self.mode.is_inline() && record::is_sampled(state) {
            Inspector::sample_released(address);
        }
    }

    /// Wipes a block, and passes its slot or mapping on.
    #[inline(always)]
    fn release(&self, block: Owned) {
        if self.mode.is_watched() && self.mode.keeps_history() {
            self.note_freed(block.history(true));
        }
        match block {
            Owned::Small(block) => {
                if let Some(slot) = block.release(self.mode) {
                    self.put(slot);
                }
            }
            Owned::Large(block) => self.unmap(block),
        }
    }
}

impl Owned {
    #[inline(always)]
    pub(super) fn extent(&mut self) -> &Extent {
        match self {
            Self::Small(block) => block.extent(),
            Self::Large(block) => block.extent(),
        }
    }

    /// The state that the block had while it was live.
    #[inline(always)]
    pub(super) fn state(&self) -> usize {
        match self {
            Self::Small(block) => block.state(),
            Self::Large(block) => block.state(),
        }
    }

    /// Unless it is `needed`, a region that has no histories gets none.
    fn history(&self, needed: bool) -> Option<&'static HistoryCell> {
        match self {
            Self::Small(block) => block.history(needed),
            Self::Large(block) => Some(block.history()),
        }
    }

    #[inline(always)]
    pub(super) fn publish(self, state: usize) -> NonNull<u8> {
        match self {
            Self::Small(block) => block.publish(state),
            Self::Large(block) => block.publish(state),
        }
    }

    /// Gives the block back to the program as it was.
    #[inline(always)]
    pub(super) fn restore<T>(self, outcome: T) -> T {
        let state = self.state();
        self.publish(state);
        outcome
    }
}
