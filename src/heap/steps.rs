//! One attempt of the general path at `allocate`, `free` or `resize`, as a list of steps.
//!
//! A refusal changes nothing and carries no detail: `diagnose` looks again.

use core::ptr::NonNull;

use super::diagnose::Found;
pub(crate) use super::large::Request;
use super::observer::{Inspector, Observer};
use super::watch::Attempt;
use crate::block::{Expected, Live};
use crate::call::Function;
use crate::logic::record;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::{ADDRESS_LIMIT, Claimed, Extent, Free, HistoryCell, Large, Untrusted};

/// What `junk=on` fills new blocks with.
const JUNK: u8 = 0xa5;

/// Set once some `operator new` or `delete` that isn't ours is known to be in use.
pub(crate) static FAMILIES_ARE_MIXED: AtomicBool = AtomicBool::new(false);

/// Why a call did nothing.
pub(super) enum Refused {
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
pub(crate) struct Given {
    pub(crate) pointer: Untrusted,
    pub(crate) size: Option<usize>,
}

impl Given {
    /// The size and family that the caller must get right.
    #[inline(always)]
    pub(super) fn expected(&self, function: Function, checks_delete: bool) -> Expected {
        let is_strict = checks_delete && !FAMILIES_ARE_MIXED.load(Relaxed);
        let size = self.size.filter(|_| is_strict || function.has_layout());
        Expected { size, family: is_strict.then(|| function.family()), is_plain: false }
    }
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
        Ok(self.publish(block, request, (0, 0)))
    }

