//! The page map: from any address to the one region that may hold it, in two loads and no lock.

use super::Region;
use crate::sys::{Link, store};

/// No two regions share an aligned range of this length.
pub(super) const GRANULE: usize = 2 << 20;
const LEAF_ENTRIES: usize = 1 << 14;
/// The address range that one leaf covers.
pub(super) const LEAF_SPAN: usize = GRANULE * LEAF_ENTRIES;
/// Linux maps nothing above this unless asked to.
pub(crate) const ADDRESS_LIMIT: usize = 1 << 48;

type Leaf = [Link<Region>; LEAF_ENTRIES];

static ROOT: [Link<Leaf>; ADDRESS_LIMIT / LEAF_SPAN] =
    [const { Link::new() }; ADDRESS_LIMIT / LEAF_SPAN];

#[inline(always)]
fn entry(address: usize) -> Option<&'static Link<Region>> {
    // An address above the limit finds some region, which then doesn't contain it.
    ROOT[address % ADDRESS_LIMIT / LEAF_SPAN].get()?.get(address / GRANULE % LEAF_ENTRIES)
}

/// The region that was last put near `address`. It need not contain the address.
#[inline(always)]
pub(crate) fn lookup(address: usize) -> Option<&'static Region> {
    entry(address)?.get()
}

fn granules(start: usize, len: usize) -> impl Iterator<Item = usize> {
    (start / GRANULE..(start + len).div_ceil(GRANULE)).map(|index| index * GRANULE)
}

pub(super) fn is_vacant(start: usize, len: usize) -> bool {
    granules(start, len).all(|at| lookup(at).is_none_or(Region::is_tombstone))
}

/// Makes the leaves for a range. The caller holds the lock on placement, as for [`assign`].
pub(super) fn prepare(start: usize, len: usize) -> Option<()> {
    for at in granules(start, len) {
        let root = ROOT.get(at / LEAF_SPAN)?;
        if root.get().is_none() {
            root.set(store::keep_zeroed::<Leaf>(1)?.first());
        }
    }
    Some(())
}

pub(super) fn assign(start: usize, len: usize, region: Option<&'static Region>) {
    granules(start, len).filter_map(entry).for_each(|entry| entry.set(region));
}
