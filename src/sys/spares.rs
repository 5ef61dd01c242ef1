//! Metadata that takes no lock, for the calls that are [served aside](crate::heap::aside).
//!
//! Each change is one atomic step, so a fork may copy it at any moment.

use super::cell::{Link, Zeroable};
use super::extent::Untrusted;
use super::memory;
use super::metadata::map_metadata;
use crate::sync::{AtomicUsize, Relaxed, SeqCst};

/// Values that start as zeros. There are as many as were ever needed at once.
pub(super) struct Spares<T: 'static>(Link<Chunk<T>>);

struct Chunk<T: 'static> {
    next: Link<Self>,
    values: [T; 256],
}

// SAFETY: it is a null link.
unsafe impl<T> Zeroable for Spares<T> {}

impl<T: Zeroable + Sync> Spares<T> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        core::iter::successors(self.0.get(), |chunk| chunk.next.get()).flat_map(|it| &it.values)
    }

    /// The first value that `claim` accepts, which it does for a new one. `None` is out of memory.
    pub(super) fn find(&self, claim: impl Fn(&T) -> bool) -> Option<&'static T> {
        loop {
            if let Some(value) = self.iter().find(|value| claim(value)) {
                return Some(value);
            }
            // SAFETY: the mapping is aligned, zeroed and never unmapped.
            let chunk: &Chunk<T> = unsafe { map_metadata(size_of::<Chunk<T>>())?.cast().as_ref() };
            self.0.push(chunk, &chunk.next);
        }
    }
}

/// The addresses of blocks that the program has given up, and that are yet to be freed.
static POSTPONED: Spares<AtomicUsize> = Spares(Link::new());

/// Keeps a pointer for [`postponed`]. Its block is lost if there is no memory for that.
pub(crate) fn postpone(pointer: &mut Untrusted) {
    let address = pointer.spend();
    POSTPONED.find(|place| place.compare_exchange(0, address, SeqCst, Relaxed).is_ok());
}

pub(crate) fn has_postponed() -> bool {
    POSTPONED.iter().any(|place| place.load(SeqCst) != 0)
}

/// Takes the pointers that were kept. Each goes to one caller.
pub(crate) fn postponed() -> impl Iterator<Item = Untrusted> {
    let addresses = POSTPONED.iter().filter(|it| it.load(SeqCst) != 0).map(|it| it.swap(0, SeqCst));
    // SAFETY: each address was that of an `Untrusted`, which was spent for this, or is zero.
    addresses.map(|address| unsafe { Untrusted::new(memory::pointer(address)) })
}