    #[inline(always)]
    pub(super) fn free(&self, given: &mut Given, found: Found) -> Result<(), Refused> {
        let mut block = self.claim_intact(given, found)?;
        let (address, size) = (block.extent().address(), block.extent().size());
        self.refund(size);
        self.trace(|| self.event([address, 0], Request { size, align: 0 }));
        end_sample(block.state(), address);
        self.release(block, found);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn resize(
        &self,
        given: &mut Given,
        found: Found,
        request: Request,
    ) -> Result<NonNull<u8>, Refused> {
        let mut old = self.claim_intact(given, found)?;
        let (address, size, state) = (old.extent().address(), old.extent().size(), old.state());
        let growth = request.size.saturating_sub(size);
        if let Err(refused) = self.admit(request, growth) {
            old.restore(state, given);
            return Err(refused);
        }
        if self.resize_in_place(&mut old, request) {
            self.refund(size.saturating_sub(request.size));
            end_sample(state, address);
            return Ok(self.publish(old, request, (address, size)));
        }
        let mut new = match self.make(request, growth > 0 && growth < size / 2) {
            Ok(new) => new,
            Err(refused) => {
                self.refund(growth);
                old.restore(state, given);
                return Err(refused);
            }
        };
        new.extent().copy_from(old.extent());
        self.refund(size.saturating_sub(request.size));
        end_sample(state, address);
        let block = self.publish(new, request, (address, size));
        self.release(old, found);
        Ok(block)
    }

    /// Checks that a request can be met, and counts `growth` against the limit.
    fn admit(&self, Request { size, align }: Request, growth: usize) -> Result<(), Refused> {
        let is_possible = (size | align) < ADDRESS_LIMIT && align.is_power_of_two();
        if is_possible && self.charge(growth) { Ok(()) } else { Err(Refused::Impossible) }
    }

    /// Makes a block, with its canaries.
    #[inline(always)]
    fn make(&self, request: Request, is_growing: bool) -> Result<Owned, Refused> {
        let (large, owner) = (self.heap.large, (self.heap.id, self.mode));
        if self.picks_for_isolation()
            && let Some(block) = large.isolate(request, owner)
        {
            return Ok(self.count_mapped(block));
        }
        let Some(route) = self.heap.route(request.size, request.align, self.mode) else {
            let block = large.allocate(request, is_growing, owner).ok_or(Refused::OutOfMemory)?;
            return Ok(self.count_mapped(block));
        };
        if let Some(thread) = self.home_thread() {
            thread.process.wide_routes.learn(request, route.class, self.mode);
        }
        self.arm_next(route, request).map(Owned::Small)
    }

    /// Gives a block to the program. `old` is the address and size of the one that it replaces.
    #[inline(always)]
    fn publish(&self, mut block: Owned, request: Request, old: (usize, usize)) -> NonNull<u8> {
        let (old_address, kept) = old;
        let (address, function) = (block.extent().address(), self.call.function);
        if self.mode.is_watched() {
            if self.mode.junk() && !function.zeroes() {
                block.extent().fill(kept, JUNK);
            }
            self.note_allocated(block.history(self.mode.keeps_history()));
        }
        let event = || self.event([address, old_address], request);
        self.trace(event);
        let live = Live::new(function.family(), self.sample(event));
        match block {
            Owned::Small(block) => block.publish(live),
            Owned::Large(block) => block.publish(live),
        }
    }

    /// Takes a block from the program, if it is one of this heap.
    #[inline(always)]
    pub(super) fn claim(&self, given: &mut Given, found: Found) -> Option<Owned> {
        let expected = given.expected(self.call.function, self.mode.check_delete());
        let pointer = &mut given.pointer;
        let region = match found {
            Found::Mapping(entry) => {
                return Large::new(pointer, entry, self.heap.id, expected).map(Owned::Large);
            }
            Found::Region(region) => region,
        };
        let block = Claimed::new(pointer, region.any(), expected)?;
        // Until the claim, the region could end with its heap, and its address serve another heap.
        if region.owner().heap != self.heap.id {
            let state = block.state();
            block.restore(state, pointer);
            return None;
        }
        Some(Owned::Small(block))
    }

    /// The same, if no canary shows damage. Damage that has been reported doesn't count.
    #[inline(always)]
    fn claim_intact(&self, given: &mut Given, found: Found) -> Result<Owned, Refused> {
        let mut block = self.claim(given, found).ok_or(Refused::Pointer)?;
        let state = block.state();
        let is_intact = state.is_damaged() || block.extent().has_intact_canaries(self.mode);
        let suspects_neighbor = self.mode.check_neighbors()
            && matches!(&block, Owned::Small(slot) if slot.may_have_damaged_neighbor(self.mode));
        if !is_intact || suspects_neighbor {
            block.restore(state, given);
            return Err(Refused::Canaries);
        }
        Ok(block)
    }

    /// Changes a block's size without copying it, if that suits the new size.
    #[inline(always)]
    fn resize_in_place(&self, block: &mut Owned, Request { size, align }: Request) -> bool {
        let is_large = size >= self.mode.large_threshold();
        if block.extent().address() & (align - 1) != 0 || block.state().is_damaged() {
            return false;
        }
        match block {
            Owned::Small(slot) => !is_large && slot.resize(size, self.mode),
            // A mapping that moves keeps only the alignment of a page.
            Owned::Large(large) => {
                is_large && align <= 4096 && !large.is_isolated() && self.remap(large, size)
            }
        }
    }

    /// Wipes a block that was claimed from `found`, and passes its slot or mapping on.
    #[inline(always)]
    fn release(&self, block: Owned, found: Found) {
        if self.mode.keeps_history() {
            self.note_freed(block.history(true));
        }
        match (block, found) {
            (Owned::Large(block), _) => self.unmap(block),
            (Owned::Small(block), Found::Region(region)) if !block.state().is_damaged() => {
                self.put(block.release(self.mode), region.owner());
            }
            (Owned::Small(block), _) => block.retire(self.mode),
        }
    }
}

fn end_sample(state: Live, address: usize) {
    if record::is_sampled(state.state()) {
        Inspector::sample_released(address);
    }
}

impl Owned {
    pub(super) fn extent(&mut self) -> &Extent {
        match self {
            Self::Small(block) => block.extent(),
            Self::Large(block) => block.extent(),
        }
    }

    /// The state that the block had while it was live.
    pub(super) fn state(&self) -> Live {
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

    /// Gives the block back to the program, in this state.
    #[inline(always)]
    pub(super) fn restore(self, state: Live, given: &mut Given) {
        match self {
            Self::Small(block) => block.restore(state, &mut given.pointer),
            Self::Large(block) => block.restore(state, &mut given.pointer),
        }
    }
}
