//! How a shelf gives memory back: by page, by quarantine, and by region.
//!
//! A page is empty only when every slot that touches it is in the bitmap. The bin's lock then
//! keeps any of them from being handed out while the page is released.

use super::bin::Terms;
use super::shelf::Shelf;
use super::slab::Queue;
use crate::class::Class;
use crate::record::State;
use crate::region::geometry::FIRST_SLOT;
use crate::region::{Region, placement};
use crate::sync::Relaxed;
use crate::sys::guard::{self, Fence};
use crate::sys::{self, memory};

/// Empty pages that wait to be discarded, so that neighbouring slabs take one system call.
#[derive(Default)]
struct Run {
    start: usize,
    end: usize,
}

impl Run {
    fn add(&mut self, start: usize, end: usize) {
        if start == self.end {
            self.end = end;
        } else if end == self.start {
            self.start = start;
        } else {
            *self = Self { start, end };
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.start < self.end {
            // SAFETY: `release_pages` added only empty pages, under the lock that is still held.
            unsafe { memory::discard(self.start, self.end - self.start) };
        }
    }
}

impl Shelf {
    /// Releases the empty pages of slabs that were given slots, until about `bytes` of the surplus
    /// are dealt with.
    pub(crate) fn sweep(&mut self, bytes: usize, terms: Terms) {
        if bytes >= self.surplus {
            self.set_current_aside(terms);
        }
        let (mut run, mut swept) = (Run::default(), 0);
        let mut next = self.next_to_sweep(None);
        while let Some(slab) = next {
            if swept >= bytes && bytes < self.surplus {
                return self.set_surplus(self.surplus.saturating_sub(swept), terms);
            }
            self.release_pages(slab, &mut run, terms);
            let entry = &self.slabs[slab];
            swept += entry.free as usize * self.geometry.slot_size;
            let queue = match (entry.is_empty(), entry.released) {
                (true, _) => Queue::Released,
                (false, 0) => Queue::Settled,
                (false, _) => Queue::Thinned,
            };
            self.slabs.enqueue(slab, Some(queue));
            next = self.next_to_sweep(Some(slab));
        }
        self.set_surplus(0, terms);
    }

    /// Empty slabs go first, and each run of them in order of address, so that it takes one call.
    fn next_to_sweep(&self, last: Option<usize>) -> Option<usize> {
        let is_spare =
            |slab: &usize| self.slabs.get(*slab).is_some_and(|s| s.queue == Some(Queue::Spare));
        let first_of_run = |slab: usize| (0..=slab).rev().take_while(is_spare).last();
        (last.map(|slab| slab + 1).filter(is_spare))
            .or_else(|| self.slabs.oldest(Queue::Spare).and_then(first_of_run))
            .or_else(|| self.slabs.oldest(Queue::Touched))
    }

    fn set_current_aside(&mut self, terms: Terms) {
        match self.current.take() {
            Some((slab, _)) if self.slabs[slab].free == 0 => {}
            Some((slab, _)) if self.slabs[slab].is_empty() => self.shelve_empty(slab, terms),
            Some((slab, _)) => self.slabs.enqueue(slab, Some(Queue::Touched)),
            None => {}
        }
    }

    fn release_pages(&mut self, slab: usize, run: &mut Run, terms: Terms) {
        let ((start, len), page) = (self.bounds(slab), sys::page_size());
        for index in 0..len / page {
            if self.slabs[slab].released >> index & 1 == 0 && self.is_page_empty(slab, index) {
                // Taking in the gap after the slab lets the run go on. Guards survive a discard.
                let pages = if index + 1 == len / page { 2 } else { 1 };
                run.add(start + index * page, start + (index + pages) * page);
                self.mark_released(slab, 1 << index, terms);
            }
        }
    }

    fn mark_released(&mut self, slab: usize, pages: u64, terms: Terms) {
        let newly = pages & !self.slabs[slab].released;
        self.slabs[slab].released |= pages;
        if self.class != Class::ZERO {
            terms.ledger.uncommit(newly.count_ones() as usize * sys::page_size());
        }
    }

