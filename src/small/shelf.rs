//! A shelf: the regions and slabs of one bin, and the free slots that are in no pool or cache.

use super::bin::Terms;
use super::pool::Slot;
use super::slab::{Queue, Slabs};
use crate::class::{Class, Entropy, Kind};
use crate::random::Random;
use crate::record::{Record, State};
use crate::region::geometry::{FIRST_SLOT, Geometry, MAX_REGION};
use crate::region::{Owner, Place, Region, page_map, placement};
use crate::sync::Relaxed;
use crate::sys::guard::{self, Fence};
use crate::sys::{self, memory};

/// The options that are fixed when a heap is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) entropy: Entropy,
    pub(crate) guard_interval: usize,
    pub(crate) overprovision: usize,
}

const FIRST_REGION: usize = 256 << 10;
/// The surplus is reported when it has moved this far, to keep threads off the shared count.
const REPORTING_STEP: usize = 8 << 10;

pub(crate) struct Shelf {
    pub(crate) class: Class,
    owner: Owner,
    shape: Shape,
    pub(crate) geometry: Geometry,
    pub(crate) slabs: Slabs,
    /// The slab that slots are taken from, and the word of its bitmap to go on from.
    pub(super) current: Option<(usize, usize)>,
    /// The last region, while it has slabs that were never opened.
    pub(super) growing: Option<&'static Region>,
    /// Bytes of all regions.
    pub(crate) mapped: usize,
    /// Slots that are not in a bitmap, spacers aside.
    pub(crate) taken: usize,
    /// This shelf's part of the ledger's surplus, and how much of it the ledger knows.
    pub(super) surplus: usize,
    pub(crate) reported: usize,
    /// Slots to go before the next spacer, and how many of its group come after it.
    spacing: (usize, usize),
}

impl Shelf {
    pub(super) fn new(class: Class, owner: Owner, shape: Shape) -> Self {
        let geometry = Geometry::new(class.slot_size(), sys::page_size(), shape.guard_interval);
        Self {
            class,
            owner,
            shape,
            geometry,
            slabs: Slabs::new(geometry.slots_per_slab),
            current: None,
            growing: None,
            mapped: 0,
            taken: 0,
            surplus: 0,
            reported: 0,
            spacing: (0, 0),
        }
    }

    /// The position of a slab in its region.
    fn rank(&self, slab: usize) -> usize {
        slab - self.slabs[slab].region.first_slab.load(Relaxed) as usize
    }

    /// The start and length of a slab, without the page that follows it.
    pub(crate) fn bounds(&self, slab: usize) -> (usize, usize) {
        let stride = self.geometry.stride;
        (self.slabs[slab].region.start() + self.rank(slab) * stride, stride - sys::page_size())
    }

    /// A bit for each page of a slab.
    pub(super) fn all_pages(&self) -> u64 {
        (1 << (self.geometry.stride / sys::page_size() - 1)) - 1
    }

    pub(crate) fn place(&self, slab: usize, slot: usize) -> Option<Place> {
        let start = self.bounds(slab).0 + FIRST_SLOT + slot * self.geometry.slot_size;
        self.slabs[slab].region.place(start)
    }

    /// Fills `out` with free slots, and returns how many there was memory for.
    pub(super) fn take(&mut self, out: &mut [Slot], terms: Terms, random: &mut Random) -> usize {
        let Geometry { slot_size, slots_per_slab, .. } = self.geometry;
        let mut count = 0;
        while count < out.len() {
            let (slab, mut word) = match self.current {
                Some((slab, word)) if self.slabs[slab].free > 0 => (slab, word),
                _ => match self.next_slab(terms, random) {
                    Some(slab) => (slab, 0),
                    None => break,
                },
            };
            let first_base = self.bounds(slab).0 + FIRST_SLOT + 1;
            let (records, width) = self.slabs[slab].region.records();
            let first_record = records + self.rank(slab) * slots_per_slab * width;
            count += self.slabs.take(slab, &mut word, &mut out[count..], |slot| Slot {
                base: first_base + slot * slot_size,
                record: first_record + slot * width,
            });
            self.current = Some((slab, word));
        }
        self.taken += count;
        self.set_surplus(self.surplus.saturating_sub(count * slot_size), terms);
        count
    }

    /// Returns slots of this shelf to their bitmaps.
    pub(crate) fn put(&mut self, slots: &[Slot], terms: Terms) {
        let geometry = self.geometry;
        let mut positions = slots.iter().filter_map(|slot| {
            let base = slot.split().0.base;
            let region = page_map::lookup(base)?;
            let at = geometry.locate(base - region.start() - FIRST_SLOT)?;
            Some((region.first_slab.load(Relaxed) as usize + at.slab, at.slot))
        });
        // The search for free slots in the current slab starts over.
        let current = self.current.map(|(slab, _)| slab);
        self.current = current.map(|slab| (slab, 0));
        while let Some(slab) = self.slabs.put(&mut positions, current) {
            if self.slabs[slab].is_empty() {
                self.shelve_empty(slab, terms);
            } else {
                self.slabs.enqueue(slab, Some(Queue::Touched));
            }
        }
        self.taken -= slots.len();
        self.set_surplus(self.surplus + slots.len() * geometry.slot_size, terms);
    }

