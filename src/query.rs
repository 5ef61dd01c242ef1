//! Questions about pointers. Each takes constant time and is safe for any address, which it never
//! touches. An answer can be out of date at once if another thread frees the block.

use core::alloc::Layout;

use crate::heap::diagnose::{block_near, region_at};
use crate::heap::process;
use crate::logic::class::{self, ZERO_CLASS};
use crate::named::HeapId;
use crate::sys::large;

/// A live block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Its first byte.
    pub start: *const u8,
    /// The size that was asked for.
    pub size: usize,
    /// The heap that it belongs to.
    pub heap: HeapId,
}

/// The live block that `pointer` points into.
pub fn block<T: ?Sized>(pointer: *const T) -> Option<Block> {
    let address = pointer.addr();
    let found = block_near(address).filter(|b| b.is_live() && b.contains(address))?;
    let heap = HeapId(process::handle_of(found.heap));
    Some(Block { start: found.address as *const u8, size: found.size, heap })
}

/// The heap of the live block that `pointer` points into.
pub fn heap<T: ?Sized>(pointer: *const T) -> Option<HeapId> {
    block(pointer).map(|block| block.heap)
}

/// The bytes from `pointer` to the end of the live block that it points into.
pub fn bytes_left<T: ?Sized>(pointer: *const T) -> Option<usize> {
    block(pointer).map(|block| block.start.addr() + block.size - pointer.addr())
}

/// Whether `pointer` is the start of a live block.
pub fn can_free<T: ?Sized>(pointer: *const T) -> bool {
    block(pointer).is_some_and(|block| block.start.addr() == pointer.addr())
}

/// Whether `pointer` points into memory that is kept for blocks: live, free or a guard page.
pub fn is_ours<T: ?Sized>(pointer: *const T) -> bool {
    let address = pointer.addr();
    region_at(address).is_some() || large::find(address).is_some()
}

/// The bytes that a block would take in the default heap now: its slot, or a large block's pages.
/// A size moves to a tighter slot once it is common. `None` means that it is too large for any heap.
pub fn slot_size(layout: Layout) -> Option<usize> {
    process::start(None);
    let heap = process::state(0)?;
    match heap.route(layout.size(), layout.align(), heap.mode()) {
        Some(route) if route.class == ZERO_CLASS => Some(0),
        Some(route) => Some(class::slot_size(route.class)),
        None => crate::heap::data_len_for(layout.size()),
    }
}
