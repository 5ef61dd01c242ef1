//! Giving a region's empty pages back: discarding, closing and unmapping them.

use core::ops::Range;

use super::Slabs;
use crate::logic::bitmap;
use crate::logic::record::{self, Step};
use crate::mode::Mode;
use crate::sys::extent::Abandoned;
use crate::sys::guard::{self, Guard};
use crate::sys::process::page_size;
use crate::sys::region::Place;
use crate::sys::shape::Width;
use crate::sys::slot::verified_range;
use crate::sys::{bytes, memory, placement};

/// Which empty pages a sweep releases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sweep {
    All,
    /// Only in the slabs that no slot was taken from since the last such sweep.
    Unused,
}

/// What a sweep did.
#[derive(Default)]
pub(crate) struct Swept {
    pub(crate) released: usize,
    /// Whether it left a slab that may have empty pages.
    pub(crate) has_left_any: bool,
    /// Whether it kept a page that was written after its blocks were freed.
    pub(crate) is_written: bool,
}

impl Slabs {
    /// Whether the verified bytes on an empty page of an open slab are still zero.
    fn is_unwritten(&self, slab: usize, index: usize, mode: Mode) -> bool {
        let (page, shape) = (page_size(), self.region.shape);
        let (first, end) = self.geometry.slots_on_page(0, index, page);
        let (low, first_slot) = (self.bounds(slab).0 + index * page, self.region.first_slot());
        let is_zero = |from: usize, to: usize| {
            let (from, to) = (from.max(low), to.min(low + page));
            // SAFETY: the range lies on the page, whose slots are all ours.
            from >= to || unsafe { bytes::is_zero(first_slot.with_addr(from), to - from) }
        };
        let wiped = |slot| {
            let record = self.region.cell(self.slots_of(slab).start + slot)?.load();
            (record::state(record) == record::WIPED).then_some(record)
        };
        !mode.verifies()
            || shape.width() == Width::Narrow && wiped(first).is_some() && is_zero(low, low + page)
            || (first..end).all(|slot| {
                let (from, len) =
                    wiped(slot).map_or((0, 0), |record| verified_range(record, shape, mode));
                let from = first_slot.addr() + self.geometry.offset_of(slab, slot) + from;
                is_zero(from, from + len)
            })
    }

    /// The resident pages of an open slab that are empty, and whether any was written while it was.
    fn empty_pages(&self, slab: usize, mode: Mode) -> (u64, bool) {
        let (entry, page, first) = (&self.slabs[slab], page_size(), self.slots_of(slab).start);
        let (mut pages, mut is_written, is_empty) = (0, false, self.is_slab_empty(slab));
        let resident =
            if entry.quarantine_guard.is_none() { self.all_pages() & !entry.released } else { 0 };
        for index in (0..self.geometry.pages(page)).filter(|index| resident >> index & 1 == 1) {
            let (start, end) = self.geometry.slots_on_page(first, index, page);
            if is_empty || self.free.has_all(start..end) {
                match self.is_unwritten(slab, index, mode) {
                    true => pages |= 1 << index,
                    false => is_written = true,
                }
            }
        }
        (pages, is_written)
    }

    /// Counts some empty pages of a slab as released, and parks the slots that touch them. Returns
    /// the bytes that were not released before.
    fn park(&mut self, slab: usize, pages: u64) -> usize {
        let (page, first) = (page_size(), self.slots_of(slab).start);
        for index in (0..self.geometry.pages(page)).filter(|index| pages >> index & 1 == 1) {
            let (start, end) = self.geometry.slots_on_page(first, index, page);
            self.slabs[slab].has_parked |= self.free.park(start..end);
        }
        let resident = pages & !self.slabs[slab].released;
        self.slabs[slab].released |= pages;
        self.parked_from = self.parked_from.min(slab);
        resident.count_ones() as usize * page
    }

    /// Gives the kernel the empty pages of the slabs that have gained a slot since they were last swept.
    pub(crate) fn sweep(&mut self, which: Sweep, mode: Mode) -> Swept {
        let (slots, mut swept) = (self.geometry.slots_per_slab, Swept::default());
        let (mut next_slab, mut run) = (0, 0..0);
        for index in 0..self.free.unswept.len() {
            let mut words = [core::mem::take(&mut self.free.unswept[index])];
            while let Some(word) = bitmap::take_first(&mut words, 0).map(|bit| 64 * index + bit) {
                let end = ((64 * word + 63) / slots + 1).min(self.slabs.len());
                for slab in next_slab.max(64 * word / slots)..end {
                    let is_left = core::mem::take(&mut self.slabs[slab].was_drawn_on)
                        && which == Sweep::Unused;
                    if is_left || !self.sweep_slab(slab, mode, &mut run, &mut swept) {
                        bitmap::insert(&mut self.free.unswept, word);
                        swept.has_left_any = true;
                    }
                }
                next_slab = end;
            }
        }
        // SAFETY: as in `sweep_slab`.
        let _ = run.is_empty() || unsafe { memory::discard(run.start, run.len()) };
        swept
    }

