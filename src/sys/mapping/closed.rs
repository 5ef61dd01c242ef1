//! Closed cells, for small blocks that are isolated.
//!
//! Their chunk is inaccessible as a whole. A block opens the data pages of one cell, and its free closes them
//! again, so the guards cost nothing and each block takes two system calls. With guard regions a chunk stays
//! one mapping. Without them, each open cell splits it, and a closed one joins it again.
//!
//! A block that has a whole page may have been given [marks](super), so its pages are replaced. Those that a program
//! puts on the page of a smaller block may stay for a later one, as in a slot.

use core::ops::Range;

use super::Mapping;
use crate::sync::{AtomicUsize, Relaxed};
use crate::sys::cells;
use crate::sys::guard::{self, Guard};
use crate::sys::memory::{self, Access};
use crate::sys::process::page_size;

/// The open cells of chunks that have no guard regions.
static SPLITTING: AtomicUsize = AtomicUsize::new(0);

/// How many cells cost two mappings each.
pub(crate) fn splitting_cells() -> usize {
    SPLITTING.load(Relaxed)
}

/// How a closed cell's chunk is kept inaccessible.
#[derive(Clone, Copy, Debug)]
pub(super) struct Closure {
    pub(super) by: Guard,
    /// The cell could not be closed in that way again, so it must not serve another block.
    pub(super) is_spoiled: bool,
}

/// A cell with no page open. All of it reads as zero once it is opened.
pub(crate) struct Closed(pub(super) Mapping);

impl Closed {
    /// Takes a cell that has room for `data_len` bytes between its guards.
    pub(crate) fn take(data_len: usize) -> Option<Self> {
        let data_len = Some(data_len).filter(|&len| len < 1 << 49)?.next_multiple_of(page_size());
        let cell = cells::take(data_len + 2 * page_size(), true)?;
        let mut mapping = Mapping::bare(cell.start, cell.len, None);
        mapping.closure = Some(Closure { by: cell.closed_by, is_spoiled: false });
        Some(Self(mapping))
    }

    /// Opens `data_len` bytes, in whole pages, after the first page.
    pub(crate) fn open(self, data_len: usize) -> Option<Mapping> {
        let (Self(mut mapping), page) = (self, page_size());
        let closure = mapping.closure.as_mut()?;
        if !(page..mapping.len - page).contains(&data_len) || !data_len.is_multiple_of(page) {
            return None;
        }
        // SAFETY: the range is ours, and that is what closed it.
        if !unsafe { guard::open_part(mapping.start + page, data_len, closure.by) } {
            closure.is_spoiled = true;
            return None;
        }
        if closure.by == Guard::Protected {
            SPLITTING.fetch_add(1, Relaxed);
        }
        (mapping.front, mapping.back) = (page, mapping.len - page - data_len);
        Some(mapping)
    }
}

/// What has to be closed again.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::sys) enum Part {
    Data,
    /// The data, which may have marks.
    MarkedData,
    /// Any page may be open, or have marks.
    Whole,
}

impl Mapping {
    /// Closes a closed cell again, and drops its pages. It does nothing to any other mapping. A failure spoils the cell.
    pub(in crate::sys) fn close_cell(&mut self, part: Part) {
        let (data, range) = (self.data(), self.range());
        let Some(closure) = &mut self.closure else { return };
        if !data.is_empty() && closure.by == Guard::Protected {
            SPLITTING.fetch_sub(1, Relaxed);
        }
        (self.front, self.back) = (self.len, 0);
        let open = if part == Part::Whole { range } else { data };
        // SAFETY: the range is ours, and has no data any more.
        closure.is_spoiled = closure.is_spoiled
            || !open.is_empty() && !unsafe { close(open, closure.by, part != Part::Data) };
    }
}

/// Makes a range as its chunk was when it was mapped.
///
/// # Safety
/// The caller owns the range, and nothing refers to its contents.
unsafe fn close(range: Range<usize>, by: Guard, may_have_marks: bool) -> bool {
    let (start, len) = (range.start, range.len());
    // SAFETY: as the caller promised.
    unsafe {
        let replace = || memory::map_sparse(Some(start), len).is_some();
        if by == Guard::Protected {
            return replace();
        }
        // A guard region is refused on pages that the program has locked, which is a mark too.
        let may_replace = || cells::can_be_renewed(start) && !memory::locks_new_mappings();
        !may_have_marks && guard::try_region(start, len)
            || may_replace() && replace() && guard_with_regions(start, len)
    }
}

/// Puts a guard region in place of the protection of a range that `map_sparse` made.
///
/// # Safety
/// The caller owns the range.
unsafe fn guard_with_regions(start: usize, len: usize) -> bool {
    // SAFETY: as the caller promised.
    unsafe { guard::try_region(start, len) && memory::protect(start, len, Access::ReadWrite) }
}

/// Maps an inaccessible chunk, and says what closes it.
pub(in crate::sys) fn map_chunk(len: usize) -> Option<(usize, Guard)> {
    // SAFETY: the kernel chooses the addresses, and nothing else knows of them.
    unsafe {
        let start = memory::map_sparse(None, len)?;
        if guard_with_regions(start, len) {
            return Some((start, Guard::Advised));
        }
        // A part of it may have a guard region by now.
        memory::unmap(start, len);
        Some((memory::map_sparse(None, len)?, Guard::Protected))
    }
}
