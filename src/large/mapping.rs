//! The mapping of one large block.
//!
//! ```text
//! | front guard, of random length | data pages | back guard, with room to grow into |
//! ```
//!
//! The guards lie inside one read-write mapping, so that neighbours merge into one of the
//! process's 65,530 mappings.

use core::ops::Range;

use crate::bytes;
use crate::sys::guard::{self, Fence};
use crate::sys::memory::{self, Access};
use crate::sys::page_size;

/// A guard region needs page tables, so longer ranges are replaced or unmapped instead.
pub(super) const LONGEST_GUARD: usize = 4 << 20;

/// A range of addresses that we own. Exactly one entry of the table, or one thread, has it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mapping {
    pub(crate) start: usize,
    pub(crate) len: usize,
    front: usize,
    back: usize,
    pub(crate) fences: [Fence; 2],
    /// It can't merge with its neighbours, and is charged to the budget of mappings.
    pub(super) is_split: bool,
}

impl Mapping {
    pub(super) fn bare(start: usize, len: usize) -> Self {
        Self { start, len, ..Self::default() }
    }

    pub(super) fn map(len: usize) -> Option<Self> {
        Some(Self::bare(memory::map(len, Access::ReadWrite)?, len))
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub(crate) fn data(&self) -> Range<usize> {
        self.start + self.front..self.start + self.len - self.back
    }

    /// Puts guards around `data` in a mapping that has none, and unmaps any long excess.
    ///
    /// # Safety
    /// Nothing refers to the mapping, and `data` leaves a page or more at each end.
    pub(super) unsafe fn enclose(&mut self, data: Range<usize>) {
        let (mut start, mut end) = (self.start, self.start + self.len);
        let (first, last) = (data.start - page_size(), data.end + page_size());
        // SAFETY: all these ranges are ours, and outside the data.
        unsafe {
            if first - start > LONGEST_GUARD && memory::unmap(start, first - start) {
                start = first;
            }
            if end - last > LONGEST_GUARD && memory::unmap(last, end - last) {
                end = last;
            }
            (self.start, self.len) = (start, end - start);
            (self.front, self.back) = (data.start - start, end - data.end);
            self.close_guards();
        }
    }

    fn guards(&self) -> [(usize, usize); 2] {
        [(self.start, self.front), (self.data().end, self.back)]
    }

    unsafe fn close_guards(&mut self) {
        for ((start, len), fence) in self.guards().into_iter().zip(&mut self.fences) {
            if *fence == Fence::Open {
                // SAFETY: the range is ours, and outside the data.
                *fence = unsafe { guard::close(start, len) };
            }
        }
    }

    /// Opens the guards that would make `mremap` see several mappings, and the back one if asked.
    unsafe fn open_guards(&mut self, back: bool) -> bool {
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

    /// Moves the back guard so that there are `data_len` bytes of data, with up to `room` more
    /// to grow into later. The whole mapping may move. A failure leaves it as it was.
    ///
    /// # Safety
    /// Nothing refers to the mapping, and data beyond the new length is not needed.
    pub(super) unsafe fn set_data_len(&mut self, data_len: usize, room: usize) -> bool {
        // SAFETY: as the caller promised.
        unsafe {
            if self.shift_back_guard(data_len) {
                return true;
            }
            // Few blocks outgrow the longest guard, and copying them again and again costs too much.
            let is_huge = data_len > 2 * LONGEST_GUARD;
            let charge = if is_huge { guard::charge_split } else { guard::charge_spare_split };
            self.is_split = self.is_split || charge();
            if !self.is_split {
                return false;
            }
            let shrinks = data_len < self.data().len();
            let room = if shrinks { 0 } else { room.min(LONGEST_GUARD) };
            let resized = self.open_guards(true)
                && [room, 0].into_iter().any(|room| {
                    let back = room + page_size();
                    let len = self.front + data_len + back;
                    memory::resize(self.start, self.len, len)
                        .map(|start| (self.start, self.len, self.back) = (start, len, back))
                        .is_some()
                });
            if resized && shrinks {
                // `mprotect` keeps contents, which a later block could grow into.
                bytes::wipe(self.data().end, self.back);
            }
            self.close_guards();
            resized
        }
    }

    /// The part of `set_data_len` that needs no change of mapping.
    unsafe fn shift_back_guard(&mut self, data_len: usize) -> bool {
        let (old, new) = (self.data().end, self.data().start + data_len);
        let Some(back) = self.range().end.checked_sub(new).filter(|&back| back > 0) else {
            return false;
        };
        // SAFETY: the range between the two ends is ours, and holds nothing that is needed.
        let shifted = unsafe {
            match (new.cmp(&old), self.fences[1]) {
                (core::cmp::Ordering::Equal, _) => true,
                (core::cmp::Ordering::Greater, fence) => guard::open_part(old, new - old, fence),
                (_, Fence::Region) => {
                    back <= LONGEST_GUARD && guard::install_region(new, old - new)
                }
                _ => false,
            }
        };
        if shifted {
            self.back = back;
        }
        shifted
    }

    /// Moves the pages and guards to a new address, and leaves this mapping empty.
    ///
    /// # Safety
    /// Nothing refers to the mapping.
    pub(super) unsafe fn move_out(&mut self) -> Option<Self> {
        guard::charge_spare_split().then_some(())?;
        // SAFETY: as the caller promised.
        let Some(start) = (unsafe {
            self.open_guards(false).then(|| memory::move_pages(self.start, self.len)).flatten()
        }) else {
            guard::refund_split();
            return None;
        };
        let mut moved = Self { start, is_split: true, ..*self };
        self.fences = [Fence::Open; 2];
        // SAFETY: the new range is ours.
        unsafe { moved.close_guards() };
        Some(moved)
    }

    /// Drops the pages and makes the whole range inaccessible, while it stays ours. That fails
    /// only when mappings are short: `may_split` is whether one can be spared.
    ///
    /// # Safety
    /// Nothing refers to the mapping.
    pub(super) unsafe fn seal(&mut self, may_split: bool) {
        let is_protected = self.fences.contains(&Fence::Protected);
        let prefers_guard = self.len <= LONGEST_GUARD && !is_protected;
        // SAFETY: the range is ours, and its contents are not needed.
        unsafe {
            if prefers_guard && guard::install_region(self.start, self.len) {
                return;
            }
            if may_split && memory::replace(self.start, self.len, Access::None) {
                core::mem::take(&mut self.fences).into_iter().for_each(Fence::forget);
                return;
            }
            memory::discard(self.start, self.len);
            // Extending a protected guard over the rest takes no further mapping.
            if is_protected && memory::protect(self.start, self.len, Access::None) {
                return;
            }
            // A guard of its own may not be granted, which the statistics then show.
            match guard::close(self.start, self.len) {
                Fence::Open => {}
                fence => core::mem::replace(&mut self.fences[0], fence).forget(),
            }
        }
    }

    /// Makes a sealed mapping as good as new.
    ///
    /// # Safety
    /// Nothing refers to the mapping.
    pub(super) unsafe fn renew(self) -> Option<Self> {
        // SAFETY: the range is ours.
        if unsafe { memory::replace(self.start, self.len, Access::ReadWrite) } {
            self.settle_budget();
            return Some(Self::bare(self.start, self.len));
        }
        // The call may have unmapped the range before it failed, so it is no longer surely ours.
        self.settle_budget();
        None
    }

    /// Unmaps all but the first `len` bytes of a sealed mapping.
    ///
    /// # Safety
    /// Nothing refers to the mapping.
    pub(super) unsafe fn truncate(&mut self, len: usize) {
        // SAFETY: the range is ours.
        if len < self.len && unsafe { memory::unmap(self.start + len, self.len - len) } {
            (self.len, self.front, self.back) = (len, 0, 0);
        }
    }

    /// # Safety
    /// Nothing refers to the mapping, and no copy of it is used again.
    pub(super) unsafe fn unmap(self) {
        // SAFETY: as the caller promised.
        unsafe {
            if !memory::unmap(self.start, self.len) {
                memory::discard(self.start, self.len);
            }
        }
        self.settle_budget();
    }

    fn settle_budget(self) {
        self.fences.into_iter().for_each(Fence::forget);
        if self.is_split {
            guard::refund_split();
        }
    }
}
