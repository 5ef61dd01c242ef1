//! Mappings for the allocator's own data.
//!
//! Each has an inaccessible page at both ends, so that no overflow of a block can run into one.

use core::ptr::NonNull;

use super::guard::{self, Fence};
use super::memory::{self, Access};
use super::{page_size, registry};
use crate::sync::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Relaxed};

/// A mapping of this size or more could be given a huge page.
const HUGE_PAGE: usize = 2 << 20;

static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// A type for which all zero bytes are a value, so that fresh pages hold one.
///
/// # Safety
/// The above must be true.
pub(crate) unsafe trait Zeroable {}

macro_rules! zeroable {
    ($($number:ty),*) => {$(
        // SAFETY: zero is a number.
        unsafe impl Zeroable for $number {}
    )*};
}
zeroable!(u8, u32, u64, usize, AtomicU8, AtomicU32, AtomicU64, AtomicUsize);
// SAFETY: it is null.
unsafe impl<T> Zeroable for AtomicPtr<T> {}
// SAFETY: each element is zeroable.
unsafe impl<T: Zeroable, const N: usize> Zeroable for [T; N] {}

/// Maps at least `bytes` zeroed bytes, aligned to a page.
pub(crate) fn map_metadata(bytes: usize) -> Option<NonNull<u8>> {
    let start = map_unlisted(bytes)?;
    let address = start.as_ptr() as usize;
    registry::add(address, address + bytes.next_multiple_of(page_size()));
    Some(start)
}

/// Like [`map_metadata`], for the list of metadata mappings itself.
pub(super) fn map_unlisted(bytes: usize) -> Option<NonNull<u8>> {
    let page = page_size();
    let len = bytes.checked_next_multiple_of(page)?.checked_add(2 * page)?;
    let start = memory::map(len, Access::ReadWrite)?;
    if len >= HUGE_PAGE {
        memory::forbid_huge_pages(start, len);
    }
    for edge in [start, start + len - page] {
        // SAFETY: the page was mapped just above. These guards never thin out, and there are too
        // few of them to count against the budget.
        unsafe {
            match guard::close(edge, page) {
                Fence::Region => {}
                Fence::Protected => guard::refund_split(),
                Fence::Open => _ = memory::protect(edge, page, Access::None),
            }
        }
    }
    MAPPED.fetch_add(len, Relaxed);
    NonNull::new((start + page) as *mut u8)
}

/// # Safety
/// `start` came from `map_metadata(bytes)` or `map_unlisted(bytes)`, and nothing refers to it.
pub(crate) unsafe fn unmap_metadata(start: NonNull<u8>, bytes: usize) {
    let page = page_size();
    let len = bytes.next_multiple_of(page) + 2 * page;
    registry::remove(start.as_ptr() as usize);
    // SAFETY: this is the range that `map_metadata` mapped.
    if unsafe { memory::unmap(start.as_ptr() as usize - page, len) } {
        MAPPED.fetch_sub(len, Relaxed);
    }
}

/// The bytes mapped for metadata in this process.
pub(crate) fn metadata_bytes() -> usize {
    MAPPED.load(Relaxed)
}
