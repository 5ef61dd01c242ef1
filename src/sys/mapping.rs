//! The mapping of one large block.
//!
//! ```text
//! | front guard | data pages | back guard, with room to grow into |
//! ```
//!
//! The guards lie inside one read-write range. That is a mapping of its own, which can be moved and
//! resized, or else a [cell](super::cells). Only so many are of the first kind, whether their blocks are live
//! or freed, so the process can't run out of mappings.
//!
//! Pages keep what the program did to them: `mprotect`, `mlock` and many kinds of `madvise`. Such
//! a *mark* splits the data from its guards, in the kernel's eyes, and `mremap` refuses a range
//! that is split. So pages that can be moved have no marks, and all others are replaced.

#[cfg(any(test, fuzzing))]
pub(super) mod audit;
pub(super) mod closed;
pub(super) mod recycle;

use core::ops::Range;

use super::guard::{self, Guard, LONGEST_GUARD};
use super::memory::{self, Access};
use super::process::page_size;
use super::{bytes, cells};
use crate::sync::{AtomicUsize, Relaxed};
use closed::{Closure, Part};

/// How many ranges are mappings of their own.
static OWN: AtomicUsize = AtomicUsize::new(0);

/// What a range is for. It gets a mapping of its own only while there are fewer of those than this value.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Any = 8192,
    /// Pages that are to be moved, which only a mapping of their own allows.
    Moving = 10_240,
    /// Pages to be moved, of a block so long that a copy would be dear.
    MovingLong = 12_288,
    /// One of a few: a range that a block has moved from, or a block that is served aside.
    Rare = 1 << 30,
}

/// A range's part in [`OWN`].
#[derive(Debug)]
struct MappingTicket(());

impl MappingTicket {
    fn new(purpose: Purpose) -> Option<Self> {
        let count = |own: usize| (own < purpose as usize).then_some(own + 1);
        OWN.fetch_update(Relaxed, Relaxed, count).ok().map(|_| Self(()))
    }
}

impl Drop for MappingTicket {
    fn drop(&mut self) {
        OWN.fetch_sub(1, Relaxed);
    }
}

/// A range of addresses that we own. Its data is accessible, and it is given up when dropped.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: usize,
    len: usize,
    /// The lengths of the guards. They add up to `len` while there is no data.
    front: usize,
    back: usize,
    guards: [Guard; 2],
    /// `None` for a cell.
    own: Option<MappingTicket>,
    /// Only a [closed cell](closed) has one. Its guards are its chunk's, and it is never resized.
    closure: Option<Closure>,
}

impl Mapping {
    fn bare(start: usize, len: usize, own: Option<MappingTicket>) -> Self {
        Self { start, len, front: len, back: 0, guards: [Guard::Absent; 2], own, closure: None }
    }

    /// Takes a range of `len` bytes or more, which has no data yet.
    pub(crate) fn map(len: usize, purpose: Purpose) -> Option<Unguarded> {
        let len = Some(len).filter(|&len| len < 1 << 49)?.next_multiple_of(page_size());
        if let Some(own) = MappingTicket::new(purpose) {
            return Some(Unguarded(Self::bare(
                memory::map(len, Access::ReadWrite)?,
                len,
                Some(own),
            )));
        }
        let cell = cells::take(len, false)?;
        let mut mapping = Self::bare(cell.start, cell.len, None);
        // SAFETY: the cell is ours.
        let guard = if cell.is_fresh { Guard::Absent } else { unsafe { renew(mapping.range()) }? };
        mapping.guards[0] = guard;
        (guard == Guard::Absent).then_some(Unguarded(mapping))
    }

