//! Sends a call to the heap, or to glibc's allocator if the program is [handed back](super::hand_back).
//!
//! Each call tries the cached path for a narrow slot first. That needs no test of who serves the program,
//! because the threads of one that is handed back have empty lists.

use core::ffi::c_void;
use core::ptr::NonNull;

use super::hand_back::is_surely_serving;
use super::stub::Caller;
use crate::call::{Call, Function};
use crate::heap::calls::{self, PendingFree};
use crate::heap::{PointerArgument, Request};
use crate::raw::C_OPTIONS;
use crate::sys::Untrusted;
use crate::sys::Width::Narrow;

/// What `malloc` guarantees: the alignment of `max_align_t`.
pub const MALLOC_ALIGN: usize = 16;

/// Allocates from whichever allocator serves the program. `function` is a closure so that each entry
/// point gets its own copy of the second stage, in which that is a constant.
#[inline(always)]
pub fn allocate(size: usize, caller: Caller, function: impl Fn() -> Function) -> *mut u8 {
    #[inline(never)]
    fn other(size: usize, caller: Caller, function: impl Fn() -> Function) -> *mut u8 {
        allocate_other(size, MALLOC_ALIGN, caller.of(function()))
    }
    match calls::allocate_cached(
        Request { size, align: MALLOC_ALIGN },
        caller.of(function()),
        Narrow,
    ) {
        Some(block) => block.as_ptr(),
        None => other(size, caller, function),
    }
}

/// As [`allocate`], with an alignment that is a power of two.
#[inline(never)]
pub fn allocate_aligned(size: usize, align: usize, call: Call) -> *mut u8 {
    let align = align.max(MALLOC_ALIGN);
    calls::allocate_cached(Request { size, align }, call, Narrow)
        .map_or_else(|| allocate_other(size, align, call), NonNull::as_ptr)
}

#[inline(always)]
fn allocate_other(size: usize, align: usize, call: Call) -> *mut u8 {
    match is_surely_serving() {
        true => allocate_in_heap(size, align, call),
        false => allocate_unsure(size, align, call),
    }
}

#[inline(always)]
fn allocate_in_heap(size: usize, align: usize, call: Call) -> *mut u8 {
    // In a Rust program the global allocator's options count, and libc may call before any constructor.
    #[cfg(not(feature = "_capi"))]
    crate::first_call::make();
    calls::allocate_other(Request { size, align }, call, C_OPTIONS)
}

#[cold]
#[inline(never)]
fn allocate_unsure(size: usize, align: usize, call: Call) -> *mut u8 {
    // The macro passes arguments by name, and `size` is already the product.
    let count = 1;
    match call.function {
        Function::Calloc => hand_back!(calloc(count: usize, size: usize) -> *mut u8),
        _ if align <= MALLOC_ALIGN => hand_back!(malloc(size: usize) -> *mut u8),
        _ => hand_back!(memalign(align: usize, size: usize) -> *mut u8),
    }
    allocate_in_heap(size, align, call)
}

/// Frees a block in whichever allocator serves the program, or does nothing for null.
///
/// # Safety
/// If `block` is a live block, nothing uses it afterwards.
#[inline(always)]
pub unsafe fn free(
    block: *mut c_void,
    size: Option<usize>,
    caller: Caller,
    function: impl Fn() -> Function,
) {
    #[inline(never)]
    fn other(
        pending: PendingFree,
        size: Option<usize>,
        caller: Caller,
        function: impl Fn() -> Function,
    ) {
        match is_surely_serving() {
            true => calls::free_other(pending, size, caller.of(function()), C_OPTIONS),
            false => free_unsure(pending, caller.of(function()), size),
        }
    }
    // SAFETY: the contract is the same.
    let argument = PointerArgument::new(unsafe { Untrusted::new(block.cast()) }, size);
    if let Err(pending) = calls::free_narrow(argument, caller.of(function())) {
        other(pending, size, caller, function);
    }
}

#[cold]
#[inline(never)]
fn free_unsure(pending: PendingFree, call: Call, size: Option<usize>) {
    let block = core::ptr::with_exposed_provenance_mut(pending.address());
    hand_back!(free(block: *mut c_void), unless ours block);
    calls::free_other(pending, size, call, C_OPTIONS);
}
