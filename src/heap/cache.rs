//! A thread's cache of the default heap: for each class, slots already drawn and slots freed.
//!
//! Drawing in batches keeps the lock and the generator off the cached path. Batches grow with use,
//! within a budget that all threads share, so that idle threads hold little.

use core::ops::Range;

use super::routes::Route;
use super::state::HeapState;
use crate::logic::class::{self, FIRST_CLASS, NARROW_CLASSES};
use crate::logic::pool;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::region::Known;
use crate::sys::{Free, Lists, NarrowLists, PackedVec, Random, Shape, SlotList, Vacancy, Width};

/// The bytes that the caches of all threads may have, and that one may.
const BUDGET: usize = 16 << 20;
const LONGEST_SHARE: usize = 4 << 20;
/// A batch grows beyond this many bytes at one refill in 16, so that only lasting use pays for it.
const BRIEF_USE: usize = 8 << 10;
/// A cache that keeps wanting more than its share starts over, so that the classes in use get it.
const WANTS_BEFORE_RESTART: usize = 1024;

/// Set in a program whose `malloc` is another allocator's, before its first call.
pub(crate) static CACHES_ARE_FORGONE: AtomicBool = AtomicBool::new(false);

/// What a cache needs for a slow path.
pub(super) struct Surroundings<'a> {
    pub(super) heap: &'a HeapState,
    pub(super) arena: usize,
    /// The threads that have a cache.
    pub(super) threads: usize,
    pub(super) random: &'a mut Random,
}

#[repr(C)]
pub(super) struct Cache {
    pub(super) narrow: NarrowLists,
    /// By class, as far as the highest that was used.
    wide: PackedVec<Lists>,
    /// The most that the lists can hold.
    bytes: usize,
    wants: usize,
}

impl Cache {
    pub(super) const fn new() -> Self {
        Self { narrow: NarrowLists::new(), wide: PackedVec::new(), bytes: 0, wants: 0 }
    }

    /// Longer slots go to and from their bin one by one, which costs little beside their wipe.
    #[inline]
    pub(super) fn serves(class: usize) -> bool {
        class::slot_size(class) <= pool::LONGEST_CACHED
    }

    #[inline(always)]
    pub(super) fn wide_lists(&mut self, class: usize) -> Option<&mut Lists> {
        self.wide.get_mut(class.wrapping_sub(NARROW_CLASSES))
    }