    /// Takes a range that was just vacated, unless another thread was first. It is inaccessible.
    pub(super) fn reserve(range: Range<usize>) -> Option<Self> {
        let own = MappingTicket::new(Purpose::Rare)?;
        memory::map_at(range.start, range.len(), Access::None).ok()?;
        Some(Self::bare(range.start, range.len(), Some(own)))
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub(crate) fn data(&self) -> Range<usize> {
        self.start + self.front..self.start + self.len - self.back
    }

    /// Whether the guards before and after the data are in place.
    pub(crate) fn has_guards(&self) -> [bool; 2] {
        let is_closed = self.closure.is_some_and(|closure| !closure.is_spoiled);
        self.guards.map(|guard| is_closed || guard != Guard::Absent)
    }

    /// The bytes of those.
    pub(super) fn guarded(&self) -> usize {
        let each = self.guard_ranges().into_iter().zip(self.has_guards());
        each.filter(|&(_, is_in_place)| is_in_place).map(|((_, len), _)| len).sum()
    }

    fn guard_ranges(&self) -> [(usize, usize); 2] {
        [(self.start, self.front), (self.data().end, self.back)]
    }

    fn close_guards(&mut self) {
        for ((start, len), guard) in self.guard_ranges().into_iter().zip(&mut self.guards) {
            if *guard == Guard::Absent {
                // SAFETY: the range is ours, and outside the data.
                *guard = unsafe { guard::close(start, len) };
            }
        }
    }

    /// Opens the guards that would make `mremap` see several mappings, and the back one if asked.
    fn open_guards(&mut self, back: bool) -> bool {
        let each = self.guard_ranges().into_iter().zip(&mut self.guards).zip([false, back]);
        for (((start, len), guard), always) in each {
            if always || *guard == Guard::Protected {
                // SAFETY: `close_guards` closed the range with this guard.
                if !unsafe { guard::open(start, len, *guard) } {
                    return false;
                }
                *guard = Guard::Absent;
            }
        }
        true
    }

    /// Whether [`set_data_len`](Self::set_data_len) would leave the range as it is.
    pub(super) fn keeps_range_for(&self, data_len: usize) -> bool {
        match self.own {
            Some(_) => (self.data().len()..self.len - self.front).contains(&data_len),
            None => !self.is_better_copied(data_len),
        }
    }

    /// Whether this is a cell that could shrink to `data_len` only by breaking up its chunk. That is so if
    /// it would be left half unused, since the address space should follow what is live.
    pub(super) fn is_better_copied(&self, data_len: usize) -> bool {
        self.own.is_none()
            && data_len < self.data().len()
            && (data_len < (self.len - self.front) / 2 || !cells::can_be_renewed(self.start))
    }

    /// Makes the data `data_len` bytes long, in whole pages, with up to `room` more to grow into
    /// later. New pages are zero. The whole mapping may move. A failure leaves the data as it was.
    pub(crate) fn set_data_len(&mut self, data_len: usize, room: usize) -> bool {
        let (data, page) = (self.data(), page_size());
        let is_valid = !data.is_empty() && data_len > 0 && data_len.is_multiple_of(page);
        if !is_valid || self.closure.is_some() || (data_len | room) >= 1 << 48 {
            false
        } else if data_len < data.len() {
            let end = data.start + data_len;
            match self.keeps_range_for(data_len) {
                true => self.shrink_in_cell(end),
                false => (self.own.is_some() || cells::loosen(self.start)) && self.shrink(end),
            }
        } else if data_len < self.len - self.front {
            let more = data_len - data.len();
            // SAFETY: the range is the start of the back guard.
            let is_open = more == 0 || unsafe { guard::open_part(data.end, more, self.guards[1]) };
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
            let is_grown = self.own.is_some()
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
            self.guards[1].forget();
            self.guards[1] = if guard::install_region(end, page) {
                Guard::Advised
            } else {
                bytes::wipe(memory::pointer(end), page);
                guard::protect(end, page)
            };
        }
        true
    }

    /// Makes all that comes after `end` the back guard.
    fn shrink_in_cell(&mut self, end: usize) -> bool {
        let (page, rest) = (page_size(), end..self.range().end);
        // SAFETY: the pages are ours. The last one of the data is about to take a canary.
        let renewed = unsafe {
            let may_shrink = memory::protect(end - page, page, Access::ReadWrite);
            if may_shrink { renew(rest.clone()) } else { None }
        };
        let Some(guard) = renewed else { return false };
        core::mem::replace(&mut self.guards[1], guard).forget();
        self.back = rest.len();
        self.close_guards();
        true
    }

    /// Undoes any `MADV_DONTFORK` on a back guard that used to be the program's page. A forked child would
    /// have a hole there, could map something in it, and would lose that when this mapping goes.
    pub(super) fn let_children_have_guard(&self) {
        // SAFETY: the guard is ours, and the advice changes no contents.
        let _ = unsafe { memory::advise(self.data().end, self.back, libc::MADV_DOFORK) };
    }

    /// Drops the pages and their marks, and makes the range inaccessible while it stays ours. A mapping of
    /// its own is first cut to `longest` bytes. Isolated blocks are so many that they keep to the guards' budget.
    pub(super) fn seal(&mut self, longest: usize, is_isolated: bool) {
        self.close_cell(Part::Data);
        if self.closure.is_some_and(|closure| !closure.is_spoiled) {
            return;
        }
        let longest = longest.clamp(1, self.len).next_multiple_of(page_size());
        // SAFETY: the range is ours, and has no data any more.
        unsafe {
            if self.own.is_some() && memory::unmap(self.start + longest, self.len - longest) {
                self.len = longest;
            }
            (self.front, self.back) = (self.len, 0);
            let renewed = match self.own {
                Some(_) if memory::replace(self.start, self.len, Access::None) => {
                    return core::mem::take(&mut self.guards).into_iter().for_each(Guard::forget);
                }
                None if self.closure.is_none() && cells::can_be_renewed(self.start) => {
                    renew(self.range())
                }
                _ => None,
            };
            let guard = renewed.unwrap_or_else(|| {
                // A child would have a hole here, and lose what it mapped there with this range.
                let _ = memory::advise(self.start, self.len, libc::MADV_DOFORK);
                memory::discard(self.start, self.len);
                Guard::Absent
            });
            let guard = match guard {
                Guard::Absent if is_isolated => guard::close(self.start, self.len),
                Guard::Absent => guard::close_regardless(self.start, self.len),
                closed => closed,
            };
            core::mem::replace(&mut self.guards[0], guard).forget();
            if renewed.is_some() {
                core::mem::take(&mut self.guards[1]).forget();
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.close_cell(Part::Data);
        // SAFETY: the range is ours. A cell that has split its chunk has to join it again.
        unsafe {
            if self.own.is_some() {
                memory::give_up(self.start, self.len);
            } else {
                if self.guards.contains(&Guard::Protected) {
                    memory::protect(self.start, self.len, Access::ReadWrite);
                }
                let is_spoiled = self.closure.is_some_and(|closure| closure.is_spoiled);
                cells::give_back(self.start, self.len, is_spoiled);
            }
        }
        self.guards.into_iter().for_each(Guard::forget);
    }
}

/// Replaces a range with fresh pages, and returns what guards it. That is nothing, unless the commit limit
/// made Linux refuse the new pages after it had unmapped the old. `None` means that nothing changed.
///
/// # Safety
/// The caller owns the range, and nothing refers to its contents.
unsafe fn renew(range: Range<usize>) -> Option<Guard> {
    // SAFETY: as the caller promised.
    if unsafe { memory::replace(range.start, range.len(), Access::ReadWrite) } {
        return Some(Guard::Absent);
    }
    memory::map_at(range.start, range.len(), Access::None).ok().map(|()| Guard::forced())
}

/// A new mapping, all of which is zero and accessible.
pub(crate) struct Unguarded(Mapping);

impl Unguarded {
    pub(crate) fn start(&self) -> usize {
        self.0.start
    }

    /// Puts guards around `data`, and unmaps any long excess. `None` means that the data is not
    /// whole pages, with one or more to spare at each end.
    pub(crate) fn enclose(self, data: Range<usize>) -> Option<Mapping> {
        let (Self(mut mapping), page) = (self, page_size());
        let Range { mut start, mut end } = mapping.range();
        let is_inside = start < data.start && data.start < data.end && data.end < end;
        if !is_inside || !(data.start | data.end).is_multiple_of(page) {
            return None;
        }
        let (first, last) = (data.start - page, data.end + page);
        // SAFETY: both ranges are ours, and outside the data.
        unsafe {
            let may_unmap = mapping.own.is_some();
            if may_unmap && first - start > LONGEST_GUARD && memory::unmap(start, first - start) {
                start = first;
            }
            if may_unmap
                && end - last > data.len().max(LONGEST_GUARD)
                && memory::unmap(last, end - last)
            {
                end = last;
            }
        }
        (mapping.start, mapping.len) = (start, end - start);
        (mapping.front, mapping.back) = (data.start - start, end - data.end);
        mapping.close_guards();
        Some(mapping)
    }
}
