//! The fast path: small blocks of the default heap, through the thread's cache.
//!
//! Each entry point tries up to three things:
//!
//! 1. Inline, a block with a narrow record under the default options.
//! 2. Out of line, any small block, unless an option needs more than `quick` does.
//! 3. `general`, which is also what explains a fault. The first two change nothing if they give up.

use super::thread::{self, Thread};
use super::{DEFAULT, general};
use crate::bytes;
use crate::call::{Call, Function};
use crate::class::{Class, NARROW_LIMIT, QUANTUM};
use crate::mode::{Mode, Request};
use crate::options::Options;
use crate::record::{Record, State};
use crate::region::{Region, page_map};
use crate::small::life;
use crate::small::pool::Slot;
use crate::small::quick::{self, Cell, Claimed};
use crate::sync::{AtomicU8, AtomicU32};

/// `options` start the default heap, if this is the first call. Out of memory is zero.
#[inline(always)]
pub(crate) fn allocate(size: usize, align: usize, call: Call, options: &Options) -> usize {
    if DEFAULT.mode().is_usual()
        && size.wrapping_sub(1) < NARROW_LIMIT
        && align <= QUANTUM
        && let Some(thread) = thread::on_fast_path()
        && let Some(block) = allocate_narrow(thread, size, align, call.function, Mode::USUAL)
    {
        return block;
    }
    allocate_other(size, align, call, options)
}

/// `size` is the size that the caller claims, if it gives one.
#[inline(always)]
pub(crate) fn free(address: usize, size: Option<usize>, call: Call, options: &Options) {
    if DEFAULT.mode().is_usual()
        && let Some(thread) = thread::on_fast_path()
        && let Some(region) = page_map::lookup(address)
        && let Some(claimed) = claim::<AtomicU8>(thread, region, address, size, call, Mode::USUAL)
    {
        return cache(thread, region.narrow_class(), claimed.free(Mode::USUAL));
    }
    free_other(address, size, call, options);
}

/// Resizes a block within its own heap. Failure is zero, and leaves the block alone.
#[inline(never)]
pub(crate) fn reallocate(
    address: usize,
    old_size: Option<usize>,
    size: usize,
    align: usize,
    call: Call,
    options: &Options,
) -> usize {
    if let Some((thread, mode)) = admitted()
        && size.wrapping_sub(1) < mode.large_threshold().saturating_sub(1)
        && (align <= 8 || align == QUANTUM && address.is_multiple_of(QUANTUM))
        && let Some(region) = page_map::lookup(address)
    {
        let new = || allocate(size, align, Call { function: Function::Realloc, ..call }, options);
        if let Some(old) = claim::<AtomicU8>(thread, region, address, old_size, call, mode) {
            return resize_or_move(thread, region, address, old, size, mode, new);
        }
        if let Some(old) = claim::<AtomicU32>(thread, region, address, old_size, call, mode) {
            return resize_or_move(thread, region, address, old, size, mode, new);
        }
    }
    general::reallocate(address, old_size, Request::new(size, align, call.function), call, options)
}

#[inline(always)]
fn admitted() -> Option<(&'static Thread, Mode)> {
    let mode = DEFAULT.mode();
    Some((thread::on_fast_path().filter(|_| !mode.is_detoured())?, mode))
}

#[inline(never)]
fn allocate_other(size: usize, align: usize, call: Call, options: &Options) -> usize {
    if let Some((thread, mode)) = admitted()
        && let Some(block) = allocate_small(thread, size, align, call.function, mode)
    {
        return block;
    }
    general::allocate(size, align, call, options)
}

#[inline(never)]
fn free_other(address: usize, size: Option<usize>, call: Call, options: &Options) {
    if let Some((thread, mode)) = admitted()
        && let Some(region) = page_map::lookup(address)
    {
        if let Some(claimed) = claim::<AtomicU32>(thread, region, address, size, call, mode) {
            return cache(thread, region.class(), claimed.free(mode));
        }
        if let Some(claimed) = claim::<AtomicU8>(thread, region, address, size, call, mode) {
            return cache(thread, region.class(), claimed.free(mode));
        }
    }
    general::free(address, size, call, options);
}

