//! The mapping of one large block.
//!
//! ```text
//! | front guard | data pages | back guard, with room to grow into |
//! ```
//!
//! The guards lie inside one read-write mapping, so that neighbours merge into one of the
//! process's 65,530 mappings.
//!
//! Pages keep what the program did to them: `mprotect`, `mlock` and many kinds of `madvise`. Such
//! a *mark* splits the data from its guards, in the kernel's eyes, and `mremap` refuses a range
//! that is split. So pages that can be moved have no marks, and all others are replaced.

#[cfg(any(test, fuzzing))]
#[path = "../../verification/spec/audit/mapping.rs"]
pub(super) mod audit;

use core::ops::Range;

use super::bytes;
use super::guard::{self, Fence};
use super::memory::{self, Access};
use super::process::page_size;
use crate::sync::{AtomicUsize, Relaxed};

/// A guard region needs page tables, so longer ranges are protected or unmapped instead.
pub(crate) const LONGEST_GUARD: usize = 4 << 20;
/// A mapping that was moved merges with no neighbour, so only this many are.
const MOST_MOVED: usize = 8192;
/// A wipe reads this many pages of zeros, and more for each page that was written, before it
/// gives up on the rest as untouched.
const BLANK_PAGES: usize = 128;
const BLANK_PER_WRITTEN: usize = 16;

static MOVED: AtomicUsize = AtomicUsize::new(0);

/// A range of addresses that we own. Its data is accessible, and it is unmapped when dropped.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: usize,
    len: usize,
    /// The lengths of the guards. They add up to `len` while there is no data.
    front: usize,
    back: usize,
    fences: [Fence; 2],
    is_moved: bool,
}

impl Mapping {
    fn bare(start: usize, len: usize) -> Self {
        Self { start, len, front: len, back: 0, fences: [Fence::Open; 2], is_moved: false }
    }

    /// Maps a range that has no data yet.
    pub(crate) fn map(len: usize) -> Option<Unfenced> {
        let len = len.checked_next_multiple_of(page_size())?;
        Some(Unfenced(Self::bare(memory::map(len, Access::ReadWrite)?, len)))
    }