    #[inline]
    pub(super) fn set_surplus(&mut self, surplus: usize, terms: Terms) {
        self.surplus = surplus;
        if surplus.abs_diff(self.reported) >= REPORTING_STEP || surplus == 0 && self.reported != 0 {
            terms.ledger.change_surplus(self.reported, surplus);
            self.reported = surplus;
        }
    }

    /// Chooses the slab to take slots from next, and makes it usable.
    fn next_slab(&mut self, terms: Terms, random: &mut Random) -> Option<usize> {
        use Queue::{Released, Settled, Spare, Thinned, Touched};
        self.current = None;
        let waiting = [Settled, Touched].into_iter().find_map(|queue| self.slabs.oldest(queue));
        let reused = waiting
            .or_else(|| [Spare, Thinned, Released].into_iter().find_map(|q| self.slabs.newest(q)))
            .or_else(|| self.leave_quarantine(terms));
        let slab = match reused {
            Some(slab) => slab,
            // A slab that has only spacers is never touched, so it must not be counted.
            None => loop {
                let slab = self.open_slab(random)?;
                if self.slabs[slab].free > 0 {
                    break slab;
                }
            },
        };
        self.slabs.enqueue(slab, None);
        let released = core::mem::take(&mut self.slabs[slab].released);
        if released != 0 && self.class != Class::ZERO {
            let bytes = released.count_ones() as usize * sys::page_size();
            terms.ledger.commit(bytes);
            if reused.is_some() {
                terms.ledger.regret(bytes);
            }
            if self.will_be_touched() {
                let (start, len) = self.bounds(slab);
                memory::populate(start, len);
            }
        }
        Some(slab)
    }

    /// Whether canaries are about to touch most pages of a new slab anyway.
    fn will_be_touched(&self) -> bool {
        let two_pools = 2 << self.shape.entropy.pool_bits(self.class);
        let is_busy = self.taken >= self.geometry.slots_per_slab.max(two_pools);
        is_busy && self.class.kind() == Kind::Tight && self.geometry.slot_size <= 3 * 4096
    }

    /// Starts on a slab that was never used.
    #[cold]
    fn open_slab(&mut self, random: &mut Random) -> Option<usize> {
        let region = match self.growing {
            Some(region) => region,
            None => self.add_region(random)?,
        };
        let slab = self.slabs.add(region, self.geometry.slots_per_slab, self.all_pages())?;
        if (self.rank(slab) + 1) * self.geometry.stride == region.len() {
            self.growing = None;
        }
        if self.class != Class::ZERO {
            self.slabs[slab].guard = self.add_guard(slab, random);
            self.add_spacers(slab, random);
        }
        Some(slab)
    }

    /// Regions grow with the bin, so that few are needed and little of them is idle.
    fn add_region(&mut self, random: &mut Random) -> Option<&'static Region> {
        let bytes = (self.mapped / 2).clamp(FIRST_REGION, MAX_REGION);
        let mut slabs = (bytes / self.geometry.stride).max(1);
        let region = loop {
            match placement::create(self.class, self.geometry, slabs, self.owner, random) {
                Some(region) => break region,
                None if slabs == 1 => return None,
                None => slabs = slabs.div_ceil(4),
            }
        };
        region.first_slab.store(self.slabs.len() as u32, Relaxed);
        self.mapped += region.len();
        self.growing = Some(region);
        Some(region)
    }

    fn add_guard(&self, slab: usize, random: &mut Random) -> Fence {
        let ((start, len), page) = (self.bounds(slab), sys::page_size());
        let interval = self.shape.guard_interval;
        // Where slabs can't be as long as the interval, a share of them gets a guard.
        let is_long = interval > Geometry::LONGEST_AIM;
        if interval == 0 || is_long && random.below(interval) >= len / page {
            return Fence::Open;
        }
        // SAFETY: no slot touches the page after a slab.
        unsafe { guard::close(start + len, page) }
    }

    /// Leaves one slot, chosen at random, unused in each group of `overprovision`.
    fn add_spacers(&mut self, slab: usize, random: &mut Random) {
        if self.shape.overprovision == 0 {
            return;
        }
        let group = self.shape.overprovision.max(2);
        let mut next_gap = |after_last: usize| {
            let position = random.below(group);
            (after_last + position, group - 1 - position)
        };
        let (mut slot, mut after) = if slab == 0 { next_gap(0) } else { self.spacing };
        while slot < self.geometry.slots_per_slab {
            self.slabs.make_spacer(slab, slot);
            if let Some(place) = self.place(slab, slot) {
                place.record.store(Record::bare(State::Spacer));
            }
            (slot, after) = next_gap(slot + 1 + after);
        }
        self.spacing = (slot - self.geometry.slots_per_slab, after);
    }
}
