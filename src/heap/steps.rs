//! One attempt of the general path at `allocate`, `free` or `resize`, as a list of steps.
//!
//! A step that refuses the call changes nothing, except that it marks damage so that this is reported once.

use core::ptr::NonNull;

use super::heap_call::{HeapCall, Refused};
use super::observer::{Inspector, Observer};
use super::request::Request;
use crate::block::{Expected, Live};
use crate::logic::record;
use crate::sync::Relaxed;
use crate::sys::large::Entry;
use crate::sys::region::Region;
use crate::sys::{ADDRESS_LIMIT, Claimed, ClaimedBlock, Extent, Large};

/// What `junk=on` fills new blocks with.
const JUNK: u8 = 0xa5;

pub(super) type Outcome = Result<NonNull<u8>, Refused>;

/// The block that a new one replaces, if any, and the state that it had.
type Replaced<'a> = Option<(&'a Extent, Live)>;

impl HeapCall<'_> {
    pub(super) fn allocate(&self, request: Request) -> Outcome {
        self.admit(request, request.size)?;
        self.make(request, None).inspect_err(|_| self.refund(request.size))
    }

    /// Frees or resizes the given block, which is in a region.
    #[inline(never)]
    pub(super) fn free_or_resize_small(&mut self, region: &'static Region) -> Outcome {
        let (mode, expected) = (self.mode, self.expected());
        let block = Claimed::new(&mut self.argument.pointer, region.lookup(), expected);
        // Until the claim, the region could end with its heap, and its address serve another heap.
        let (block, owner) = (block.ok_or(Refused::Pointer)?, region.owner());
        if owner.heap != self.heap.id {
            return self.refuse(block, Refused::Pointer);
        }
        let block = self.check_canaries(block)?;
        let is_suspect = mode.check_neighbors() && block.may_have_damaged_neighbor(mode);
        if is_suspect && let Some(damage) = block.check_neighbors(mode) {
            return self.refuse(block, Refused::Neighbor(damage));
        }
        self.free_or_resize(block, Self::resize_in_slot, |heap_call, block| {
            heap_call.release(block, owner)
        })
    }

    /// Frees or resizes the given block, which has a mapping of its own.
    #[inline(never)]
    pub(super) fn free_or_resize_large(&mut self, entry: &'static Entry) -> Outcome {
        let expected = self.expected();
        let block = Large::new(&mut self.argument.pointer, entry, self.heap.id, expected);
        let block = self.check_canaries(block.ok_or(Refused::Pointer)?)?;
        self.free_or_resize(block, Self::remap, Self::unmap)
    }

    pub(super) fn expected(&self) -> Expected {
        self.argument.expected(self.call.function, self.mode.check_delete())
    }

    /// Refuses a block whose canaries are damaged, and marks it. One that is already marked passes.
    #[inline(always)]
    fn check_canaries<B: ClaimedBlock>(&mut self, block: B) -> Result<B, Refused> {
        let (extent, state) = (block.extent(), block.state());
        let is_intact = state.is_damaged() || extent.has_intact_canaries(self.mode);
        if !is_intact && let Some(address) = extent.damage(self.mode) {
            block.restore(state.damaged(), &mut self.argument.pointer);
            return Err(Refused::Canary(address));
        }
        Ok(block)
    }

    /// Gives a claimed block back to the program, as it was.
    #[inline(always)]
    fn refuse(&mut self, block: impl ClaimedBlock, reason: Refused) -> Outcome {
        let state = block.state();
        block.restore(state, &mut self.argument.pointer);
        Err(reason)
    }

    /// Frees a block, or makes it into the one that is requested. `resize` does that without a copy if
    /// it can, and `release` wipes the block and passes its slot or mapping on.
    #[inline(always)]
    fn free_or_resize<B: ClaimedBlock>(
        &mut self,
        mut old: B,
        resize: fn(&Self, &mut B, Request, bool) -> bool,
        release: impl FnOnce(&Self, B),
    ) -> Outcome {
        let (address, size, state) = (old.extent().address(), old.extent().size(), old.state());
        let mut block = NonNull::dangling();
        if let Some(request) = self.request {
            let growth = request.size.saturating_sub(size);
            if let Err(refused) = self.admit(request, growth) {
                return self.refuse(old, refused);
            }
            let may_stay = address & (request.align - 1) == 0 && !state.is_damaged();
            let may_shrink = may_stay && (1..size).contains(&request.size);
            // `None` means that the block stays where it is.
            let mut copy = match may_stay && resize(self, &mut old, request, false) {
                true => None,
                false => Some(self.make(request, Some((old.extent(), state)))),
            };
            let lacks_memory = matches!(copy, Some(Err(Refused::OutOfMemory)));
            if lacks_memory && may_shrink && resize(self, &mut old, request, true) {
                copy = None;
            }
            let Some(copy) = copy else {
                self.refund(size.saturating_sub(request.size));
                end_sample(state, address);
                return Ok(self.publish(old, request, (address, size)));
            };
            match copy.inspect_err(|_| self.refund(growth)) {
                Ok(new) => block = new,
                Err(refused) => return self.refuse(old, refused),
            }
        } else {
            self.trace(|| self.event([address, 0], Request { size, align: 0 }));
            end_sample(state, address);
        }
        self.refund(size.saturating_sub(self.request.map_or(0, |request| request.size)));
        if self.mode.keeps_history() {
            self.note_freed(old.history(true));
        }
        release(self, old);
        Ok(block)
    }

    /// Checks that a request can be met, and counts `growth` against the limit.
    pub(super) fn admit(
        &self,
        Request { size, align }: Request,
        growth: usize,
    ) -> Result<(), Refused> {
        let is_possible = (size | align) < ADDRESS_LIMIT && align.is_power_of_two();
        if is_possible && self.charge(growth) { Ok(()) } else { Err(Refused::Impossible) }
    }

    /// Makes a block, and gives it to the program.
    #[inline(never)]
    fn make(&self, request: Request, old: Replaced) -> Outcome {
        let (large, owner) = (self.heap.large, (self.heap.id, self.mode));
        let route = self.heap.route(request.size, request.align, self.mode);
        let isolated = self.isolate(request, route.is_some());
        if let (None, Some(route)) = (&isolated, route) {
            return Ok(self.fill(self.make_in_next_slot(route, request)?, request, old));
        }
        let grows_slowly = |size| size < request.size && request.size - size < size / 2;
        let is_growing = old.is_some_and(|(old, _)| grows_slowly(old.size()));
        let block = isolated.or_else(|| large.allocate(request, is_growing, owner));
        let block = block.ok_or(Refused::OutOfMemory)?;
        if let skipped @ 1.. = block.missing_guards() {
            self.heap.ledger.guards_skipped.fetch_add(skipped, Relaxed);
        }
        self.count_large(0, block.data_len());
        Ok(self.fill(block, request, old))
    }

    /// Gives a new block its contents, and publishes it.
    #[inline(always)]
    fn fill(&self, block: impl ClaimedBlock, request: Request, old: Replaced) -> NonNull<u8> {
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
    fn publish(
        &self,
        block: impl ClaimedBlock,
        request: Request,
        old: (usize, usize),
    ) -> NonNull<u8> {
        let ((old_address, kept), function) = (old, self.call.function);
        if self.mode.has_extra_work() {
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

fn end_sample(state: Live, address: usize) {
    if record::is_sampled(state.state()) {
        Inspector::sample_released(address);
    }
}
