//! The fast path: blocks of up to 256 bytes in the default heap, through the thread's cache.
//!
//! It handles only the case where all is well. Anything else goes, with nothing changed, to
//! `general`, which finds out what it is.

use super::thread::{self, Thread};
use super::{DEFAULT, general};
use crate::bytes;
use crate::call::{Call, Function};
use crate::canary::Extent;
use crate::class::{Class, NARROW_LIMIT, QUANTUM};
use crate::mode::Mode;
use crate::options::Options;
use crate::record::{Narrow, Record, State};
use crate::region::page_map;
use crate::small::pool::Slot;
use crate::sync::{AcqRel, Acquire, Relaxed, Release, fence};

/// `options` start the default heap, if this is the first call. Out of memory is zero.
#[inline(always)]
pub(crate) fn allocate(size: usize, align: usize, call: Call, options: &Options) -> usize {
    if !DEFAULT.mode().is_usual() {
        return allocate_in_other_mode(size, align, call, options);
    }
    match try_allocate(size, align, call.function, Mode::USUAL) {
        Some(block) => block,
        None => general::allocate(size, align, call, options),
    }
}

/// `size` is the size that the caller claims, if it gives one.
#[inline(always)]
pub(crate) fn free(address: usize, size: Option<usize>, call: Call, options: &Options) {
    if !DEFAULT.mode().is_usual() {
        return free_in_other_mode(address, size, call, options);
    }
    if !try_free(address, size.filter(|_| call.function.is_rust()), Mode::USUAL) {
        general::free(address, size, call, options);
    }
}

#[inline(never)]
fn allocate_in_other_mode(size: usize, align: usize, call: Call, options: &Options) -> usize {
    let mode = DEFAULT.mode();
    if !mode.is_detoured()
        && let Some(block) = try_allocate(size, align, call.function, mode)
    {
        return block;
    }
    general::allocate(size, align, call, options)
}

#[inline(never)]
fn free_in_other_mode(address: usize, size: Option<usize>, call: Call, options: &Options) {
    let mode = DEFAULT.mode();
    if mode.is_detoured() || !try_free(address, size.filter(|_| call.function.is_rust()), mode) {
        general::free(address, size, call, options);
    }
}

#[inline(always)]
fn try_allocate(size: usize, align: usize, function: Function, mode: Mode) -> Option<usize> {
    if size.wrapping_sub(1) >= NARROW_LIMIT || align > QUANTUM {
        return None;
    }
    let (class, slot_size) = Class::narrow(size, align);
    let lists = thread::on_fast_path()?.lists(class);
    let slot = lists.peek()?;
    let extent = Extent { block: slot.base, size, limit: slot.base + slot_size - 1 };
    let live =
        Record { state: State::Live(function.family()), size, offset: 0 }.to_narrow(slot_size);
    // SAFETY: a slot in this thread's list for a narrow class is accessible and its own, and
    // `Class::narrow` left room for the canaries.
    unsafe {
        if mode.verifies_narrow() && !bytes::is_zero_short(slot.base - 1, slot_size) {
            return None;
        }
        lists.advance();
        let cell = slot.narrow_cell();
        // Tell a check of the whole heap that the zeros are about to go.
        cell.store(Narrow::CLAIMED.0, Relaxed);
        fence(Release);
        if function.zeroes() && !mode.verifies_narrow() {
            bytes::wipe_short(slot.base - 1, slot_size);
        }
        if mode.canary() {
            extent.plant();
        }
        cell.store(live.0, Release);
    }
    Some(slot.base)
}

#[inline(always)]
fn try_free(address: usize, size: Option<usize>, mode: Mode) -> bool {
    let Some(region) = page_map::lookup(address) else { return false };
    let Some((cell, slot_size)) = region.narrow_slot(address) else { return false };
    let Some(thread) = thread::on_fast_path() else { return false };
    let live = Narrow(cell.load(Acquire));
    let extent =
        Extent { block: address, size: live.size(slot_size), limit: address + slot_size - 1 };
    if !live.is_sound() || size.is_some_and(|size| size != extent.size) {
        return false;
    }
    let claimed = live.with(State::Claimed);
    if !thread.is_alone() && cell.compare_exchange(live.0, claimed.0, AcqRel, Relaxed).is_err() {
        return false;
    }
    // SAFETY: the record was live, and no other thread can have taken it, so this accessible slot
    // is ours alone until it is cached.
    unsafe {
        if mode.canary() && !extent.is_intact() {
            cell.store(live.0, Release);
            return false;
        }
        if mode.wipe() {
            bytes::wipe_short(address - 1, slot_size);
        }
    }
    cell.store(live.with(if mode.wipe() { State::Wiped } else { State::Dirty }).0, Release);
    cache(
        thread,
        region.class(),
        Slot { base: address, record: core::ptr::from_ref(cell) as usize },
    );
    true
}

#[inline(always)]
pub(super) fn cache(thread: &Thread, class: Class, slot: Slot) {
    if !thread.lists(class).add(slot) {
        thread.add_to_full(class, slot);
    }
}
