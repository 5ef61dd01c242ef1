//! A heap's bins, by arena and class. Each is made when it is first needed.
//!
//! Each bin has a pool, which costs memory. So all threads share a class's bin in the first arena, until
//! they get in each other's way there.

#[cfg(any(test, fuzzing))]
mod audit;

use super::bin::Bin;
use crate::logic::class::{CLASSES, NARROW_CLASSES};
use crate::sync::{AtomicBool, AtomicU8, Relaxed};
use crate::sys::{AnyLock, Link, Lock, LockGuard, store};

pub(super) const MAX_ARENAS: usize = 64;
/// After this many waits in a second, each thread uses its own arena for a class. Threads that share
/// narrow slots also share the cache lines of their records, and a pool of those costs little.
const NARROW_WAITS: u8 = 4;
const WIDE_WAITS: u8 = 128;
const CONTENDED: u8 = u8::MAX;

/// A bin with its lock. The bin is `None` before its first use, and after its heap was reset.
pub(super) type BinCell = Lock<Option<Bin>>;

pub(super) struct Arenas {
    arenas: [Link<[Link<BinCell>; CLASSES]>; MAX_ARENAS],
    /// For each class, how often a thread has had to wait for it in this second, or [`CONTENDED`].
    waits: [AtomicU8; CLASSES],
    /// For each class, whether it has a bin beyond the first arena. A thread can come by a slot of such
    /// a bin only after the store that says so.
    spread: [AtomicBool; CLASSES],
    /// Held to add an arena or a bin.
    growth: Lock<()>,
}

impl Arenas {
    pub(super) const fn new() -> Self {
        let arenas = [const { Link::new() }; MAX_ARENAS];
        let waits = [const { AtomicU8::new(0) }; CLASSES];
        let spread = [const { AtomicBool::new(false) }; CLASSES];
        Self { arenas, waits, spread, growth: Lock::new(()) }
    }

    /// The arena that a thread draws a class's slots from, given its own.
    pub(super) fn choose(&self, own: usize, class: usize) -> usize {
        if self.waits.get(class).is_some_and(|waits| waits.load(Relaxed) == CONTENDED) {
            own
        } else {
            0
        }
    }

    /// Whether the slots of a class may belong to different arenas.
    pub(super) fn is_spread(&self, class: usize) -> bool {
        self.spread.get(class).is_some_and(|spread| spread.load(Relaxed))
    }

    /// Starts counting waits afresh, once a second. A class that is contended stays so.
    pub(super) fn forget_waits(&self) {
        let forget = |waits| (1..CONTENDED).contains(&waits).then_some(0);
        self.waits.iter().for_each(|waits| _ = waits.fetch_update(Relaxed, Relaxed, forget));
    }

    /// Locks a bin. `None` means that there is no memory for its lock, or that a signal interrupted this
    /// thread while it held that lock.
    pub(super) fn lock(
        &self,
        arena: usize,
        class: usize,
    ) -> Option<LockGuard<'static, Option<Bin>>> {
        let cell = self.cell(arena, class)?;
        cell.try_lock().or_else(|| self.wait_for(cell, class))
    }

    #[cold]
    fn wait_for(
        &self,
        cell: &'static BinCell,
        class: usize,
    ) -> Option<LockGuard<'static, Option<Bin>>> {
        let enough = if class < NARROW_CLASSES { NARROW_WAITS } else { WIDE_WAITS };
        let count = |waits| match waits {
            CONTENDED => None,
            _ => Some(if waits + 1 < enough { waits + 1 } else { CONTENDED }),
        };
        let _ = self.waits.get(class)?.fetch_update(Relaxed, Relaxed, count);
        cell.lock_unless_held()
    }

    /// The bins of one class in every arena, or with `None`, those of all classes.
    pub(super) fn cells(&self, class: Option<usize>) -> impl Iterator<Item = &'static BinCell> {
        let classes = class.map_or(0..CLASSES, |class| class..class + 1);
        let arenas = self.arenas.iter().filter_map(Link::get);
        arenas.filter_map(move |cells| cells.get(classes.clone())).flatten().filter_map(Link::get)
    }

    pub(super) fn for_each_lock(&self, visit: &mut dyn FnMut(&dyn AnyLock)) {
        visit(&self.growth);
        self.cells(None).for_each(|cell| visit(cell));
    }

    fn cell(&self, arena: usize, class: usize) -> Option<&'static BinCell> {
        let existing = self.arenas.get(arena)?.get().and_then(|bins| bins.get(class)?.get());
        existing.or_else(|| self.add_cell(arena, class))
    }

    #[cold]
    fn add_cell(&self, arena: usize, class: usize) -> Option<&'static BinCell> {
        let growth = self.growth.lock_unless_held()?;
        let link = store::get_or_zeroed(self.arenas.get(arena)?)?.get(class)?;
        self.spread.get(class)?.fetch_or(arena != 0, Relaxed);
        if link.get().is_none() {
            let cell = store::keep(|| Lock::new(None))?;
            growth.extend_fork_to(cell);
            link.set(Some(cell));
        }
        link.get()
    }
}

#[cfg(test)]
mod tests;
