//! The `malloc` family, with glibc's behaviour.
//!
//! Each entry point is a stub that adds its return address and jumps to the function below it.
//! The contracts of the unsafe ones are those of the C standard.

use core::ffi::{c_int, c_void};
use core::hint::black_box;
use core::ptr::null_mut;

use super::errno::fail;
use super::hand_back;
use super::raw::{self, Function};
use super::stub::Caller;

/// What `malloc` guarantees: the alignment of `max_align_t`.
pub(crate) const MALLOC_ALIGN: usize = 16;

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn malloc(size: usize) -> *mut c_void {
    with_caller!(malloc_from(size))
}

pub(crate) extern "C" fn malloc_from(size: usize, caller: Caller) -> *mut c_void {
    hand_back::allocate(size, caller, || Function::Malloc).cast()
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut c_void) {
    with_caller!(free_from(block))
}

/// If this had the body of `free`, the compiler would merge the two, and our own references to `free`
/// would no longer reach a program's own definition.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cfree(block: *mut c_void) {
    // SAFETY: the contract is the same. The pointer is the one that the loader chose.
    unsafe { black_box(free as unsafe extern "C" fn(_))(block) }
}

pub(crate) unsafe extern "C" fn free_from(block: *mut c_void, caller: Caller) {
    // SAFETY: the program gives the block up.
    unsafe { hand_back::free(block, None, caller, || Function::Free) }
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn free_sized(block: *mut c_void, size: usize) {
    with_caller!(free_sized_from(block, size))
}

unsafe extern "C" fn free_sized_from(block: *mut c_void, size: usize, caller: Caller) {
    if hand_back::is_displaced() {
        // SAFETY: the contract is the same. The pointer is the one that the loader chose.
        return unsafe { black_box(free as unsafe extern "C" fn(_))(block) };
    }
    // SAFETY: the program gives the block up.
    unsafe { hand_back::free(block, Some(size), caller, || Function::Free) }
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn free_aligned_sized(block: *mut c_void, alignment: usize, size: usize) {
    with_caller!(free_aligned_sized_from(block, alignment, size))
}

unsafe extern "C" fn free_aligned_sized_from(
    block: *mut c_void,
    _alignment: usize,
    size: usize,
    caller: Caller,
) {
    // SAFETY: the contract is the same.
    unsafe { free_sized_from(block, size, caller) }
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    with_caller!(calloc_from(count, size))
}

pub(crate) extern "C" fn calloc_from(count: usize, size: usize, caller: Caller) -> *mut c_void {
    let Some(total) = count.checked_mul(size) else { return fail(libc::ENOMEM) };
    hand_back::allocate(total, caller, || Function::Calloc).cast()
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    with_caller!(realloc_from(block, size))
}

pub(crate) unsafe extern "C" fn realloc_from(
    block: *mut c_void,
    size: usize,
    caller: Caller,
) -> *mut c_void {
    // Some programs make every block this way, so it is kept clear of the longer path.
    if block.is_null() {
        return realloc_null(size, caller);
    }
    // SAFETY: the contract is the same.
    unsafe { realloc_block(block, size, caller) }
}

#[inline(never)]
extern "C" fn realloc_null(size: usize, caller: Caller) -> *mut c_void {
    hand_back::allocate(size, caller, || Function::Realloc).cast()
}

#[inline(never)]
unsafe extern "C" fn realloc_block(block: *mut c_void, size: usize, caller: Caller) -> *mut c_void {
    hand_back!(realloc(block: *mut c_void, size: usize) -> *mut c_void, unless ours block);
    let call = caller.of(Function::Realloc);
    // musl's gives an empty block.
    if size == 0 && cfg!(not(target_env = "musl")) {
        // SAFETY: the program gives the block up.
        unsafe { free_from(block, caller) };
        null_mut()
    } else {
        // SAFETY: the program gives the block up, unless this fails.
        unsafe { raw::reallocate(block.cast(), size, MALLOC_ALIGN, call) }.cast()
    }
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn reallocarray(
    block: *mut c_void,
    count: usize,
    size: usize,
) -> *mut c_void {
    with_caller!(reallocarray_from(block, count, size))
}

unsafe extern "C" fn reallocarray_from(
    block: *mut c_void,
    count: usize,
    size: usize,
    caller: Caller,
) -> *mut c_void {
    let Some(total) = count.checked_mul(size) else { return fail(libc::ENOMEM) };
    if hand_back::is_displaced() {
        // SAFETY: the contract is the same. The pointer is the one that the loader chose.
        return unsafe { black_box(realloc as unsafe extern "C" fn(_, _) -> _)(block, total) };
    }
    // SAFETY: the contract is the same.
    unsafe { realloc_from(block, total, caller) }
}

/// `alignment` is a power of two.
fn aligned(alignment: usize, size: usize, caller: Caller) -> *mut u8 {
    hand_back::allocate_aligned(size, alignment, caller.of(Function::Aligned))
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    with_caller!(aligned_alloc_from(alignment, size))
}

extern "C" fn aligned_alloc_from(alignment: usize, size: usize, caller: Caller) -> *mut c_void {
    if !alignment.is_power_of_two() {
        return fail(libc::EINVAL);
    }
    aligned(alignment, size, caller).cast()
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn memalign(alignment: usize, size: usize) -> *mut c_void {
    with_caller!(memalign_from(alignment, size))
}

pub(crate) extern "C" fn memalign_from(
    alignment: usize,
    size: usize,
    caller: Caller,
) -> *mut c_void {
    let Some(alignment) = alignment.checked_next_power_of_two() else { return fail(libc::EINVAL) };
    aligned(alignment, size, caller).cast()
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_memalign(
    out: *mut *mut c_void,
    alignment: usize,
    size: usize,
) -> c_int {
    with_caller!(posix_memalign_from(out, alignment, size))
}

unsafe extern "C" fn posix_memalign_from(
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

fn page_size() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn valloc(size: usize) -> *mut c_void {
    with_caller!(valloc_from(size))
}

pub(crate) extern "C" fn valloc_from(size: usize, caller: Caller) -> *mut c_void {
    aligned(page_size(), size, caller).cast()
}

#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn pvalloc(size: usize) -> *mut c_void {
    with_caller!(pvalloc_from(size))
}

pub(crate) extern "C" fn pvalloc_from(size: usize, caller: Caller) -> *mut c_void {
    match size.checked_next_multiple_of(page_size()) {
        Some(whole_pages) => valloc_from(whole_pages, caller),
        None => fail(libc::ENOMEM),
    }
}

/// The exact size, because the canary starts there.
#[unsafe(no_mangle)]
pub extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    hand_back!(malloc_usable_size(block: *mut c_void) -> usize, unless ours block);
    raw::usable_size(block.cast())
}
