//! The frees that were [served aside](crate::heap::aside), and are yet to be done.

use super::extent::Untrusted;
use super::lock_free_table::LockFreeTable;
use super::memory;
use super::metadata::map_metadata;
use crate::sync::{AtomicUsize, Relaxed, SeqCst};

/// The addresses of blocks that the program has given up, or zeros.
static POSTPONED: LockFreeTable<AtomicUsize, 256> = LockFreeTable::new();

/// Keeps a pointer for [`take_all`]. Its block is lost if there is no memory for that.
pub(crate) fn add(pointer: &mut Untrusted) {
    let address = pointer.spend();
    let claim = |place: &AtomicUsize| place.compare_exchange(0, address, SeqCst, Relaxed).is_ok();
    // SAFETY: `map_metadata` gives zeroed pages, which only the table knows of.
    unsafe { POSTPONED.find(claim, map_metadata) };
}

pub(crate) fn has(address: usize) -> bool {
    POSTPONED.iter().any(|place| place.load(SeqCst) == address)
}

pub(crate) fn is_empty() -> bool {
    POSTPONED.iter().all(|place| place.load(SeqCst) == 0)
}

/// Takes the pointers that were kept. Each goes to one caller.
pub(crate) fn take_all() -> impl Iterator<Item = Untrusted> {
    let addresses = POSTPONED.iter().filter(|it| it.load(SeqCst) != 0).map(|it| it.swap(0, SeqCst));
    // SAFETY: each address was that of an `Untrusted`, which was spent for this, or is zero.
    addresses.map(|address| unsafe { Untrusted::new(memory::pointer(address)) })
}
