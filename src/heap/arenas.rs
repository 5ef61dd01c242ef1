//! A heap's bins, by arena and class. Each is made when it is first needed.

use super::bin::Bin;
use crate::logic::class::CLASSES;
use crate::sync::{AtomicU64, AtomicUsize, Relaxed};
use crate::sys::{AnyLock, Link, Lock, store};

pub(super) const MAX_ARENAS: usize = 64;

/// A bin, or the place of one whose heap was reset.
pub(super) struct BinCell {
    pub(super) bin: Lock<Option<Bin>>,
    /// The bin's reported surplus, for a sweep to read without the lock.
    pub(super) surplus: AtomicUsize,
}

impl BinCell {
    /// Does nothing if a signal interrupted this thread inside the bin.
    pub(super) fn visit<T>(&self, work: impl FnOnce(&mut Bin) -> T) -> Option<T> {
        self.visit_or_make(|_| (), work)
    }

    /// The same, but `make` is first shown the place if it has no bin.
    #[inline(always)]
    pub(super) fn visit_or_make<T>(
        &self,
        make: impl FnOnce(&mut Option<Bin>),
        work: impl FnOnce(&mut Bin) -> T,
    ) -> Option<T> {
        let mut place = self.bin.lock_unless_held()?;
        if place.is_none() {
            make(&mut place);
        }
        let bin = place.as_mut()?;
        let result = work(bin);
        self.surplus.store(bin.shelf.reported, Relaxed);
        Some(result)
    }
}

pub(super) struct Arenas {
    arenas: [Link<[Link<BinCell>; CLASSES]>; MAX_ARENAS],
    /// A bit for each arena that has a bin. A thread can come by a slot of an arena only after the
    /// store that sets its bit.
    used: AtomicU64,
    /// Held to add an arena or a bin.
    growth: Lock<()>,
}

impl Arenas {
    pub(super) const fn new() -> Self {
        Self {
            arenas: [const { Link::new() }; MAX_ARENAS],
            used: AtomicU64::new(0),
            growth: Lock::new(()),
        }
    }

    /// Whether any slot may belong to another arena than this.
    pub(super) fn has_others_than(&self, arena: usize) -> bool {
        self.used.load(Relaxed) & !(1 << arena) != 0
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &'static BinCell> {
        self.arenas.iter().filter_map(Link::get).flatten().filter_map(Link::get)
    }

    pub(super) fn cells_of(&self, class: usize) -> impl Iterator<Item = &'static BinCell> {
        self.arenas.iter().filter_map(move |arena| arena.get()?.get(class)?.get())
    }

    pub(super) fn for_each_lock(&self, visit: &mut dyn FnMut(&dyn AnyLock)) {
        visit(&self.growth);
        self.cells().for_each(|cell| visit(&cell.bin));
    }

    /// `None` means that there is no memory for it.
    pub(super) fn cell(&self, arena: usize, class: usize) -> Option<&'static BinCell> {
        let existing = self.arenas.get(arena)?.get().and_then(|bins| bins.get(class)?.get());
        existing.or_else(|| self.add_cell(arena, class))
    }

    #[cold]
    fn add_cell(&self, arena: usize, class: usize) -> Option<&'static BinCell> {
        let growth = self.growth.lock_unless_held()?;
        let link = store::get_or_zeroed(self.arenas.get(arena)?)?.get(class)?;
        self.used.fetch_or(1 << arena, Relaxed);
        if link.get().is_none() {
            let cell =
                store::keep(|| BinCell { bin: Lock::new(None), surplus: AtomicUsize::new(0) })?;
            growth.extend_fork_to(&cell.bin);
            link.set(Some(cell));
        }
        link.get()
    }
}