/// The size is from 1 to [`NARROW_LIMIT`], and the alignment at most 16.
#[inline(always)]
fn allocate_narrow(
    thread: &Thread,
    size: usize,
    align: usize,
    function: Function,
    mode: Mode,
) -> Option<usize> {
    let (class, slot_size) = Class::narrow(size, align);
    let lists = thread.lists(class);
    let slot = lists.peek()?;
    let record = Record { state: State::Live(function.family()), size, offset: 0 };
    // SAFETY: a slot in this thread's list for a narrow class is accessible and its own, and
    // `Class::narrow` left room for the canaries.
    unsafe {
        let cell = slot.cell_as::<AtomicU8>();
        bytes::prefetch_short(lists.upcoming().base.wrapping_sub(1), slot_size);
        cell.verify(slot.base, slot_size, mode).then_some(())?;
        lists.advance();
        Some(quick::hand_out(cell, slot.base, slot_size, record, mode, |_| {
            if function.zeroes() && !mode.verifies_narrow() {
                bytes::wipe_short(slot.base - 1, slot_size);
            }
        }))
    }
}

#[inline(always)]
pub(super) fn allocate_small(
    thread: &Thread,
    size: usize,
    align: usize,
    function: Function,
    mode: Mode,
) -> Option<usize> {
    let route = DEFAULT.usual_route(size, align, mode)?;
    let (slot, lot) = thread.peek(route)?.split();
    if route.class.is_narrow() {
        return allocate_narrow(thread, size, align, function, mode);
    }
    let slot_size = route.class.slot_size();
    let record = Record { state: State::Live(function.family()), size, offset: lot * QUANTUM };
    // SAFETY: a slot in this thread's list for a tight or roomy class is accessible and its own,
    // and the route left room for the canaries at every offset.
    unsafe {
        let cell = slot.cell_as::<AtomicU32>();
        let (upcoming, lot) = thread.lists(route.class).upcoming().split();
        bytes::prefetch(upcoming.record);
        bytes::prefetch(upcoming.base + lot * QUANTUM + size);
        bytes::prefetch_short(upcoming.base.wrapping_sub(1), NARROW_LIMIT + QUANTUM);
        cell.verify(slot.base, slot_size, mode).then_some(())?;
        thread.lists(route.class).advance();
        let is_fresh = function.zeroes() && Record::from_wide(cell.get().0).state == State::Unused;
        Some(quick::hand_out(cell, slot.base, slot_size, record, mode, |extent| {
            if function.zeroes() {
                life::zero(extent, is_fresh);
            }
        }))
    }
}

#[inline(always)]
pub(super) fn claim<C: Cell>(
    thread: &Thread,
    region: &Region,
    address: usize,
    size: Option<usize>,
    call: Call,
    mode: Mode,
) -> Option<Claimed<C>> {
    let size = size.filter(|_| call.function.is_rust());
    Claimed::new(region, address, size, mode, || thread.is_alone())
}

#[inline(always)]
fn resize_or_move<C: Cell>(
    thread: &Thread,
    region: &Region,
    address: usize,
    old: Claimed<C>,
    size: usize,
    mode: Mode,
    allocate: impl FnOnce() -> usize,
) -> usize {
    let Err(old) = old.resize(size, mode) else { return address };
    let block = allocate();
    if block == 0 {
        old.restore();
    } else {
        let (from, to) = (address as *const u8, block as *mut u8);
        // SAFETY: both blocks are ours, distinct, and at least this long.
        unsafe { to.copy_from_nonoverlapping(from, size.min(old.size())) };
        cache(thread, region.class(), old.free(mode));
    }
    block
}

#[inline(always)]
pub(super) fn cache(thread: &Thread, class: Class, slot: Slot) {
    if !thread.lists(class).add(slot) {
        thread.add_to_full(class, slot.base, slot.record);
    }
}
