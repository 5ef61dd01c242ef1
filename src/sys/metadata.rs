//! Mappings for the allocator's own data.
//!
//! They follow one another from a random address. Each has an inaccessible page at both ends, so
//! that no overflow of a block can run into one. They are full of the addresses of blocks, so they
//! are listed for the search for leaks to leave out. Nothing here takes a lock, since signal
//! handlers may map metadata.

use core::ptr::NonNull;

use super::lock_free_table::LockFreeTable;
use super::memory::{self, Access};
use super::process::page_size;
use crate::sync::{AcqRel, AtomicUsize, Relaxed};

/// A mapping of this size or more could be given a huge page.
pub(super) const HUGE_PAGE: usize = 2 << 20;
/// Hints start over after this many bytes.
const WINDOW: usize = 16 << 30;

/// The start and the end of a mapping. A start of zero is a vacant entry.
type Listed = [AtomicUsize; 2];

static FIRST_HINT: AtomicUsize = AtomicUsize::new(0);
static EVER_MAPPED: AtomicUsize = AtomicUsize::new(0);
static MAPPED: AtomicUsize = AtomicUsize::new(0);
static FIRST_ENTRIES: [Listed; 32] = [const { [const { AtomicUsize::new(0) }; 2] }; 32];
static MORE_ENTRIES: LockFreeTable<Listed, 4096> = LockFreeTable::new();

pub(super) fn start_at(address: usize) {
    FIRST_HINT.store(address, Relaxed);
}

/// Maps at least `bytes` zeroed bytes, aligned to a page.
pub(crate) fn map_metadata(bytes: usize) -> Option<NonNull<u8>> {
    let start = map_unlisted(bytes)?;
    list(start.addr().get(), start.addr().get() + bytes.next_multiple_of(page_size()));
    Some(start)
}

fn map_unlisted(bytes: usize) -> Option<NonNull<u8>> {
    let page = page_size();
    let len = bytes.checked_next_multiple_of(page)?.checked_add(2 * page)?;
    let hint = match FIRST_HINT.load(Relaxed) {
        0 => 0,
        first => first + EVER_MAPPED.fetch_add(len, Relaxed) % WINDOW,
    };
    let start = memory::map_near(hint, len, Access::None)?;
    // SAFETY: the range was mapped just above.
    unsafe {
        if !memory::protect(start + page, len - 2 * page, Access::ReadWrite) {
            memory::unmap(start, len);
            return None;
        }
    }
    if len >= HUGE_PAGE {
        memory::forbid_huge_pages(start, len);
    }
    MAPPED.fetch_add(len, Relaxed);
    NonNull::new(memory::pointer(start + page))
}

/// # Safety
/// `start` came from `map_metadata(bytes)`, and nothing refers to it.
pub(crate) unsafe fn unmap_metadata(start: NonNull<u8>, bytes: usize) {
    let (start, page) = (start.addr().get(), page_size());
    if let Some(entry) = entries().find(|entry| entry[0].load(Relaxed) == start) {
        entry[1].store(0, Relaxed);
        entry[0].swap(0, AcqRel);
    }
    let len = bytes.next_multiple_of(page) + 2 * page;
    // SAFETY: this is the range that `map_metadata` mapped.
    if unsafe { memory::unmap(start - page, len) } {
        MAPPED.fetch_sub(len, Relaxed);
    }
}

/// The bytes mapped for metadata in this process.
pub(crate) fn metadata_bytes() -> usize {
    MAPPED.load(Relaxed)
}

/// The start and end of each metadata mapping, without its guard pages, in no order.
pub(crate) fn metadata_ranges() -> impl Iterator<Item = [usize; 2]> {
    entries()
        .map(|entry| entry.each_ref().map(|word| word.load(Relaxed)))
        .filter(|[start, end]| 0 < *start && start < end)
}

fn entries() -> impl Iterator<Item = &'static Listed> {
    FIRST_ENTRIES.iter().chain(MORE_ENTRIES.iter())
}

/// If there is no memory to list a mapping, the search for leaks reads it like the program's own.
fn list(start: usize, end: usize) {
    let claim = |entry: &Listed| {
        entry[0].load(Relaxed) == 0 && entry[0].compare_exchange(0, start, AcqRel, Relaxed).is_ok()
    };
    // SAFETY: `map_unlisted` gives zeroed pages, which only the table knows of.
    let later = || unsafe { MORE_ENTRIES.find(claim, map_unlisted) };
    FIRST_ENTRIES
        .iter()
        .find(|entry| claim(entry))
        .or_else(later)
        .inspect(|entry| entry[1].store(end, Relaxed));
}