    /// Takes a range that was just vacated, unless another thread was first. It is inaccessible.
    pub(super) fn reserve(range: Range<usize>) -> Option<Self> {
        memory::map_at(range.start, range.len(), Access::None).ok()?;
        Some(Self::bare(range.start, range.len()))
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub(crate) fn data(&self) -> Range<usize> {
        self.start + self.front..self.start + self.len - self.back
    }

    pub(crate) fn has_back_guard(&self) -> bool {
        self.fences[1] != Fence::Open
    }

    /// The bytes of the guards that are in place.
    pub(super) fn guarded(&self) -> usize {
        let guards = self.guards().into_iter().zip(self.fences);
        guards.filter(|&(_, fence)| fence != Fence::Open).map(|((_, len), _)| len).sum()
    }

    fn guards(&self) -> [(usize, usize); 2] {
        [(self.start, self.front), (self.data().end, self.back)]
    }

    fn close_guards(&mut self) {
        for ((start, len), fence) in self.guards().into_iter().zip(&mut self.fences) {
            // SAFETY: the range is ours, and outside the data.
            *fence = unsafe {
                match *fence {
                    Fence::Open if len > LONGEST_GUARD => guard::protect(start, len),
                    Fence::Open => guard::close(start, len),
                    closed => closed,
                }
            };
        }
    }

    /// Opens the guards that would make `mremap` see several mappings, and the back one if asked.
    fn open_guards(&mut self, back: bool) -> bool {
        let guards = self.guards().into_iter().zip(&mut self.fences).zip([false, back]);
        for (((start, len), fence), always) in guards {
            if always || *fence == Fence::Protected {
                // SAFETY: `close_guards` closed the range with this fence.
                if !unsafe { guard::open(start, len, *fence) } {
                    return false;
                }
                *fence = Fence::Open;
            }
        }
        true
    }

    fn may_move(&mut self) -> bool {
        let charge = |moved: usize| (moved < MOST_MOVED).then_some(moved + 1);
        self.is_moved = self.is_moved || MOVED.fetch_update(Relaxed, Relaxed, charge).is_ok();
        self.is_moved
    }

    /// Whether [`set_data_len`](Self::set_data_len) would leave the range as it is.
    pub(super) fn has_room_for(&self, data_len: usize) -> bool {
        (self.data().len()..self.len - self.front).contains(&data_len)
    }

    /// Makes the data `data_len` bytes long, in whole pages, with up to `room` more to grow into
    /// later. New pages are zero. The whole mapping may move. A failure leaves the data as it was.
    pub(crate) fn set_data_len(&mut self, data_len: usize, room: usize) -> bool {
        let (data, page) = (self.data(), page_size());
        let is_valid = !data.is_empty() && data_len > 0 && data_len.is_multiple_of(page);
        if !is_valid || (data_len | room) >= 1 << 48 {
            false
        } else if data_len < data.len() {
            self.shrink(data.start + data_len)
        } else if self.has_room_for(data_len) {
            let more = data_len - data.len();
            // SAFETY: the range is the start of the back guard.
            let is_open = more == 0 || unsafe { guard::open_part(data.end, more, self.fences[1]) };
            self.back -= if is_open { more } else { 0 };
            is_open
        } else {
            let remap = |mapping: &mut Self, back: usize| {
                let len = mapping.front + data_len + back;
                // SAFETY: the range is ours, and nothing refers to it while it is borrowed.
                let start = unsafe { memory::resize(mapping.start, mapping.len, len) };
                (mapping.start, mapping.len, mapping.back) = (start?, len, back);
                Some(())
            };
            let is_grown = self.may_move()
                && self.open_guards(true)
                && (remap(self, room.next_multiple_of(page) + page).is_some()
                    || room > 0 && remap(self, page).is_some());
            self.close_guards();
            is_grown
        }
    }

    /// Unmaps all but one page after `end`, which becomes the back guard. A call on a single page
    /// can't fail half-way, whatever marks the rest has.
    fn shrink(&mut self, end: usize) -> bool {
        let page = page_size();
        // SAFETY: the pages are ours. The last one of the data is about to take a canary, so it
        // loses any protection, as does the guard, which `mprotect` would leave with its contents.
        unsafe {
            if !memory::protect(end - page, 2 * page, Access::ReadWrite)
                || !memory::unmap(end + page, self.range().end - end - page)
            {
                return false;
            }
            (self.len, self.back) = (end + page - self.start, page);
            self.fences[1].forget();
            self.fences[1] = if guard::install_region(end, page) {
                Fence::Region
            } else {
                bytes::wipe(memory::pointer(end), page);
                guard::protect(end, page)
            };
        }
        true
    }

    /// For a back guard that was the program's page. If a child lacked it, the child could map
    /// something there, and lose that with this mapping.
    pub(super) fn let_children_have_guard(&self) {
        // SAFETY: the guard is ours, and the advice changes no contents.
        let _ = unsafe { memory::advise(self.data().end, self.back, libc::MADV_DOFORK) };
    }

    /// Moves the pages to a new address and wipes them, to save a later block its page faults.
    /// This mapping is left empty. `None` means that they have marks, or the kernel refused.
    ///
    /// The cost follows the pages that were touched: the result ends where those seem to. With it
    /// come the bytes of the pages that had been written.
    pub(super) fn recycle(&mut self) -> Option<(Self, usize)> {
        let (data, page) = (self.data(), page_size());
        let mut moved = Self::bare(0, 0);
        // SAFETY: the range is ours. Discarding a guard fails only if all memory is locked, which
        // splits nothing, and would make `mremap` count the old range as locked for ever.
        moved.start = unsafe {
            (!data.is_empty() && memory::discard(self.start, page) && moved.may_move())
                .then_some(())?;
            self.open_guards(false).then(|| memory::move_pages(self.start, self.len))??
        };
        (moved.len, moved.front, moved.back) = (self.len, self.front, self.back);
        moved.fences = core::mem::take(&mut self.fences);
        moved.close_guards();
        let data = moved.data();
        // SAFETY: the data is ours and has no marks, and is accessible without guards of the program's.
        let (kept, written) = unsafe {
            guard::remove_regions(data.start, data.len()).then_some(())?;
            wipe_while_written(memory::pointer(data.start), data.len())
        };
        moved.set_data_len(kept, 0).then_some((moved, written))
    }

    /// Drops the pages and their marks, and makes the range inaccessible while it stays ours. At
    /// most `longest` bytes of it do. Unless it `may_split` a mapping, that needs guard regions.
    pub(super) fn seal(&mut self, longest: usize, may_split: bool) {
        let longest = longest.clamp(1, self.len).next_multiple_of(page_size());
        (self.front, self.back) = (self.len, 0);
        // SAFETY: the range is ours, and has no data any more.
        unsafe {
            if memory::unmap(self.start + longest, self.len - longest) {
                (self.len, self.front) = (longest, longest);
            }
            let is_split = self.is_moved || self.fences.contains(&Fence::Protected);
            let mut access = match may_split || is_split || self.len > LONGEST_GUARD {
                true => Access::None,
                false => Access::ReadWrite,
            };
            let mut is_replaced = memory::replace(self.start, self.len, access);
            // At the commit limit, Linux may refuse the new pages after it has unmapped the old.
            if !is_replaced && memory::map_at(self.start, self.len, Access::None).is_ok() {
                (is_replaced, access) = (true, Access::None);
            }
            if is_replaced {
                core::mem::take(&mut self.fences).into_iter().for_each(Fence::forget);
            } else {
                memory::discard(self.start, self.len);
            }
            if !is_replaced || access != Access::None {
                core::mem::replace(&mut self.fences[0], guard::close(self.start, self.len))
                    .forget();
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours.
        unsafe { memory::give_up(self.start, self.len) };
        self.fences.into_iter().for_each(Fence::forget);
        MOVED.fetch_sub(self.is_moved.into(), Relaxed);
    }
}

/// A new mapping, all of which is zero and accessible.
pub(crate) struct Unfenced(Mapping);

impl Unfenced {
    pub(crate) fn start(&self) -> usize {
        self.0.start
    }

    /// Puts guards around `data`, and unmaps any long excess. `None` means that the data is not
    /// whole pages, with one or more to spare at each end.
    pub(crate) fn enclose(self, data: Range<usize>) -> Option<Mapping> {
        let (Self(mut mapping), page) = (self, page_size());
        let Range { mut start, mut end } = mapping.range();
        let is_inside = start < data.start && data.start < data.end && data.end < end;
        (is_inside && (data.start | data.end).is_multiple_of(page)).then_some(())?;
        let (first, last) = (data.start - page, data.end + page);
        // SAFETY: both ranges are ours, and outside the data.
        unsafe {
            if first - start > LONGEST_GUARD && memory::unmap(start, first - start) {
                start = first;
            }
            if end - last > data.len().max(LONGEST_GUARD) && memory::unmap(last, end - last) {
                end = last;
            }
        }
        (mapping.start, mapping.len) = (start, end - start);
        (mapping.front, mapping.back) = (data.start - start, end - data.end);
        mapping.close_guards();
        Some(mapping)
    }
}

/// Zeroes pages from `start` for as long as enough of them are written, and returns the bytes that
/// it dealt with, and those that it zeroed. Reading an untouched page costs a fault, so it doesn't
/// look at them all.
///
/// # Safety
/// The range is whole pages that are writable, and the caller's alone.
unsafe fn wipe_while_written(start: *mut u8, len: usize) -> (usize, usize) {
    let (mut at, mut from, mut written, mut patience) = (0, 0, 0, BLANK_PAGES);
    // SAFETY: each page, and each run of them, lies inside the range.
    unsafe {
        while at < len && patience > 0 {
            if bytes::is_zero_page(start.add(at)) {
                start.add(from).write_bytes(0, at - from);
                (from, patience) = (at + bytes::PAGE, patience - 1);
            } else {
                (written, patience) = (written + bytes::PAGE, patience + BLANK_PER_WRITTEN);
            }
            at += bytes::PAGE;
        }
        let end = at.next_multiple_of(page_size());
        start.add(from).write_bytes(0, end - from);
        (end, written)
    }
}
