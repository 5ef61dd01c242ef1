//! The `malloc` family, with glibc's behaviour.
//!
//! Each function has the name and the contract of the symbol that it serves. That symbol is a stub, which
//! adds its return address as the last argument.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "the C standard describes them")]

use core::ffi::{c_int, c_void};
use core::hint::black_box;
use core::ptr::null_mut;

use super::dispatch::{self, MALLOC_ALIGN};
use super::hand_back;
use super::stub::Caller;
use crate::call::Function;
use crate::raw;
use crate::sys::{fail, page_size};

pub extern "C" fn malloc(size: usize, caller: Caller) -> *mut c_void {
    dispatch::allocate(size, caller, || Function::Malloc).cast()
}

/// Calls whichever `free` the loader chose. If this had the body of ours, the compiler would merge the two,
/// and our own references to `free` would no longer reach a program's own definition.
pub unsafe fn cfree(block: *mut c_void) {
    // SAFETY: the contract is the same. The pointer is the one that the loader chose.
    unsafe { black_box(libc::free as unsafe extern "C" fn(_))(block) }
}

pub unsafe extern "C" fn free(block: *mut c_void, caller: Caller) {
    // SAFETY: the program gives the block up.
    unsafe { dispatch::free(block, None, caller, || Function::Free) }
}

pub unsafe extern "C" fn free_sized(block: *mut c_void, size: usize, caller: Caller) {
    if hand_back::is_displaced() {
        // SAFETY: the contract is the same.
        return unsafe { cfree(block) };
    }
    // SAFETY: the program gives the block up.
    unsafe { dispatch::free(block, Some(size), caller, || Function::Free) }
}

pub unsafe extern "C" fn free_aligned_sized(
    block: *mut c_void,
    _alignment: usize,
    size: usize,
    caller: Caller,
) {
    // SAFETY: the contract is the same.
    unsafe { free_sized(block, size, caller) }
}

pub extern "C" fn calloc(count: usize, size: usize, caller: Caller) -> *mut c_void {
    let Some(total) = count.checked_mul(size) else { return fail(libc::ENOMEM) };
    dispatch::allocate(total, caller, || Function::Calloc).cast()
}

pub unsafe extern "C" fn realloc(block: *mut c_void, size: usize, caller: Caller) -> *mut c_void {
    // Some programs make every block this way, so it is kept clear of the longer path.
    if block.is_null() {
        return realloc_null(size, caller);
    }
    // SAFETY: the contract is the same.
    unsafe { realloc_block(block, size, caller) }
}

#[inline(never)]
extern "C" fn realloc_null(size: usize, caller: Caller) -> *mut c_void {
    dispatch::allocate(size, caller, || Function::Realloc).cast()
}

#[inline(never)]
unsafe extern "C" fn realloc_block(block: *mut c_void, size: usize, caller: Caller) -> *mut c_void {
    hand_back!(realloc(block: *mut c_void, size: usize) -> *mut c_void, unless ours block);
    let call = caller.of(Function::Realloc);
    // musl's gives an empty block.
    if size == 0 && cfg!(not(target_env = "musl")) {
        // SAFETY: the program gives the block up.
        unsafe { free(block, caller) };
        null_mut()
    } else {
        // SAFETY: the program gives the block up, unless this fails.
        unsafe { raw::reallocate(block.cast(), size, MALLOC_ALIGN, call) }.cast()
    }
}

pub unsafe extern "C" fn reallocarray(
    block: *mut c_void,
    count: usize,
    size: usize,
    caller: Caller,
) -> *mut c_void {
    let Some(total) = count.checked_mul(size) else { return fail(libc::ENOMEM) };
    if hand_back::is_displaced() {
        // SAFETY: the contract is the same. The pointer is the one that the loader chose.
        return unsafe {
            black_box(libc::realloc as unsafe extern "C" fn(_, _) -> _)(block, total)
        };
    }
    // SAFETY: the contract is the same.
    unsafe { realloc(block, total, caller) }
}

/// `alignment` is a power of two.
fn aligned(alignment: usize, size: usize, caller: Caller) -> *mut u8 {
    dispatch::allocate_aligned(size, alignment, caller.of(Function::Aligned))
}

pub extern "C" fn aligned_alloc(alignment: usize, size: usize, caller: Caller) -> *mut c_void {
    if !alignment.is_power_of_two() {
        return fail(libc::EINVAL);
    }
    aligned(alignment, size, caller).cast()
}

pub extern "C" fn memalign(alignment: usize, size: usize, caller: Caller) -> *mut c_void {
    let Some(alignment) = alignment.checked_next_power_of_two() else { return fail(libc::EINVAL) };
    aligned(alignment, size, caller).cast()
}

pub unsafe extern "C" fn posix_memalign(
    out: *mut *mut c_void,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<*mut c_void>() {
        return libc::EINVAL;
    }
    let block = aligned(alignment, size, caller);
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the program gave a place for the result.
    unsafe { out.write(block.cast()) };
    0
}

pub extern "C" fn valloc(size: usize, caller: Caller) -> *mut c_void {
    aligned(page_size(), size, caller).cast()
}

pub extern "C" fn pvalloc(size: usize, caller: Caller) -> *mut c_void {
    match size.checked_next_multiple_of(page_size()) {
        Some(whole_pages) => valloc(whole_pages, caller),
        None => fail(libc::ENOMEM),
    }
}

/// The exact size, because the canary starts there.
pub unsafe fn malloc_usable_size(block: *mut c_void) -> usize {
    hand_back!(malloc_usable_size(block: *mut c_void) -> usize, unless ours block);
    raw::usable_size(block.cast())
}
