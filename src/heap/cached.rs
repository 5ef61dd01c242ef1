//! The cached path: a small block of the default heap, to or from the calling thread's lists, or
//! a large one that is resized within its last page.
//!
//! Each function is a straight line of steps. If any step is refused, it returns `None` with nothing
//! changed, and the [general path](super::general) serves the call.

use core::ptr::NonNull;

use super::cache::Cache;
use super::request::{PointerArgument, Request};
use super::thread::Thread;
use crate::block::{Expected, Live};
use crate::call::{Call, Function};
use crate::logic::class::{self, NARROW_LIMIT, QUANTUM};
use crate::mode::{Mode, Use};
use crate::sys::region::RegionLookup;
use crate::sys::{BlockLayout, Borrowed, Claimed, ClaimedBlock, Large, Shape, Width, large};

/// The block that a call made, or `None` if the cached path can't serve it.
pub(crate) type Served = Option<NonNull<u8>>;

/// A call that has the use of its thread's lists.
pub(super) struct Cached<'a> {
    thread: &'a Thread,
    cache: Borrowed<'a, Cache>,
    mode: Mode,
    function: Function,
}

impl Request {
    /// The width of the records in the request's tight class, if it may have one.
    #[inline(always)]
    pub(super) fn width(self) -> Option<Width> {
        match self.size {
            _ if self.align > QUANTUM => None,
            0 => None,
            1..=NARROW_LIMIT => Some(Width::Narrow),
            _ => Some(Width::Wide),
        }
    }
}

impl<'a> Cached<'a> {
    /// Borrows the thread's cache. `None` means that the options need more work for this kind of call than
    /// the cached path does, or that a signal handler is making the call during another.
    #[inline(always)]
    pub(super) fn new(thread: &'a Thread, Call { function, .. }: Call, kind: Use) -> Option<Self> {
        let (cache, mode) = thread.cache.borrow_for(kind)?;
        Some(Self { thread, cache, mode: mode.on_cached_path(), function })
    }

    /// Allocates for a request of this width.
    #[inline(always)]
    pub(super) fn allocate(mut self, request: Request, width: Width) -> Served {
        let block = self.make(request.size, request.align, width)?;
        self.publish(block)
    }

    /// Allocates from a wide class that suits the request, whatever its size and alignment.
    #[inline(always)]
    pub(super) fn allocate_from(
        mut self,
        class: usize,
        Request { size, align }: Request,
    ) -> Served {
        let choice = self.thread.random_bits(class::offset_bits(class, self.mode.entropy()) as u32);
        let next = self.cache.wide_lists(class)?.drawn.next(Width::Wide)?;
        if !align.is_power_of_two() || self.thread.count_down(size) {
            return None;
        }
        let block = next.make_block(BlockLayout { size, align, choice }, self.mode)?;
        self.publish(block)
    }

    #[inline(always)]
    fn publish(self, block: Claimed) -> Served {
        if self.function.zeroes() {
            block.extent().zero();
        }
        Some(block.publish(Live::new(self.function.family(), false)))
    }

    /// Frees a block into the thread's list. With `checks`, it also obeys `check_neighbors` and `check_delete`.
    #[inline(always)]
    pub(super) fn free(
        mut self,
        argument: &mut PointerArgument,
        region: RegionLookup,
        checks: bool,
    ) -> Option<()> {
        let mode = self.mode;
        let block = claim(argument, region, self.function, checks && mode.check_delete())?;
        if !(checks && mode.check_neighbors() && block.may_have_damaged_neighbor(mode))
            && block.extent().has_intact_canaries(mode)
            && let Some(vacancy) = self.cache.vacancy_for(region)
        {
            vacancy.fill(block.release(mode));
            return Some(());
        }
        // The general path is about to free the block or mark it as damaged. So its family matters only if
        // that is checked, and otherwise the compiler need not keep the old state in a register.
        let state = if checks { block.state() } else { Live::new(self.function.family(), false) };
        block.restore(state, &mut argument.pointer);
        None
    }

    /// Resizes a block within its slot, or else copies it to the next slot of its new class.
    #[inline(always)]
    pub(super) fn resize(
        mut self,
        argument: &mut PointerArgument,
        region: RegionLookup,
        request: Request,
    ) -> Served {
        let (Request { size, align }, width, mode) = (request, request.width()?, self.mode);
        if width == Width::Wide && size >= mode.large_threshold() || self.thread.is_sample_due(size)
        {
            return None;
        }
        let mut old = claim(argument, region, self.function, false)?;
        let live = Live::new(self.function.family(), false);
        if old.extent().has_intact_canaries(mode) {
            if old.extent().address() & (align - 1) == 0 && old.resize(size, mode) {
                self.thread.count_down(size);
                return Some(old.publish(live));
            }
            if self.cache.vacancy_for(region).is_some()
                && let Some(new) = self.make(size, align, width)
            {
                new.extent().copy_from(old.extent());
                let block = new.publish(live);
                // Only a `drawn` list has changed, so the vacancy is still there.
                if let Some(vacancy) = self.cache.vacancy_for(region) {
                    vacancy.fill(old.release(mode));
                }
                return Some(block);
            }
        }
        let state = old.state();
        old.restore(state, &mut argument.pointer);
        None
    }

    /// Makes a block, with its canaries, in the next slot that was drawn for its class.
    #[inline(always)]
    fn make(&mut self, size: usize, align: usize, width: Width) -> Option<Claimed> {
        let (thread, mode) = (self.thread, self.mode);
        let (next, choice) = if width == Width::Narrow {
            (self.cache.narrow.next(Shape::narrow(size, align)?)?, 0)
        } else {
            let route = thread.process.wide_routes.get(size);
            let (class, bits) = route.filter(|_| size < mode.large_threshold())?;
            let choice = thread.random_bits(bits % 32);
            (self.cache.wide_lists(class)?.drawn.next(Width::Wide)?, choice)
        };
        // The slot stays in its list if the block would be a sample, or if it was written while free.
        if thread.count_down(size) {
            return None;
        }
        next.make_block(BlockLayout { size, align: QUANTUM, choice }, mode)
    }
}

/// Resizes a large block of the default heap, if its end stays in the same page.
#[inline(never)]
pub(super) fn resize_large(
    thread: &Thread,
    argument: &mut PointerArgument,
    new: Request,
    call: Call,
) -> Served {
    let (mode, address) = (thread.cache.mode().on_cached_path(), argument.pointer.address());
    let is_plain = mode.allows(Use::Free) && !mode.profile() && new.align <= QUANTUM;
    if !is_plain || new.size < mode.large_threshold() {
        return None;
    }
    let expected = Expected { is_plain: true, ..argument.expected(call.function, false) };
    let mut block = Large::new(&mut argument.pointer, large::find(address)?, 0, expected)?;
    if !block.is_isolated()
        && block.extent().has_intact_canaries(mode)
        && block.move_end(new.size, mode)
    {
        return Some(block.publish(Live::new(call.function.family(), false)));
    }
    let state = block.state();
    block.restore(state, &mut argument.pointer);
    None
}

/// Takes a block from the program, if it is neither empty, damaged nor sampled.
#[inline(always)]
fn claim(
    argument: &mut PointerArgument,
    region: RegionLookup,
    function: Function,
    checks: bool,
) -> Option<Claimed> {
    let expected = Expected { is_plain: true, ..argument.expected(function, checks) };
    Claimed::new(&mut argument.pointer, region, expected)
}

#[cfg(test)]
mod tests;
