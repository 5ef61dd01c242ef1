//! One attempt of the general path at `allocate`, `free` or `resize`, as a list of steps.
//!
//! A refusal changes nothing, but that damage is marked so that it is found once.

use core::ptr::NonNull;

pub(crate) use super::large::Request;
use super::observer::{Inspector, Observer};
use super::watch::Attempt;
use crate::block::{Expected, Live};
use crate::call::Function;
use crate::logic::record;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::examine::Damage;
use crate::sys::large::Entry;
use crate::sys::region::Region;
use crate::sys::{ADDRESS_LIMIT, Claimed, Extent, Free, Large, Owned, Untrusted};

/// What `junk=on` fills new blocks with.
const JUNK: u8 = 0xa5;

/// Set once some `operator new` or `delete` that isn't ours is known to be in use.
pub(crate) static FAMILIES_ARE_MIXED: AtomicBool = AtomicBool::new(false);

/// Why a call did nothing.
pub(super) enum Refused {
    /// The pointer is not a live block that this call may free.
    Pointer,
    /// The block's canary is damaged at this address.
    Canary(usize),
    /// That of a block beside it is.
    Neighbor(Damage),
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

pub(super) type Outcome = Result<NonNull<u8>, Refused>;

/// The block that a new one replaces, if any, and the state that it had.
type Replaced<'a> = Option<(&'a Extent, Live)>;

