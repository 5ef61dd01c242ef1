//! The fast path: small blocks of the default heap, through the thread's cache.
//!
//! Each entry point picks one copy of the steps in `steps`:
//!
//! 1. Inline, for a block with a narrow record under the default options.
//! 2. Out of line, for a wide record under those options.
//! 3. Out of line, for a narrow record under the `light` preset.
//! 4. Out of line, for either, reading the options as it goes.
//!
//! The steps change nothing if they give up. The call then goes to `general`, which handles all
//! other blocks and options, and explains faults.

use super::steps::{Caller, Resize};
use super::thread;
use super::{DEFAULT, general};
use crate::call::Call;
use crate::class::{NARROW_LIMIT, QUANTUM};
use crate::mode::{Mode, Request};
use crate::options::Options;
use crate::region::page_map;
use crate::sync::{AtomicU8, AtomicU32};

/// Passed on by a thread that is on the fast path, for which the heap has started already.
static UNUSED: Options = Options::new();

#[inline(always)]
fn fixed(mode: Mode, call: Call) -> Option<Caller> {
    DEFAULT.mode().acts_as(mode).then_some(())?;
    Some(Caller { thread: thread::on_fast_path()?, mode, call })
}

#[inline(always)]
fn tuned(call: Call) -> Option<Caller> {
    let mode = DEFAULT.mode();
    (!mode.is_detoured()).then_some(())?;
    Some(Caller { thread: thread::on_fast_path()?, mode, call })
}

#[inline(always)]
fn tuned_to_free(call: Call) -> Option<Caller> {
    tuned(call).filter(|caller| !caller.mode.detours_frees())
}

/// `options` start the default heap, if this is the first call. Out of memory is zero.
#[inline(always)]
pub(crate) fn allocate(size: usize, align: usize, call: Call, options: &Options) -> usize {
    match fixed(Mode::USUAL, call) {
        Some(caller) if align <= QUANTUM => {
            if size.wrapping_sub(1) >= NARROW_LIMIT {
                return allocate_wide(size, align, call);
            }
            match caller.allocate_narrow(size, align) {
                Some(block) => block.address,
                None => allocate_tuned(size, align, call, options),
            }
        }
        _ => allocate_light(size, align, call, options),
    }
}

#[inline(never)]
fn allocate_light(size: usize, align: usize, call: Call, options: &Options) -> usize {
    if let Some(caller) = fixed(Mode::LIGHT, call)
        && size.wrapping_sub(1) < NARROW_LIMIT
        && align <= QUANTUM
        && let Some(block) = caller.allocate_narrow(size, align)
    {
        return block.address;
    }
    allocate_tuned(size, align, call, options)
}

#[inline(never)]
fn allocate_wide(size: usize, align: usize, call: Call) -> usize {
    if size > NARROW_LIMIT
        && let Some(thread) = thread::on_fast_path()
        && let Some(block) = (Caller { thread, mode: Mode::USUAL, call }).allocate(size, QUANTUM)
    {
        return block.address;
    }
    general::allocate(size, align, call, &UNUSED)
}

#[inline(never)]
fn allocate_tuned(size: usize, align: usize, call: Call, options: &Options) -> usize {
    if let Some(caller) = tuned(call)
        && let Some(block) = caller.allocate(size, align)
    {
        caller.note(Some(block), None, align);
        return block.address;
    }
    general::allocate(size, align, call, options)
}

/// `size` is the size that the caller claims, if it gives one.
#[inline(always)]
pub(crate) fn free(address: usize, size: Option<usize>, call: Call, options: &Options) {
    let Some(caller) = fixed(Mode::USUAL, call) else {
        return free_light(address, size, call, options);
    };
    match page_map::lookup(address) {
        Some(region) if caller.free::<AtomicU8>(region, address, size) => {}
        _ if address == 0 => {}
        _ => free_wide(address, size, call),
    }
}

#[inline(never)]
fn free_wide(address: usize, size: Option<usize>, call: Call) {
    if let Some(thread) = thread::on_fast_path()
        && let Some(region) = page_map::lookup(address)
        && (Caller { thread, mode: Mode::USUAL, call }).free::<AtomicU32>(region, address, size)
    {
        return;
    }
    general::free(address, size, call, &UNUSED);
}

#[inline(never)]
fn free_light(address: usize, size: Option<usize>, call: Call, options: &Options) {
    if let Some(caller) = fixed(Mode::LIGHT, call)
        && let Some(region) = page_map::lookup(address)
        && caller.free::<AtomicU8>(region, address, size)
    {
        return;
    }
    free_tuned(address, size, call, options);
}

#[inline(never)]
fn free_tuned(address: usize, size: Option<usize>, call: Call, options: &Options) {
    if let Some(caller) = tuned_to_free(call)
        && let Some(region) = page_map::lookup(address)
        && (caller.free::<AtomicU8>(region, address, size)
            || caller.free::<AtomicU32>(region, address, size))
    {
        return;
    }
    general::free(address, size, call, options);
}

/// Resizes a block within its own heap. Failure is zero, and leaves the block alone.
#[inline(always)]
pub(crate) fn reallocate(
    address: usize,
    old_size: Option<usize>,
    size: usize,
    align: usize,
    call: Call,
    options: &Options,
) -> usize {
    if let Some(caller) = fixed(Mode::USUAL, call)
        && let Some(block) = caller.reallocate(Resize { address, old_size, size, align })
    {
        return block;
    }
    reallocate_tuned(Resize { address, old_size, size, align }, call, options)
}

#[inline(never)]
fn reallocate_tuned(resize: Resize, call: Call, options: &Options) -> usize {
    if let Some(caller) = tuned_to_free(call).filter(|caller| !caller.mode.acts_as(Mode::USUAL))
        && let Some(block) = caller.reallocate(resize)
    {
        return block;
    }
    let request = Request::new(resize.size, resize.align, call.function);
    general::reallocate(resize.address, resize.old_size, request, call, options)
}