    /// Adds a slab's empty pages to a `run` that is to be discarded, or discards that and starts another.
    /// Returns whether none of them was written.
    fn sweep_slab(
        &mut self,
        slab: usize,
        mode: Mode,
        run: &mut Range<usize>,
        swept: &mut Swept,
    ) -> bool {
        let (page, (pages, is_written)) = (page_size(), self.empty_pages(slab, mode));
        for index in (0..self.geometry.pages(page)).filter(|index| pages >> index & 1 == 1) {
            // A run goes on across the gap after a slab.
            let start = self.bounds(slab).0 + index * page;
            if start != run.end + if index == 0 { page } else { 0 } {
                let done = core::mem::replace(run, start..start);
                // SAFETY: a run has only empty pages and the gaps after slabs, whose guards survive this.
                let _ = done.is_empty() || unsafe { memory::discard(done.start, done.len()) };
            }
            run.end = start + page;
        }
        swept.released += self.park(slab, pages);
        swept.is_written |= is_written;
        !is_written
    }

    /// Unmaps the slabs that were never opened, unless that is all of them.
    pub(crate) fn unmap_unopened(&mut self) {
        let opened = self.slabs.len() * self.geometry.stride;
        // SAFETY: no slot lies beyond the slabs that were opened.
        if opened > 0 && unsafe { placement::shorten(self.region, self.mapped, opened) } {
            self.mapped = opened;
        }
    }

    /// Makes an empty slab inaccessible, and returns the bytes that this released. `None` means
    /// that it is not empty and open, and an error that it was written after its blocks were freed.
    pub(crate) fn close(&mut self, slab: usize, mode: Mode) -> Option<Result<usize, ()>> {
        if !self.is_slab_empty(slab)
            || self.slabs[slab].quarantine_guard.is_some()
            || self.all_pages() == 0
        {
            return None;
        }
        let (_, false) = self.empty_pages(slab, mode) else { return Some(Err(())) };
        let (released, (start, len)) = (self.park(slab, self.all_pages()), self.bounds(slab));
        // SAFETY: the slab's slots are parked, and stay so while it is in quarantine.
        self.slabs[slab].quarantine_guard = Some(unsafe {
            let guard = guard::close(start, len);
            if guard != Guard::Advised {
                memory::discard(start, len);
            }
            guard
        });
        Some(Ok(released))
    }

    /// Undoes [`close`](Self::close). The slab has to be committed before it serves.
    pub(crate) fn reopen(&mut self, slab: usize) -> Option<()> {
        let ((start, len), entry) = (self.bounds(slab), self.slabs.get_mut(slab)?);
        self.parked_from = self.parked_from.min(slab);
        // SAFETY: `close` closed this range with this guard.
        unsafe { guard::open(start, len, entry.quarantine_guard?) }
            .then(|| entry.quarantine_guard = None)
    }

    /// Unmaps the region, with the blocks of a heap that is `abandoned`. If any other slot is out of
    /// the bitmaps, it stays mapped for ever.
    pub(crate) fn unmap(self, abandoned: Option<&Abandoned>) {
        let is_abandoned = abandoned.is_some_and(|heap| heap.0 == self.region.owner().heap);
        let end_block = |Place { cell, .. }: &Place| {
            let found = cell.load();
            let claimed = record::next(record::state(found), Step::Claim);
            let retired = claimed.and_then(|claimed| record::next(claimed, Step::Retire));
            let end = |retired| cell.replace(found, record::with_state(found, retired));
            record::state(found) == record::RETIRED || retired.is_some_and(end)
        };
        let is_vacated = |slab: usize| {
            let out = self.slabs[slab].usable as usize - self.free.free_among(&self.slots_of(slab));
            out == 0 || is_abandoned && self.places(slab).filter(end_block).count() == out
        };
        if (0..self.slabs.len()).all(is_vacated) {
            let guards =
                self.slabs.iter().flat_map(|slab| [slab.quarantine_guard, Some(slab.guard)]);
            guards.flatten().for_each(Guard::forget);
            let used = self.slabs.len() * self.geometry.slots_per_slab;
            // SAFETY: each slot is in a bitmap or retired, so no value of ours refers to one.
            unsafe { placement::destroy(self.region, self.mapped, used, is_abandoned) };
        }
    }
}
