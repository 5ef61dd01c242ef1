//! A heap's bins, by arena and class. Each is made when it is first needed.

use super::bin::Bin;
use crate::logic::class::CLASSES;
use crate::sync::{AtomicU64, Relaxed};
use crate::sys::{AnyLock, Link, Lock, store};

pub(super) const MAX_ARENAS: usize = 64;

/// A bin, or the place of one whose heap was reset.
pub(super) type BinCell = Lock<Option<Bin>>;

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
        let arenas = [const { Link::new() }; MAX_ARENAS];
        Self { arenas, used: AtomicU64::new(0), growth: Lock::new(()) }
    }

    /// Whether any slot may belong to another arena than this.
    pub(super) fn has_others_than(&self, arena: usize) -> bool {
        self.used.load(Relaxed) & !(1 << arena) != 0
    }

    /// Those of a class, or of all.
    pub(super) fn cells(&self, class: Option<usize>) -> impl Iterator<Item = &'static BinCell> {
        let classes = class.map_or(0..CLASSES, |class| class..class + 1);
        let arenas = self.arenas.iter().filter_map(Link::get);
        arenas.filter_map(move |cells| cells.get(classes.clone())).flatten().filter_map(Link::get)
    }

    pub(super) fn for_each_lock(&self, visit: &mut dyn FnMut(&dyn AnyLock)) {
        visit(&self.growth);
        self.cells(None).for_each(|cell| visit(cell));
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
            let cell = store::keep(|| Lock::new(None))?;
            growth.extend_fork_to(cell);
            link.set(Some(cell));
        }
        link.get()
    }
}
