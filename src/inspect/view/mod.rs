//! All that diagnostics may ask of the heap. The answers are plain values, and only [`free`] changes a block.
//!
//! A `Handle` names one heap for as long as that exists. A heap's *number* is the low half of its handle, and
//! passes to another heap once it is destroyed. The default heap's is zero.

pub(super) mod figures;
pub(super) mod gather;

pub(super) use crate::block::Block;
use crate::block::History;
use crate::fault::{Fault, StackId};
pub(super) use crate::heap::process::{handle_of, handles, holding_all_locks, holds_lock};
pub(super) use crate::heap::registry::MAX_HEAPS;
pub(super) use crate::heap::remote;
use crate::heap::thread::Thread;
use crate::heap::{CHECKPOINT, HeapState, PointerArgument, calls, diagnose, process};
pub(super) use crate::heap::{Event, Handle, Name};
use crate::options::Options;
use crate::sync::Relaxed;
use crate::sys::region::Place;
use crate::sys::{Untrusted, large, tls};

/// Whether an address is in memory that is kept for blocks.
pub(super) fn is_ours(address: usize) -> bool {
    crate::query::is_ours(address as *const u8)
}

/// Starts the default heap, if no call has yet.
pub(super) fn start() {
    process::start(None);
}

pub(super) fn name(number: u32) -> Option<Name> {
    process::state(number).map(HeapState::name)
}

pub(super) fn name_if_exists(heap: Handle) -> Option<Name> {
    Some(process::enter(heap)?.name())
}

pub(super) fn options(number: u32) -> Option<Options> {
    process::state(number).map(HeapState::options)
}

/// Visits a heap's live blocks under its locks, so `visit` must not call the allocator.
pub(super) fn for_each_block(heap: Handle, visit: impl FnMut(&Block)) {
    process::enter(heap).inspect(|heap| heap.for_each_block(visit));
}

/// As [`for_each_block`], and also the blocks that a call is making, moving or freeing.
pub(super) fn for_each_occupant(heap: Handle, visit: impl FnMut(&Block)) {
    process::enter(heap).inspect(|heap| heap.for_each_occupant(visit));
}

/// What an access to `address` did wrong, with the name and `stack_depth` of its heap. It waits for no lock.
pub(super) fn bad_access(address: usize) -> Option<(Fault, Name, u8)> {
    let (fault, heap) = process::get()?.bad_access(address)?;
    let name = heap.map_or(Name::EMPTY, HeapState::name);
    Some((fault, name, heap.or(process::state(0)).map_or(0, HeapState::stack_depth)))
}

/// Opens the page of a bad access, if the options allow that, and returns whether it did.
pub(super) fn resume_access(address: usize) -> bool {
    process::get().is_some_and(|process| process.resume_access(address))
}

/// The number that the histories of blocks get from now on.
pub(super) fn new_checkpoint() -> u32 {
    let next = |number: u32| number.checked_add(1);
    CHECKPOINT.fetch_update(Relaxed, Relaxed, next).map_or(u32::MAX, |last| last + 1)
}

/// Notes that the live block which has `address` may never be freed, if its heap keeps histories.
pub(super) fn keep(address: usize) {
    if diagnose::block_near(address).is_some_and(|block| block.is_live() && block.contains(address))
    {
        let in_slot = Place::of(address).and_then(|place| place.history());
        let history = in_slot.or_else(|| Some(&large::find(address)?.history));
        history.inspect(|cell| cell.set(History { freed_at: StackId::NEVER, ..cell.get() }));
    }
}

/// Adds to the count that has this thread's new blocks [kept](keep) while it is not zero.
pub(super) fn keep_new_blocks(change: i32) {
    let count =
        |thread: &Thread| thread.keeps_blocks.update(|old| old.saturating_add_signed(change));
    tls::with(|thread| thread.map(count));
}

/// Frees a block by the function that suits its family, and returns whether there was one.
pub(super) fn free(pointer: Untrusted) -> bool {
    let Some(block) = diagnose::block_near(pointer.address()) else { return false };
    calls::free(PointerArgument::new(pointer, None), crate::global::call(block.freed_by()), None);
    true
}