impl Attempt<'_> {
    pub(super) fn allocate(&self, request: Request) -> Outcome {
        self.admit(request, request.size)?;
        self.make(request, None).inspect_err(|_| self.refund(request.size))
    }

    /// Frees a block of a region, or with a request for a `new` one, resizes it.
    #[inline(never)]
    pub(super) fn take_small(
        &self,
        given: &mut Given,
        region: &'static Region,
        new: Option<Request>,
    ) -> Outcome {
        let (mode, expected) =
            (self.mode, given.expected(self.call.function, self.mode.check_delete()));
        let block =
            Claimed::new(&mut given.pointer, region.any(), expected).ok_or(Refused::Pointer)?;
        // Until the claim, the region could end with its heap, and its address serve another heap.
        let owner = region.owner();
        if owner.heap != self.heap.id {
            return Err(refuse(block, given, Refused::Pointer));
        }
        let block = self.check_canaries(block, given)?;
        let is_suspect = mode.check_neighbors() && block.may_have_damaged_neighbor(mode);
        if is_suspect && let Some(damage) = block.check_neighbors(mode) {
            return Err(refuse(block, given, Refused::Neighbor(damage)));
        }
        self.dispose(block, (given, new), Self::resize_in_slot, |_, block| {
            self.release(block, owner)
        })
    }

    /// The same, for a block with a mapping of its own.
    #[inline(never)]
    pub(super) fn take_large(
        &self,
        given: &mut Given,
        entry: &'static Entry,
        new: Option<Request>,
    ) -> Outcome {
        let expected = given.expected(self.call.function, self.mode.check_delete());
        let block = Large::new(&mut given.pointer, entry, self.heap.id, expected);
        let block = self.check_canaries(block.ok_or(Refused::Pointer)?, given)?;
        self.dispose(block, (given, new), Self::remap, Self::unmap)
    }

    /// Damage that has been reported doesn't count.
    #[inline(always)]
    fn check_canaries<B: Owned>(&self, block: B, given: &mut Given) -> Result<B, Refused> {
        let (extent, state) = (block.extent(), block.state());
        let is_intact = state.is_damaged() || extent.has_intact_canaries(self.mode);
        if !is_intact && let Some(address) = extent.damage(self.mode) {
            block.restore(state.damaged(), &mut given.pointer);
            return Err(Refused::Canary(address));
        }
        Ok(block)
    }

    /// Frees a block, or makes it into the one that is requested. `resize` does that without a copy if
    /// it can, and `release` wipes the block and passes its slot or mapping on.
    #[inline(always)]
    fn dispose<B: Owned>(
        &self,
        mut old: B,
        (given, request): (&mut Given, Option<Request>),
        resize: fn(&Self, &mut B, Request) -> bool,
        release: impl FnOnce(&Self, B),
    ) -> Outcome {
        let (address, size, state) = (old.extent().address(), old.extent().size(), old.state());
        let mut block = NonNull::dangling();
        if let Some(request) = request {
            let growth = request.size.saturating_sub(size);
            if let Err(refused) = self.admit(request, growth) {
                return Err(refuse(old, given, refused));
            }
            if address & (request.align - 1) == 0
                && !state.is_damaged()
                && resize(self, &mut old, request)
            {
                self.refund(size.saturating_sub(request.size));
                end_sample(state, address);
                return Ok(self.publish(old, request, (address, size)));
            }
            match self
                .make(request, Some((old.extent(), state)))
                .inspect_err(|_| self.refund(growth))
            {
                Ok(new) => block = new,
                Err(refused) => return Err(refuse(old, given, refused)),
            }
        } else {
            self.trace(|| self.event([address, 0], Request { size, align: 0 }));
            end_sample(state, address);
        }
        self.refund(size.saturating_sub(request.map_or(0, |request| request.size)));
        if self.mode.keeps_history() {
            self.note_freed(old.history(true));
        }
        release(self, old);
        Ok(block)
    }

    /// Checks that a request can be met, and counts `growth` against the limit.
    fn admit(&self, Request { size, align }: Request, growth: usize) -> Result<(), Refused> {
        let is_possible = (size | align) < ADDRESS_LIMIT && align.is_power_of_two();
        if is_possible && self.charge(growth) { Ok(()) } else { Err(Refused::Impossible) }
    }

    /// Makes a block, and gives it to the program.
    #[inline(never)]
    fn make(&self, request: Request, old: Replaced) -> Outcome {
        let (large, owner) = (self.heap.large, (self.heap.id, self.mode));
        let isolated = self.picks_for_isolation().then(|| large.isolate(request, owner)).flatten();
        let route = self.heap.route(request.size, request.align, self.mode);
        if let (None, Some(route)) = (&isolated, route) {
            return Ok(self.fill(self.arm_next(route, request)?, request, old));
        }
        let grows_slowly = |size| size < request.size && request.size - size < size / 2;
        let is_growing = old.is_some_and(|(old, _)| grows_slowly(old.size()));
        let block = isolated.or_else(|| large.allocate(request, is_growing, owner));
        let block = block.ok_or(Refused::OutOfMemory)?;
        self.count_large(0, block.data_len());
        Ok(self.fill(block, request, old))
    }

    /// Gives a new block its contents, and publishes it.
    #[inline(always)]
    fn fill(&self, block: impl Owned, request: Request, old: Replaced) -> NonNull<u8> {
        if let Some((old, state)) = old {
            block.extent().copy_from(old);
            end_sample(state, old.address());
        } else if self.call.function.zeroes() {
            block.extent().zero();
        }
        self.publish(block, request, old.map_or((0, 0), |(old, _)| (old.address(), old.size())))
    }

    /// Gives a block to the program. `old` is the address and size of the one that it replaces.
    #[inline(always)]
    fn publish(&self, block: impl Owned, request: Request, old: (usize, usize)) -> NonNull<u8> {
        let ((old_address, kept), function) = (old, self.call.function);
        if self.mode.is_watched() {
            if self.mode.junk() && !function.zeroes() {
                block.extent().fill(kept, JUNK);
            }
            self.note_allocated(block.history(self.mode.keeps_history()));
        }
        let addresses = [block.extent().address(), old_address];
        self.trace(|| self.event(addresses, request));
        block.publish(Live::new(function.family(), self.sample(|| self.event(addresses, request))))
    }
}

/// Gives a claimed block back to the program, as it was.
#[inline(always)]
fn refuse(block: impl Owned, given: &mut Given, reason: Refused) -> Refused {
    let state = block.state();
    block.restore(state, &mut given.pointer);
    reason
}

fn end_sample(state: Live, address: usize) {
    if record::is_sampled(state.state()) {
        Inspector::sample_released(address);
    }
}
