//! The owner of a region: its slabs, and a bitmap of the free slots in each.
//!
//! A slot whose bit is set belongs to this value, and taking the bit is the only way to a [`Free`].
//! So a page may be discarded, closed or unmapped when all its slots have their bits.

#[cfg(any(test, fuzzing))]
#[path = "../../verification/spec/audit/slabs.rs"]
mod audit;

use core::ops::Range;

use super::examine::{self, Damage};
use super::extent::Abandoned;
use super::guard::{self, Fence};
use super::mapped_vec::PackedVec;
use super::process::page_size;
use super::random::Random;
use super::region::{Owner, Place, Region};
use super::slot::{Free, watched};
use super::{bytes, memory, placement};
use crate::logic::geometry::{Geometry, MAX_REGION};
use crate::logic::record::{self, Step};
use crate::logic::{bitmap, class};
use crate::mode::Mode;

#[derive(Clone, Copy)]
pub(crate) struct Slab {
    /// A bit for each page that was given back or never touched.
    pub(crate) released: u64,
    /// Slots in the bitmap.
    pub(crate) free: u32,
    /// Slots that are not spacers.
    pub(crate) usable: u32,
    /// On the page after the slab.
    pub(crate) guard: Fence,
    /// On the slab itself, in quarantine.
    pub(crate) fence: Option<Fence>,
}

impl Slab {
    pub(crate) fn is_empty(&self) -> bool {
        self.free == self.usable
    }
}

pub(crate) struct Slabs {
    region: &'static Region,
    geometry: Geometry,
    mapped: usize,
    /// The slabs that the region has room for.
    capacity: usize,
    /// Those that have been opened.
    slabs: PackedVec<Slab>,
    /// These two have `words` for each slab, except that `spacers` is empty if there are none.
    free: PackedVec<u64>,
    spacers: PackedVec<u64>,
    words: usize,
}

impl core::ops::Deref for Slabs {
    type Target = [Slab];
    fn deref(&self) -> &[Slab] {
        &self.slabs
    }
}

impl Slabs {
    /// Maps a region of about `bytes`, and of one slab at least.
    pub(crate) fn map(
        owner: Owner,
        guard_interval: usize,
        bytes: usize,
        random: &mut Random,
    ) -> Option<Self> {
        let geometry = Geometry::new(class::slot_size(owner.class), page_size(), guard_interval);
        let capacity = (bytes.min(MAX_REGION) / geometry.stride).max(1);
        let (region, mapped) = placement::create(geometry, capacity, owner, random)?;
        let (slabs, free, spacers) = (PackedVec::new(), PackedVec::new(), PackedVec::new());
        let words = geometry.slots_per_slab.div_ceil(64);
        Some(Self { region, geometry, mapped, capacity, slabs, free, spacers, words })
    }

