//! Questions about pointers.

use core::alloc::Layout;
use core::ffi::c_void;

use allocator::{query, raw};

use crate::heap::slimguard_heap;
use allocator::c_library::dispatch::MALLOC_ALIGN;

/// A live block.
#[repr(C)]
pub struct slimguard_block {
    /// Its first byte.
    pub start: *mut c_void,
    /// The size that was asked for.
    pub size: usize,
    /// The heap that it belongs to.
    pub heap: slimguard_heap,
}

/// Whether `pointer` points into a live block. If so, describes it in *block, unless that is NULL.
///
/// Like all the queries, it takes any address, and never touches it.
///
/// # Safety
/// `block` is writable or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_find_block(
    pointer: *const c_void,
    block: *mut slimguard_block,
) -> bool {
    let Some(found) = query::block(pointer) else { return false };
    if !block.is_null() {
        let (start, heap) = (found.start.cast_mut().cast(), raw::handle_of(found.heap));
        // SAFETY: the program gave a place for the result.
        unsafe { block.write(slimguard_block { start, size: found.size, heap }) };
    }
    true
}

/// The bytes from `pointer` to the end of the live block that it points into, or 0 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_bytes_left(pointer: *const c_void) -> usize {
    query::bytes_left(pointer).unwrap_or(0)
}

/// Whether `pointer` is the start of a live block.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_can_free(pointer: *const c_void) -> bool {
    query::can_free(pointer)
}

/// Whether `pointer` points into memory that is kept for blocks: live, free or a guard page.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_is_ours(pointer: *const c_void) -> bool {
    query::is_ours(pointer)
}

/// The bytes that a block would take in the default heap now: its slot, or a large block's pages.
/// An `alignment` of 0 is malloc's. The result is 0 if the request is empty or impossible.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_slot_size(size: usize, alignment: usize) -> usize {
    if alignment != 0 && !alignment.is_power_of_two() {
        return 0;
    }
    let layout = Layout::from_size_align(size, alignment.max(MALLOC_ALIGN));
    layout.ok().and_then(query::slot_size).unwrap_or(0)
}
