//! A table with an entry for each granule of the address space, read in two loads and no lock.

use super::cell::{Link, Zeroable};
use super::store;
use crate::beacon::LEAF_ENTRIES;

pub(super) const GRANULE: usize = 1 << 20;
/// The address range that one leaf covers.
pub(super) const LEAF_SPAN: usize = GRANULE * LEAF_ENTRIES;
/// Linux maps nothing above this unless asked to.
pub(crate) const ADDRESS_LIMIT: usize = 1 << 48;

pub(super) struct PageMap<T: 'static>([Link<[T; LEAF_ENTRIES]>; ADDRESS_LIMIT / LEAF_SPAN]);

// SAFETY: zeros are no leaves.
unsafe impl<T> Zeroable for PageMap<T> {}

impl<T: Zeroable> PageMap<T> {
    /// An address above the limit finds the entry of some other.
    #[inline(always)]
    pub(super) fn get(&self, address: usize) -> Option<&'static T> {
        self.0[address % ADDRESS_LIMIT / LEAF_SPAN].get()?.get(address / GRANULE % LEAF_ENTRIES)
    }

    /// Makes the leaf if need be. One thread at a time calls this.
    pub(super) fn get_or_add(&self, address: usize) -> Option<&'static T> {
        store::get_or_zeroed(self.0.get(address / LEAF_SPAN)?).and_then(|_| self.get(address))
    }
}

/// The start of each granule that a range touches.
pub(super) fn granules(start: usize, len: usize) -> impl Iterator<Item = usize> {
    (start / GRANULE..(start + len).div_ceil(GRANULE)).map(|index| index * GRANULE)
}
