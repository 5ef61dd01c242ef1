//! The system, and every access to mapped memory. All of the allocator's `unsafe` is here.
//!
//! Each safe function is sound for any argument. What lets it touch memory is a value that can't
//! be copied, and that only the code which made the check can create:
//!
//! | Value | Owns | Made by |
//! |---|---|---|
//! | [`Slabs`] | A region, and the slots in its bitmaps | Mapping it |
//! | [`SlotList`] | Slots of one shape with no block | Taking their bits, or adding a `Free` |
//! | [`Free`] | One slot with no block | Taking it from a list, or releasing a `Claimed` |
//! | [`Claimed`] | One slot and its block | Making a block in a `Free`, or winning the record of a live block |
//! | [`Mapping`] | A range of addresses | Mapping it |
//! | [`Closed`] | An inaccessible range, for an isolated block | Taking it from its chunk |
//! | [`Large`], [`Held`] | A large block's mapping, before and after its free | As `Claimed` and `Free` |
//!
//! A live block is the program's. Taking one back spends an [`Untrusted`], whose making is unsafe.
//!
//! Sandboxes kill a process for calls that they don't expect from `malloc`, so after start-up the
//! allocator uses only `mmap`, `munmap`, `mprotect`, `madvise`, `mremap` and `futex`.

#[cfg(any(test, fuzzing))]
pub(crate) mod audit;
pub(crate) mod beacon;
mod bytes;
pub(crate) mod callbacks;
mod cell;
mod cells;
mod claimed_block;
pub(crate) mod examine;
mod exclusive;
mod extent;
pub(crate) mod fork_gate;
mod free_map;
pub(crate) mod futex;
pub(crate) mod guard;
mod hash;
#[cfg_attr(all(any(test, fuzzing), not(loom)), path = "../testing/spec/host.rs")]
#[cfg_attr(all(test, loom), path = "../testing/models/host.rs")]
mod host;
pub(crate) mod large;
mod large_index;
mod lock;
mod lock_free_table;
mod mapped_vec;
mod mapping;
pub(crate) mod memory;
pub(crate) mod metadata;
mod narrow_lists;
mod page_map;
mod placement;
pub(crate) mod postponed;
pub(crate) mod process;
pub(crate) mod racy;
mod random;
mod record_cell;
pub(crate) mod region;
pub(crate) mod roots;
mod shape;
mod slabs;
mod slot;
mod slot_list;
pub(crate) mod store;
pub(crate) mod threads;
pub(crate) mod tls;
mod vector;

#[cfg(test)]
mod tests;

pub(crate) use callbacks::ClockFunction;
pub(crate) use cell::{HistoryCell, Link, SetOnce};
pub(crate) use cells::unmap_unused_cells;
pub(crate) use claimed_block::ClaimedBlock;
pub(crate) use exclusive::{Borrowed, Exclusive};
pub(crate) use extent::{Abandoned, Extent, Untrusted};
pub(crate) use hash::GOLDEN;
pub(crate) use host::{Errno, abort, syscall};
pub use host::{fail, keeping_errno};
pub(crate) use large::{Held, Large};
pub(crate) use lock::{AnyLock, Lock, LockGuard};
pub(crate) use lock_free_table::LockFreeTable;
pub(crate) use mapped_vec::{MappedVec, PackedVec};
pub(crate) use mapping::closed::{Closed, splitting_cells};
#[cfg(test)]
pub(crate) use mapping::recycle::moves_refuse_split_ranges;
pub(crate) use mapping::{Mapping, Purpose};
pub(crate) use metadata::{map_metadata, metadata_bytes, unmap_metadata};
pub(crate) use narrow_lists::{Lists, NarrowLists};
pub(crate) use page_map::ADDRESS_LIMIT;
pub(crate) use process::page_size;
pub(crate) use random::Random;
pub(crate) use shape::{Shape, Width};
pub(crate) use slabs::{Slabs, Sweep};
pub(crate) use slot::{BlockLayout, Claimed, Free};
pub(crate) use slot_list::{Listed, SlotList, Vacancy};

/// Visits this floor's locks, in the order of taking.
pub(crate) fn for_each_lock(visit: &mut dyn FnMut(&dyn AnyLock)) {
    visit(&examine::PINS);
    visit(&region::ADDING_HISTORIES);
    cells::lock().inspect(|lock| visit(*lock));
    large_index::lock().inspect(|lock| visit(*lock));
    roots::get::<Lock<placement::Placement>>().inspect(|lock| visit(*lock));
    roots::get::<Lock<store::Store>>().inspect(|lock| visit(*lock));
}

/// Gives a forked child randomness and addresses of its own.
pub(crate) fn after_fork_in_child() {
    random::branch_off();
    placement::leave_window();
    cells::after_fork_in_child();
    threads::forget_others();
}