    fn is_page_empty(&self, slab: usize, index: usize) -> bool {
        let (page, size) = (sys::page_size(), self.geometry.slot_size);
        let mut slot = (index * page).saturating_sub(FIRST_SLOT) / size;
        let end =
            ((index + 1) * page - FIRST_SLOT).div_ceil(size).min(self.geometry.slots_per_slab);
        let has_spacers = (self.slabs[slab].usable as usize) < self.geometry.slots_per_slab;
        while let Some(taken) = self.slabs.first_taken(slab, slot..end) {
            let state = || self.place(slab, taken).map(|place| place.record.load().state);
            if !has_spacers || state() != Some(State::Spacer) {
                return false;
            }
            slot = taken + 1;
        }
        true
    }

    /// Files a slab whose last slot came back.
    pub(super) fn shelve_empty(&mut self, slab: usize, terms: Terms) {
        if terms.quarantine == 0 || self.class == Class::ZERO {
            return self.slabs.enqueue(slab, Some(Queue::Spare));
        }
        let (start, len) = self.bounds(slab);
        // SAFETY: the slab is empty, and `leave_quarantine` opens it before a slot is taken.
        unsafe {
            self.slabs[slab].closed = guard::close(start, len);
            if self.slabs[slab].closed != Fence::Region {
                memory::discard(start, len);
            }
        }
        self.mark_released(slab, self.all_pages(), terms);
        self.surplus = self.surplus.saturating_sub(len);
        self.slabs[slab].ticket = terms.ledger.quarantined.fetch_add(len, Relaxed) + len;
        self.slabs.enqueue(slab, Some(Queue::Quarantined));
    }

    /// Opens the oldest slab in quarantine, if enough bytes of any class have entered after it.
    pub(super) fn leave_quarantine(&mut self, terms: Terms) -> Option<usize> {
        let slab = self.slabs.oldest(Queue::Quarantined)?;
        let later = terms.ledger.quarantined.load(Relaxed).saturating_sub(self.slabs[slab].ticket);
        let (start, len) = self.bounds(slab);
        // SAFETY: `shelve_empty` closed this range with this fence.
        if later < terms.quarantine || !unsafe { guard::open(start, len, self.slabs[slab].closed) }
        {
            return None;
        }
        self.slabs[slab].closed = Fence::Open;
        Some(slab)
    }

    /// Unmaps the regions that hold no slot that is out.
    pub(crate) fn unmap_empty_regions(&mut self, terms: Terms) {
        self.set_current_aside(terms);
        // SAFETY: every slot of such a region is in a bitmap, which is forgotten with it.
        unsafe { self.unmap_regions(false, terms) }
    }

    /// Unmaps the empty regions, or with `all`, every one.
    ///
    /// # Safety
    /// With `all`, nothing will use this shelf or its slots again.
    pub(crate) unsafe fn unmap_regions(&mut self, all: bool, terms: Terms) {
        let unopened =
            |region: &&Region| region.first_slab.load(Relaxed) as usize == self.slabs.len();
        if let Some(region) = self.growing.filter(unopened) {
            // SAFETY: no slot of it was ever taken.
            unsafe { self.unmap_region(region, all) };
        }
        let mut end = self.slabs.len();
        while let Some(last) = end.checked_sub(1) {
            let region = self.slabs[last].region;
            let run = region.first_slab.load(Relaxed) as usize..end;
            end = run.start;
            if all || self.slabs[run.clone()].iter().all(|slab| slab.is_empty()) {
                for slab in run.clone() {
                    self.slabs[slab].guard.forget();
                    self.slabs[slab].closed.forget();
                    self.mark_released(slab, self.all_pages(), terms);
                }
                self.slabs.remove(run);
                self.renumber();
                // SAFETY: its slots are all free, or the caller is done with them.
                unsafe { self.unmap_region(region, all) };
            }
        }
    }

    unsafe fn unmap_region(&mut self, region: &'static Region, tombstone: bool) {
        self.mapped -= region.len();
        self.growing.take_if(|growing| core::ptr::eq(*growing, region));
        // SAFETY: as the caller of `unmap_regions` promised.
        unsafe { placement::destroy(region, tombstone) }
    }

    /// Tells each region where its slabs are now.
    fn renumber(&self) {
        for (index, slab) in self.slabs.iter().enumerate().rev() {
            slab.region.first_slab.store(index as u32, Relaxed);
        }
    }
}