    pub(crate) fn region(&self) -> &'static Region {
        self.region
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub(crate) fn mapped(&self) -> usize {
        self.mapped
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// The start and length of a slab, without the page that follows it.
    pub(crate) fn bounds(&self, slab: usize) -> (usize, usize) {
        (self.region.start() + slab * self.geometry.stride, self.geometry.stride - page_size())
    }

    fn words_of(&self, slab: usize) -> Range<usize> {
        slab * self.words..(slab + 1) * self.words
    }

    /// A bit for each page of a slab that can ever be resident.
    pub(crate) fn all_pages(&self) -> u64 {
        if self.region.is_accessible() { (1 << self.geometry.pages(page_size())) - 1 } else { 0 }
    }

    /// The bytes of the pages that are not released.
    pub(crate) fn resident(&self) -> usize {
        let pages = |slab: &Slab| (self.all_pages() & !slab.released).count_ones() as usize;
        self.slabs.iter().map(pages).sum::<usize>() * page_size()
    }

    /// Starts on the next slab. The slots that `next_spacer` gives are never used.
    pub(crate) fn open(
        &mut self,
        is_guarded: bool,
        next_spacer: Option<&mut dyn FnMut() -> Option<usize>>,
    ) -> Option<usize> {
        let (index, slots) = (self.slabs.len(), self.geometry.slots_per_slab);
        let words = self.words_of(index);
        (index < self.capacity).then_some(())?;
        self.slabs.reserve(1)?;
        if next_spacer.is_some() {
            self.spacers.reserve(words.end - self.spacers.len())?;
            self.spacers.fill_to(words.end, || Some(0));
        }
        self.free.reserve(self.words)?;
        self.free.fill_to(words.end, || Some(0));
        let (free, mut usable) = (&mut self.free[words.clone()], slots as u32);
        bitmap::fill(free, slots);
        for slot in next_spacer.into_iter().flat_map(core::iter::from_fn) {
            if bitmap::contains(free, slot) {
                bitmap::remove(free, slot);
                bitmap::insert(&mut self.spacers[words.clone()], slot);
                usable -= 1;
            }
        }
        let (start, len) = self.bounds(index);
        let guard = match is_guarded && self.region.is_accessible() {
            // SAFETY: no slot touches the page after a slab.
            true => unsafe { guard::close(start + len, page_size()) },
            false => Fence::Open,
        };
        self.slabs.push(Slab {
            released: self.all_pages(),
            free: usable,
            usable,
            guard,
            fence: None,
        })?;
        Some(index)
    }

    /// Moves free slots of a slab to `out` in order of address, until that has `len`.
    #[inline]
    pub(crate) fn take(&mut self, slab: usize, out: &mut PackedVec<Free>, len: usize) {
        let (region, geometry, words, before) =
            (self.region, self.geometry, self.words_of(slab), out.len());
        let Some(entry) = self.slabs.get_mut(slab).filter(|entry| entry.fence.is_none()) else {
            return;
        };
        let (free, mut word) = (&mut self.free[words], 0);
        out.fill_to(len, || {
            let slot = bitmap::take_first(free, word)?;
            word = slot / 64;
            let (offset, index) =
                (geometry.offset_of(slab, slot), slab * geometry.slots_per_slab + slot);
            Some(Free { region, offset: offset as u32, index: index as u32 })
        });
        entry.free -= (out.len() - before) as u32;
    }

    /// Takes back a slot of this region, and returns its slab.
    #[inline(always)]
    pub(crate) fn put(&mut self, slot: Free) -> Option<(usize, Slab)> {
        core::ptr::eq(slot.region, self.region).then_some(())?;
        let slab = self.geometry.slab_at(slot.offset as usize);
        let position = slot.index as usize - slab * self.geometry.slots_per_slab;
        let entry = self.slabs.get_mut(slab)?;
        entry.free += 1;
        bitmap::insert(&mut self.free, 64 * slab * self.words + position);
        Some((slab, *entry))
    }

    /// Counts a slab's pages as in use again, and returns the bytes that were released. With
    /// `populates` they are faulted in with one call.
    pub(crate) fn commit(&mut self, slab: usize, populates: bool) -> usize {
        let (start, len) = self.bounds(slab);
        let released =
            self.slabs.get_mut(slab).map_or(0, |entry| core::mem::take(&mut entry.released));
        if released != 0 && populates {
            memory::populate(start, len);
        }
        released.count_ones() as usize * page_size()
    }

    /// The slots of a slab, whatever their states.
    pub(crate) fn places(&self, slab: usize, slots: Range<usize>) -> impl Iterator<Item = Place> {
        let first = self.region.first_slot().addr();
        let slots = slots.start..slots.end.min(self.geometry.slots_per_slab);
        slots.filter_map(move |slot| {
            self.region.place(first + self.geometry.offset_of(slab, slot), Mode::PLAIN)
        })
    }

    /// Checks the canaries of a slab's live blocks, and its wiped slots. Each piece of damage is
    /// found once.
    pub(crate) fn check(&self, slab: usize, mode: Mode) -> Option<Damage> {
        self.slabs.get(slab).filter(|entry| entry.fence.is_none())?;
        // SAFETY: the slab is open, and stays so while this is borrowed.
        self.places(slab, 0..usize::MAX)
            .find_map(|place| unsafe { examine::check(&place, true, mode) })
    }

    /// Whether the watched bytes on an empty page of an open slab are still zero.
    fn is_unwritten(&self, slab: usize, index: usize, mode: Mode) -> bool {
        let (page, size) = (page_size(), self.geometry.slot_size);
        let (first, end) = self.geometry.slots_on_page(index, page);
        let (low, first_slot) = (self.bounds(slab).0 + index * page, self.region.first_slot());
        let is_zero = |from: usize, to: usize| {
            let (from, to) = (from.max(low), to.min(low + page));
            // SAFETY: the range lies on the page, whose slots are all ours.
            from >= to || unsafe { bytes::is_zero(first_slot.with_addr(from), to - from) }
        };
        let cell = |slot| self.region.cell(slab * self.geometry.slots_per_slab + slot, mode);
        let wiped = |slot| {
            cell(slot).map(|c| (c, c.load())).filter(|(_, r)| record::state(*r) == record::WIPED)
        };
        mode.verify() == 0
            || self.region.is_narrow() && wiped(first).is_some() && is_zero(low, low + page)
            || (first..end).all(|slot| {
                let (from, len) =
                    wiped(slot).map_or((0, 0), |(cell, r)| watched(cell, r, size, mode));
                let from = first_slot.addr() + self.geometry.offset_of(slab, slot) + from;
                is_zero(from, from + len)
            })
    }

    /// The resident pages of an open slab that are empty, and whether any was written while it was.
    fn empty_pages(&self, slab: usize, mode: Mode) -> (u64, bool) {
        let (entry, page) = (&self.slabs[slab], page_size());
        let free = &self.free[self.words_of(slab)];
        let spacers = self.spacers.get(self.words_of(slab)).unwrap_or_default();
        let (mut pages, mut is_written) = (0, false);
        let resident = if entry.fence.is_none() { self.all_pages() & !entry.released } else { 0 };
        for index in (0..self.geometry.pages(page)).filter(|index| resident >> index & 1 == 1) {
            if entry.is_empty() || self.geometry.is_page_empty(index, page, free, spacers) {
                match self.is_unwritten(slab, index, mode) {
                    true => pages |= 1 << index,
                    false => is_written = true,
                }
            }
        }
        (pages, is_written)
    }

    /// Gives the empty pages of some slabs to the kernel, and returns their bytes. It keeps those
    /// that were written after their blocks were freed, and says whether there were any.
    pub(crate) fn release(&mut self, slabs: Range<usize>, mode: Mode) -> (usize, bool) {
        let (page, last) = (page_size(), self.geometry.pages(page_size()) - 1);
        let (mut bytes, mut is_written, mut run) = (0, false, 0..0);
        // SAFETY: a run has only empty pages and the gaps after slabs, whose guards survive this.
        let discard =
            |run: Range<usize>| run.is_empty() || unsafe { memory::discard(run.start, run.len()) };
        for slab in slabs.start..slabs.end.min(self.slabs.len()) {
            let (pages, written) = self.empty_pages(slab, mode);
            for index in (0..=last).filter(|index| pages >> index & 1 == 1) {
                let start = self.bounds(slab).0 + index * page;
                if start != run.end {
                    discard(core::mem::replace(&mut run, start..start));
                }
                run.end = start + if index == last { 2 * page } else { page };
            }
            self.slabs[slab].released |= pages;
            bytes += pages.count_ones() as usize * page;
            is_written |= written;
        }
        discard(run);
        (bytes, is_written)
    }

    /// Makes an empty slab inaccessible, and returns the bytes that this released. `None` means
    /// that it is not empty and open, and an error that it was written after its blocks were freed.
    pub(crate) fn close(&mut self, slab: usize, mode: Mode) -> Option<Result<usize, ()>> {
        let is_closable = |entry: &&Slab| entry.is_empty() && entry.fence.is_none();
        self.slabs.get(slab).filter(is_closable).filter(|_| self.region.is_accessible())?;
        let (pages, false) = self.empty_pages(slab, mode) else { return Some(Err(())) };
        let (start, len) = self.bounds(slab);
        // SAFETY: the slab is empty, and no slot is taken from it while it has a fence.
        let fence = unsafe {
            let fence = guard::close(start, len);
            if fence != Fence::Region {
                memory::discard(start, len);
            }
            fence
        };
        (self.slabs[slab].fence, self.slabs[slab].released) = (Some(fence), self.all_pages());
        Some(Ok(pages.count_ones() as usize * page_size()))
    }

    /// Undoes [`close`](Self::close).
    pub(crate) fn reopen(&mut self, slab: usize) -> Option<()> {
        let ((start, len), entry) = (self.bounds(slab), self.slabs.get_mut(slab)?);
        // SAFETY: `close` closed this range with this fence.
        unsafe { guard::open(start, len, entry.fence?) }.then(|| entry.fence = None)
    }

    /// Faults in the open slabs, for a process that has locked its memory.
    pub(crate) fn prefault(&self) {
        let open = (0..self.slabs.len()).filter(|&slab| self.slabs[slab].fence.is_none());
        open.map(|slab| self.bounds(slab)).for_each(|(start, len)| memory::populate(start, len));
        let opened = self.slabs.len() * self.geometry.stride;
        memory::populate(self.region.start() + opened, self.mapped - opened);
    }

    /// Unmaps the region, with the blocks of a heap that is `abandoned`. If any other slot is out of
    /// the bitmaps, it stays mapped for ever.
    pub(crate) fn unmap(self, abandoned: Option<&Abandoned>) {
        let is_abandoned = abandoned.is_some_and(|heap| heap.0 == self.region.owner().heap);
        let end_block = |place: &Place| {
            let found = place.cell.load();
            let retired = record::next(record::state(found), Step::Claim)
                .and_then(|claimed| record::next(claimed, Step::Retire));
            record::state(found) == record::RETIRED
                || retired.is_some_and(|state| {
                    place.cell.replace(found, record::with_state(found, state))
                })
        };
        let is_vacated = |(index, slab): (usize, &Slab)| {
            let ended = || self.places(index, 0..usize::MAX).filter(end_block).count();
            slab.is_empty() || is_abandoned && ended() == (slab.usable - slab.free) as usize
        };
        if self.slabs.iter().enumerate().all(is_vacated) {
            self.slabs
                .iter()
                .flat_map(|slab| slab.fence.into_iter().chain([slab.guard]))
                .for_each(Fence::forget);
            let used = self.slabs.len() * self.geometry.slots_per_slab;
            // SAFETY: each slot is in a bitmap or retired, so no value of ours refers to one.
            unsafe { placement::destroy(self.region, self.mapped, used, is_abandoned) };
        }
    }
}
