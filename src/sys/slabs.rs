//! The owner of a region: its slabs, and the slots that are in its bitmaps.
//!
//! A slot whose bit is set belongs to this value, and taking the bit is the only way to a free slot.
//! So a page may be discarded, closed or unmapped when all its slots have their bits. `release` has
//! the methods that do so.

#[cfg(any(test, fuzzing))]
mod audit;
mod release;

use core::ops::Range;

pub(crate) use self::release::Sweep;
use super::examine::{self, Damage};
use super::free_map::FreeMap;
use super::guard::{self, Guard};
use super::mapped_vec::PackedVec;
use super::process::page_size;
use super::region::{self, Owner, Place, Region};
use super::shape::Width;
use super::slot_list::{Entry, SlotList};
use super::{memory, placement};
use crate::logic::geometry::{Geometry, MAX_REGION};
use crate::logic::{bitmap, class};
use crate::mode::Mode;
use crate::sync::Relaxed;

#[derive(Clone, Copy)]
pub(crate) struct Slab {
    /// A bit for each page that was given back or never touched.
    pub(crate) released: u64,
    /// Slots that are not spacers.
    pub(crate) usable: u32,
    /// Whether any slot waits for the slab to be committed.
    has_parked: bool,
    /// Whether a slot was taken since a sweep last came by.
    was_drawn_on: bool,
    /// What guards the page after the slab.
    pub(crate) guard: Guard,
    /// What guards the slab itself, while it is in quarantine.
    pub(crate) quarantine_guard: Option<Guard>,
}

pub(crate) struct Slabs {
    region: &'static Region,
    geometry: Geometry,
    mapped: usize,
    /// The slabs that have been opened. It has room for the rest.
    slabs: PackedVec<Slab>,
    free: FreeMap,
    /// No open slab below this has a parked slot.
    parked_from: usize,
}

impl core::ops::Deref for Slabs {
    type Target = [Slab];
    fn deref(&self) -> &[Slab] {
        &self.slabs
    }
}

impl Slabs {
    /// Maps a region of about `bytes`, and of one slab at least. The other two numbers are the
    /// options `guard_interval` and `overprovision`.
    pub(crate) fn map(owner: Owner, interval: usize, one_in: usize, bytes: usize) -> Option<Self> {
        let geometry = Geometry::new(class::slot_size(owner.class), page_size(), interval);
        let capacity = (bytes.min(MAX_REGION) / geometry.stride).max(1);
        let free = FreeMap::new(capacity * geometry.slots_per_slab, one_in)?;
        let slabs = PackedVec::with_capacity(capacity)?;
        let (region, mapped) = placement::create(geometry, capacity, owner)?;
        Some(Self { region, geometry, mapped, slabs, free, parked_from: 0 })
    }

