//! A heap's arenas and bins, and the policies that span them.

use super::{HeapState, Route, thread};
use crate::class::{CLASSES, Class, Kind};
use crate::large;
use crate::region::{Owner, page_map};
use crate::small::bin::{Bin, Draw, Terms};
use crate::small::pool::Slot;
use crate::sync::{AtomicUsize, Relaxed};
use crate::sys::{Link, Lock, store};

pub(super) const MAX_ARENAS: usize = 64;

pub(super) type Arena = [Link<BinCell>; CLASSES];

pub(super) struct BinCell {
    pub(super) bin: Lock<Option<Bin>>,
    /// The bin's reported surplus, for a sweep to read without the lock.
    surplus: AtomicUsize,
}

impl HeapState {
    pub(super) fn terms(&self) -> Terms<'_> {
        Terms { ledger: &self.ledger, quarantine: self.quarantine.load(Relaxed) }
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &'static BinCell> {
        self.arenas.iter().filter_map(Link::get).flatten().filter_map(Link::get)
    }

    /// Visits each bin in turn, under its lock.
    pub(crate) fn for_each_bin(&self, mut visit: impl FnMut(&mut Bin)) {
        self.cells().for_each(|cell| cell.visit(&mut visit));
    }

    /// Visits the bin of `class` in each arena, under its lock.
    pub(crate) fn for_each_bin_of(&self, class: Class, mut visit: impl FnMut(&mut Bin)) {
        let arenas = self.arenas.iter().filter_map(Link::get);
        arenas.filter_map(|bins| bins[class.index()].get()).for_each(|cell| cell.visit(&mut visit));
    }

    /// Runs `work` on a bin under its lock. `None` means that there is no memory to make the bin.
    #[inline]
    pub(super) fn with_bin<T>(
        &self,
        arena: usize,
        class: Class,
        work: impl FnOnce(&mut Bin, Terms) -> T,
    ) -> Option<T> {
        let existing = self.arenas.get(arena)?.get().and_then(|bins| bins[class.index()].get());
        let cell = existing.or_else(|| self.add_cell(arena, class))?;
        let mut guard = cell.bin.lock();
        let bin = match &mut *guard {
            Some(bin) => bin,
            absent => self.add_bin(absent, arena, class),
        };
        let result = work(bin, self.terms());
        cell.surplus.store(bin.shelf.reported, Relaxed);
        Some(result)
    }

    #[cold]
    fn add_cell(&self, arena: usize, class: Class) -> Option<&'static BinCell> {
        let _growth = self.growth.lock();
        let link = self.arenas.get(arena)?;
        if link.get().is_none() {
            link.set(store::keep_zeroed::<Arena>(1)?.first());
        }
        let link = &link.get()?[class.index()];
        if link.get().is_none() {
            let cell = store::keep(BinCell { bin: Lock::new(None), surplus: AtomicUsize::new(0) })?;
            cell.bin.join_fork();
            link.set(Some(cell));
        }
        link.get()
    }

    #[cold]
    fn add_bin<'a>(&self, place: &'a mut Option<Bin>, arena: usize, class: Class) -> &'a mut Bin {
        place.insert(Bin::new(class, Owner { heap: self.id, arena: arena as u32 }, self.shape()))
    }

    /// Returns free slots of one class to the arenas that they came from.
    pub(super) fn put_back(&self, class: Class, mut slots: &mut [Slot]) {
        while let Some(&first) = slots.first() {
            let arena = arena_of(first);
            let others = if thread::uses_one_arena() { 0 } else { sort_out(slots, arena) };
            let (rest, home) = slots.split_at_mut(others);
            self.with_bin(arena, class, |bin, terms| bin.shelf.put(home, terms));
            slots = rest;
        }
    }

    /// Moves a size to its tight class once that pays. A draw is put down to the size that caused
    /// it, which samples the sizes that share a stand-in.
    pub(super) fn note_draw(&self, route: Route, draw: Draw) {
        let is_stand_in = route.class != route.tight;
        let Some(demand) = self.demand.get(route.tight.index()).filter(|_| is_stand_in) else {
            return;
        };
        let entropy = self.mode().entropy();
        let more = if route.tight.is_narrow() { draw.count } else { draw.rise };
        let seen = (demand.load(Relaxed) as usize + more).min(1 << 30);
        demand.store(seen as u32, Relaxed);
        let pays = if route.tight.is_narrow() {
            // These pools are cheap and have the fast path, so frequent use is enough. By then the
            // stand-in's freed slots have been drawn and verified many times over.
            seen >= (2 << entropy.bits).max(512)
        } else {
            let (tight, roomy) = (route.tight.slot_size(), route.class.slot_size());
            let saving = seen * roomy.saturating_sub(tight);
            // Moving early strands less in the stand-in. Long slots waste only addresses there.
            let weight = if tight <= 8 << 10 { 8 } else { 1 };
            weight * saving >= (2 * tight) << entropy.pool_bits(route.tight)
        };
        if pays {
            self.set_route(route.tight, route.tight);
        }
    }

    /// Follows slots coming back to bitmaps.
    #[inline]
    pub(super) fn after_free(&self) {
        if self.mode().release()
            && let Some(aim) = self.ledger.aim_after_free()
        {
            self.sweep(aim);
        }
    }

    /// Follows memory being taken into use.
    #[inline]
    pub(super) fn after_growth(&self) {
        if let Some(most) = self.ledger.aim_after_growth()
            && self.mode().release()
        {
            large::shrink_stock(most);
            if self.ledger.has_aged(most) {
                self.rest_idle_bins(most);
            }
            if self.ledger.surplus() > most {
                self.sweep(most / 2);
            }
        }
    }

    /// Releases empty pages until the surplus is near `aim`. Each bin gives up the same share.
    #[cold]
    fn sweep(&self, aim: usize) {
        let total = self.ledger.surplus().max(1);
        let sixteenths = (16 * total.saturating_sub(aim)).div_ceil(total);
        for cell in self.cells().filter(|cell| cell.surplus.load(Relaxed) > 0) {
            cell.visit(|bin| {
                if bin.has_collapsed() {
                    self.wind_down(bin);
                } else {
                    bin.shelf.sweep(bin.shelf.reported * sixteenths / 16, self.terms());
                }
            });
        }
    }

    /// Winds down the bins that have gone out of use. `step` is a unit of the ledger's clock.
    #[cold]
    fn rest_idle_bins(&self, step: usize) {
        if let Some(thread) = thread::existing().filter(|_| self.id == 0) {
            thread.shed_cache();
        }
        self.for_each_bin(|bin| {
            if bin.has_turned_idle(step, self.terms()) || bin.has_collapsed() {
                self.wind_down(bin);
            }
        });
    }

    /// Releases all that a bin can, and has its sizes earn their own class again.
    fn wind_down(&self, bin: &mut Bin) {
        bin.dissolve_pool(self.terms());
        bin.shelf.sweep(usize::MAX, self.terms());
        let class = bin.shelf.class;
        if class.kind() == Kind::Tight && !class.is_narrow() && bin.out() < bin.pool.size() {
            self.first_route(class);
        }
    }

    /// Releases every empty page, and returns about how many bytes that was.
    pub(crate) fn trim(&self) -> usize {
        let before = self.ledger.committed() + large::LARGE.lock().stock.bytes();
        self.for_each_bin(|bin| self.wind_down(bin));
        large::shrink_stock(0);
        before.saturating_sub(self.ledger.committed())
    }

    /// Gives address space back, when a mapping has failed.
    pub(super) fn unmap_empty_regions(&self) {
        self.for_each_bin(|bin| {
            self.wind_down(bin);
            bin.shelf.unmap_empty_regions(self.terms());
        });
    }
}

impl BinCell {
    fn visit(&self, visit: impl FnOnce(&mut Bin)) {
        if let Some(bin) = self.bin.lock().as_mut() {
            visit(bin);
            self.surplus.store(bin.shelf.reported, Relaxed);
        }
    }
}

fn arena_of(slot: Slot) -> usize {
    page_map::lookup(slot.split().0.base).map_or(0, |region| region.owner().arena as usize)
}

/// Moves the slots that are not of `arena` to the front, and returns how many there are.
pub(super) fn sort_out(slots: &mut [Slot], arena: usize) -> usize {
    let mut others = 0;
    for position in 0..slots.len() {
        if arena_of(slots[position]) != arena {
            slots.swap(others, position);
            others += 1;
        }
    }
    others
}