    #[inline(always)]
    pub(super) fn vacancy_for(&mut self, region: Known) -> Option<Vacancy<'_>> {
        match region.shape().width() {
            Width::Narrow => self.narrow.vacancy(region.shape()),
            Width::Wide => self.wide_lists(region.class())?.freed.vacancy(region.shape()),
        }
    }

    /// `None` means that the class never had lists.
    #[inline(always)]
    pub(super) fn with_lists<T>(
        &mut self,
        class: usize,
        work: impl FnOnce(&mut Lists) -> T,
    ) -> Option<T> {
        match class {
            ..NARROW_CLASSES => self.narrow.with(Shape::of(class), work),
            _ => self.wide_lists(class).map(work),
        }
    }

    fn classes(&self) -> Range<usize> {
        FIRST_CLASS..NARROW_CLASSES + self.wide.len()
    }

    /// Visits each class that has lists.
    pub(super) fn for_each(&mut self, mut visit: impl FnMut(usize, &mut Lists)) {
        for class in self.classes() {
            self.with_lists(class, |lists| {
                (lists.drawn.capacity() > 0).then(|| visit(class, lists))
            });
        }
    }

    /// Draws a batch in exchange for freed slots, unless some of the last are left. `None` means
    /// that the class has no cache now, or that there is no memory.
    #[inline(always)]
    pub(super) fn refill(
        &mut self,
        route: Route,
        avoid: Option<usize>,
        around: &mut Surroundings,
    ) -> Option<()> {
        let lens =
            self.with_lists(route.class, |lists| (lists.drawn.len(), lists.drawn.capacity()));
        let (0, batch) = lens.unwrap_or((0, 0)) else { return Some(()) };
        self.adjust(route.class, batch, around);
        self.with_lists(route.class, |lists| draw(lists, route, avoid, around))?
    }

    /// Takes a slot for a list that is full, unless the class has no cache now. The others go back
    /// first, so that the newest can't be drawn next.
    pub(super) fn overflow(
        &mut self,
        slot: &mut Option<Free>,
        class: usize,
        around: &mut Surroundings,
    ) {
        let batch = self.with_lists(class, |Lists { drawn, freed }| {
            around.heap.put_back(class, freed, None, around.random);
            drawn.capacity()
        });
        self.adjust(class, batch.unwrap_or(0), around);
        self.keep(slot, class);
    }

    /// Takes a freed slot, if there is room for it.
    #[inline(always)]
    pub(super) fn keep(&mut self, slot: &mut Option<Free>, class: usize) {
        self.with_lists(class, |lists| {
            *slot = slot.take().and_then(|slot| lists.freed.push(slot).err())
        });
    }

    /// Sets the length of a class's next batch, which may be zero, after one of `batch` slots.
    #[inline(always)]
    fn adjust(&mut self, class: usize, batch: usize, around: &mut Surroundings) {
        let (size, threads) = (class::slot_size(class), around.threads);
        let share =
            if threads <= BUDGET / LONGEST_SHARE { LONGEST_SHARE } else { BUDGET / threads };
        if self.bytes > share || !pool::is_longest(batch, size) {
            match pool::next_batch(batch, size, self.bytes, share) {
                next if next == batch => self.note_want(class, around),
                next if next > batch && next * size > BRIEF_USE && around.random.below(16) != 0 => {
                }
                next => self.set_batch(class, next, around),
            }
        }
    }

    /// Counts a batch that would have grown, but for the budget.
    #[cold]
    fn note_want(&mut self, class: usize, around: &mut Surroundings) {
        self.wants += 1;
        if self.wants >= WANTS_BEFORE_RESTART {
            self.wants = 0;
            self.classes()
                .filter(|&other| other != class)
                .for_each(|other| self.set_batch(other, 0, around));
        }
    }

    /// Does nothing if there is no memory for that. Slots that don't fit go back.
    #[cold]
    fn set_batch(&mut self, class: usize, batch: usize, around: &mut Surroundings) {
        if CACHES_ARE_FORGONE.load(Relaxed) {
            return;
        }
        while self.classes().end <= class && self.wide.push(Lists::NONE).is_some() {}
        let list = |capacity| SlotList::with_capacity(Shape::of(class), capacity);
        let (Some(drawn), Some(freed)) = (list(batch), list(2 * batch)) else { return };
        let replace = |lists: &mut Lists| {
            let mut old = core::mem::replace(lists, Lists { drawn, freed });
            lists.drawn.take_from(&mut old.drawn, usize::MAX);
            lists.freed.take_from(&mut old.freed, usize::MAX);
            old
        };
        let Some(mut old) = self.with_lists(class, replace) else { return };
        let bytes = |batch| pool::cache_bytes(batch, class::slot_size(class));
        self.bytes = self.bytes + bytes(batch) - bytes(old.drawn.capacity());
        around.heap.put_back(class, &mut old.drawn, None, around.random);
        // The bin keeps the newest from being drawn next.
        let newest = old.freed.last_region().zip(old.freed.pop());
        around.heap.put_back(class, &mut old.freed, None, around.random);
        if let Some((region, slot)) = newest {
            around.heap.put_one(slot, region.owner(), around.random);
        }
    }

    /// Returns the slots that were drawn, and with `freed_too`, all that were freed but the newest
    /// of each class, which must not be drawn next.
    pub(super) fn shed(&mut self, freed_too: bool, around: &mut Surroundings) {
        self.for_each(|class, Lists { drawn, freed }| {
            around.heap.put_back(class, drawn, None, around.random);
            if freed_too && let Some(newest) = freed.pop() {
                around.heap.put_back(class, freed, None, around.random);
                let _ = freed.push(newest);
            }
        });
    }

    /// Returns every slot, and the lists' storage.
    pub(super) fn empty(&mut self, around: &mut Surroundings) {
        self.for_each(|class, lists| {
            around.heap.put_back(class, &mut lists.drawn, None, around.random);
            around.heap.put_back(class, &mut lists.freed, None, around.random);
            *lists = Lists::NONE;
        });
        self.bytes = 0;
    }
}

fn draw(
    Lists { drawn, freed }: &mut Lists,
    route: Route,
    avoid: Option<usize>,
    Surroundings { heap, arena, random, .. }: &mut Surroundings,
) -> Option<()> {
    (drawn.capacity() > 0).then_some(())?;
    let avoid = freed.last_base().or(avoid);
    // Two threads that share an arena's slots would write to the same cache lines.
    heap.put_back(route.class, freed, Some(*arena), random);
    let draw = heap.with_bin(*arena, route.class, |bin, view| {
        bin.draw((drawn, freed), avoid, view, random)
    })??;
    if route.class != route.tight {
        heap.note_draw(route, draw, drawn);
    }
    Some(())
}