    pub(crate) fn region(&self) -> &'static Region {
        self.region
    }

    pub(crate) fn mapped(&self) -> usize {
        self.mapped
    }

    /// Whether every slab has been opened.
    pub(crate) fn is_full(&self) -> bool {
        (self.slabs.len() + 1) * self.geometry.stride > self.region.len()
    }

    /// The slots that can be taken without committing a slab.
    pub(crate) fn ready(&self) -> usize {
        self.free.ready_count
    }

    /// The start and length of a slab, without the page that follows it.
    pub(crate) fn bounds(&self, slab: usize) -> (usize, usize) {
        (self.region.start() + slab * self.geometry.stride, self.geometry.stride - page_size())
    }

    /// The numbers of a slab's slots, among the region's.
    fn slots_of(&self, slab: usize) -> Range<usize> {
        slab * self.geometry.slots_per_slab..(slab + 1) * self.geometry.slots_per_slab
    }

    /// The slab that has an address of the region.
    pub(crate) fn slab_at(&self, address: usize) -> usize {
        self.geometry.slab_at(address.wrapping_sub(self.region.first_slot().addr()))
    }

    /// Whether the region has opened this slab, and no slot of it is out of the bitmaps.
    pub(crate) fn is_slab_empty(&self, slab: usize) -> bool {
        slab < self.slabs.len() && self.free.has_all(self.slots_of(slab))
    }

    /// A bit for each page of a slab that can ever be resident.
    pub(crate) fn all_pages(&self) -> u64 {
        let is_accessible = self.region.shape.is_accessible();
        if is_accessible { (1 << self.geometry.pages(page_size())) - 1 } else { 0 }
    }

    /// The bytes of the pages that are not released.
    pub(crate) fn resident(&self) -> usize {
        let pages = |slab: &Slab| (self.all_pages() & !slab.released).count_ones() as usize;
        self.slabs.iter().map(pages).sum::<usize>() * page_size()
    }

    /// Starts on the next slab, which counts as released until it is committed.
    pub(crate) fn open(&mut self, is_guarded: bool) -> Option<usize> {
        let index = Some(self.slabs.len()).filter(|_| !self.is_full())?;
        let usable = self.free.add_slab(self.slots_of(index))? as u32;
        let (start, len) = self.bounds(index);
        let guard = match is_guarded && self.region.shape.is_accessible() {
            // SAFETY: no slot touches the page after a slab.
            true => unsafe { guard::close(start + len, page_size()) },
            false => Guard::Absent,
        };
        let released = self.all_pages();
        let (has_parked, was_drawn_on) = (false, false);
        self.slabs.push(Slab {
            released,
            usable,
            has_parked,
            was_drawn_on,
            guard,
            quarantine_guard: None,
        })?;
        Some(index)
    }

    /// The lowest open slab that has parked slots.
    pub(crate) fn first_parked(&mut self) -> Option<usize> {
        let later = self.slabs.iter().skip(self.parked_from);
        self.parked_from +=
            later.take_while(|s| !s.has_parked || s.quarantine_guard.is_some()).count();
        (self.parked_from < self.slabs.len()).then_some(self.parked_from)
    }

    /// Makes the parked slots of an open slab the next to be taken, and returns the bytes that were
    /// released. With `populates` they are faulted in with one call.
    pub(crate) fn commit(&mut self, slab: usize, populates: bool) -> usize {
        let Some(entry @ Slab { quarantine_guard: None, .. }) = self.slabs.get_mut(slab) else {
            return 0;
        };
        entry.has_parked = false;
        let released = core::mem::take(&mut entry.released);
        self.free.unpark(self.slots_of(slab));
        if released != 0 && populates {
            let (start, len) = self.bounds(slab);
            memory::populate(start, len);
        }
        released.count_ones() as usize * page_size()
    }

    /// Has the next search for ready slots begin with the region's first.
    pub(crate) fn rewind(&mut self) {
        self.free.cursor = 0;
    }

    /// Moves ready slots to `out` in order of address, from where the last search ended, until that
    /// has `len` or the region ends.
    pub(crate) fn take(&mut self, out: &mut SlotList, len: usize) {
        let Geometry { slot_size, slots_per_slab, gap, .. } = self.geometry;
        let (records, width) = (self.region.records, self.region.shape.width() as usize);
        let len = if out.shape() == self.region.shape { len.min(out.capacity()) } else { 0 };
        while out.len() < len
            && self.free.ready_count > 0
            && let Some(index) = self.free.next_word()
        {
            let (mut word, before) = ([self.free.ready[index]], out.len());
            let first_slab = (64 * index + word[0].trailing_zeros() as usize) / slots_per_slab;
            let (mut slab, mut slab_end) = (first_slab, (first_slab + 1) * slots_per_slab);
            // Where the base of slot 0 would be, if there were no gap between it and this slab.
            let mut origin = self.region.first_slot().wrapping_add(1 + slab * gap);
            out.entries.fill_to(len, || {
                let slot = 64 * index + bitmap::take_first(&mut word, 0)?;
                while slot >= slab_end {
                    (slab, slab_end) = (slab + 1, slab_end + slots_per_slab);
                    origin = origin.wrapping_add(gap);
                }
                // SAFETY: only slots that the region has records for get a bit.
                let record = unsafe { records.add(slot * width) };
                Some(Entry { base: origin.wrapping_add(slot * slot_size), record })
            });
            self.free.finish_word(word[0], out.len() - before);
            let drawn_on = self.slabs.get_mut(first_slab..slab + 1).unwrap_or_default();
            drawn_on.iter_mut().for_each(|slab| slab.was_drawn_on = true);
        }
    }

    /// Puts the slots of a list, from `from` on, back into their bitmaps. `all` has a bin's regions by rank,
    /// and a slot of any other region stops the work. With `rewinds`, each region's next search starts at its
    /// lowest ready slot. The result is the lowest rank that gained a slot.
    pub(crate) fn put(all: &mut [Self], slots: &mut SlotList, from: usize, rewinds: bool) -> usize {
        let (shape, mut lowest) = (slots.shape(), usize::MAX);
        while let Some(given @ [.., last]) = slots.entries.get(from..)
            && let Some(rank) = region::near(last.base.addr()).map(|its| its.rank.load(Relaxed))
            && let Some(slabs) = all.get_mut(rank).filter(|slabs| slabs.region.shape == shape)
        {
            // Of the slots of its shape, only the region's own have their records in its range.
            let first = slabs.region.records.addr().get();
            let offsets =
                given.iter().rev().map(|slot| slot.record.addr().get().wrapping_sub(first));
            let count = match shape.width() {
                Width::Narrow => slabs.free.put(offsets, rewinds),
                Width::Wide => slabs.free.put(offsets.map(|at| at / Width::Wide as usize), rewinds),
            };
            if count == 0 {
                break;
            }
            slots.entries.truncate(slots.len() - count);
            lowest = lowest.min(rank);
        }
        lowest
    }

    /// The slots of a slab, whatever their states.
    pub(crate) fn places(&self, slab: usize) -> impl Iterator<Item = Place> {
        let first = self.region.first_slot().addr();
        let place =
            move |slot| self.region.lookup().place(first + self.geometry.offset_of(slab, slot));
        (0..self.geometry.slots_per_slab).filter_map(place)
    }

    /// Checks the canaries of the live blocks, and the wiped slots. Each piece of damage is found once.
    pub(crate) fn check(&self, mode: Mode) -> impl Iterator<Item = Damage> {
        let places = self.open_slabs().flat_map(|slab| self.places(slab));
        // SAFETY: the slab is open, and stays so while this is borrowed.
        places.filter_map(move |place| unsafe { examine::check(&place, true, mode) })
    }

    fn open_slabs(&self) -> impl Iterator<Item = usize> {
        (0..self.slabs.len()).filter(|&slab| self.slabs[slab].quarantine_guard.is_none())
    }

    /// Faults in the open slabs, for a process that has locked its memory.
    pub(crate) fn prefault(&self) {
        let open = self.open_slabs().map(|slab| self.bounds(slab));
        open.for_each(|(start, len)| memory::populate(start, len));
        let opened = self.slabs.len() * self.geometry.stride;
        memory::populate(self.region.start() + opened, self.mapped - opened);
    }
}
