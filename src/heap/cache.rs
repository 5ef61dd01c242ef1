//! A thread's cache of the default heap: for each class, slots already drawn and slots freed.
//!
//! Drawing in batches keeps the lock and the generator off the cached path. Batches grow with use,
//! within a budget that all threads share, so that idle threads hold little.

use super::routes::Route;
use super::state::HeapState;
use crate::logic::class::{self, CLASSES, FIRST_CLASS, NARROW_CLASSES};
use crate::logic::pool;
use crate::options::Id;
use crate::sync::{AtomicBool, AtomicUsize, Relaxed};
use crate::sys::region::RegionLookup;
use crate::sys::{Free, Lists, NarrowLists, PackedVec, Shape, SlotList, Vacancy, Width};

/// The bytes of slots that the caches of all threads may hold together.
const BUDGET: usize = 16 << 20;
/// The most of that budget that one cache may have.
const LONGEST_SHARE: usize = 4 << 20;
/// A batch grows beyond this many bytes at one refill in 16, so that only lasting use pays for it.
const BRIEF_USE: usize = 8 << 10;
/// A cache that keeps wanting more than its share starts over, so that the classes in use get it.
const WANTS_BEFORE_RESTART: usize = 1024;
/// The position of a class that has no lists. There are fewer wide classes than this.
const NOWHERE: u8 = u8::MAX;

/// Set in a program whose `malloc` is another allocator's, before its first call.
pub(crate) static CACHES_ARE_DISABLED: AtomicBool = AtomicBool::new(false);

#[repr(C)]
pub(crate) struct Cache {
    pub(super) narrow: NarrowLists,
    /// The lists of the wide classes that this thread has used.
    wide: PackedVec<Lists>,
    /// For each class, the position of its lists in `wide`.
    positions: [u8; CLASSES],
    heap: &'static HeapState,
    /// The threads that have a cache.
    threads: &'static AtomicUsize,
    /// The bytes of slots that the lists hold when they are full.
    bytes: usize,
    /// How often a batch could have been longer.
    wants: usize,
    /// For each [`position_of_last`], the base of the slot that the thread freed last, once that has gone to its
    /// bin. It reaches only as far as the highest position in use.
    last_put: PackedVec<usize>,
}

/// Named heaps share a position for each class. The default heap has its own, because its slots go to their bins
/// long after they were freed, and must not displace one that was freed since.
fn position_of_last(heap: u32, class: usize) -> usize {
    if heap == 0 { class } else { CLASSES + class }
}

impl Cache {
    pub(super) fn new(heap: &'static HeapState, threads: &'static AtomicUsize) -> Self {
        let (narrow, wide, last_put) = (NarrowLists::new(), PackedVec::new(), PackedVec::new());
        let positions = [NOWHERE; CLASSES];
        Self { narrow, wide, positions, heap, threads, bytes: 0, wants: 0, last_put }
    }

    pub(super) fn last_put(&self, heap: u32, class: usize) -> Option<usize> {
        self.last_put.get(position_of_last(heap, class)).copied().filter(|&base| base != 0)
    }

    /// Remembers a slot that is going to its bin, so that this thread doesn't get it next.
    #[inline(always)]
    pub(super) fn note_put(&mut self, heap: u32, class: usize, base: usize) {
        let position = position_of_last(heap, class);
        if position >= self.last_put.len() {
            self.extend_last_put(position + 1);
        }
        self.last_put.get_mut(position).into_iter().for_each(|last| *last = base);
    }

    #[cold]
    fn extend_last_put(&mut self, len: usize) {
        if self.last_put.reserve(len - self.last_put.len()).is_some() {
            self.last_put.fill_to(len, || Some(0));
        }
    }

    /// Whether a class has a cache. With a quarantine, a long slot goes straight back to its bin, where it is
    /// likely to empty a slab and so become inaccessible.
    pub(super) fn serves(heap: &HeapState, class: usize) -> bool {
        heap.options.get(Id::quarantine) == 0 || class::slot_size(class) <= pool::LONGEST_BATCHED
    }

    #[inline(always)]
    pub(super) fn wide_lists(&mut self, class: usize) -> Option<&mut Lists> {
        self.wide.get_mut(usize::from(*self.positions.get(class)?))
    }

    #[inline(always)]
    pub(super) fn vacancy_for(&mut self, region: RegionLookup) -> Option<Vacancy<'_>> {
        match region.shape().width() {
            Width::Narrow => self.narrow.vacancy(region.shape()),
            Width::Wide => self.wide_lists(region.class())?.freed.vacancy(region.shape()),
        }
    }

    /// Runs `work` on a class's lists. `None` means that the class has none.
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

    /// Visits each class's lists, which may have no room.
    pub(super) fn for_each(&mut self, mut visit: impl FnMut(usize, &mut Lists)) {
        for class in FIRST_CLASS..CLASSES {
            self.with_lists(class, |lists| visit(class, lists));
        }
    }

    /// Draws a batch from `arena` in exchange for freed slots, unless some of the last are left.
    /// The slot freed last doesn't come next.
    /// `None` means that the class has no cache now, or that there is no memory.
    #[inline(always)]
    pub(super) fn refill(&mut self, route: Route, arena: usize) -> Option<()> {
        let (heap, class) = (self.heap, route.class);
        let arena = heap.arenas.choose(arena, class);
        let look =
            |Lists { drawn, freed }: &mut Lists| (drawn.len(), drawn.capacity(), freed.last_base());
        let (0, batch, newest) = self.with_lists(class, look).unwrap_or((0, 0, None)) else {
            return Some(());
        };
        self.adjust(class, batch);
        // The batch may be recalled before its first slot is used, and the next draw must know this too.
        if let Some(base) = newest {
            self.note_put(0, class, base);
        }
        let avoid = newest.or_else(|| self.last_put(0, class));
        self.with_lists(
            class,
            #[inline(always)]
            |lists| {
                if lists.drawn.capacity() == 0 {
                    return None;
                }
                // Two threads that share an arena's slots would write to the same cache lines.
                if arena != 0 || heap.arenas.is_spread(class) {
                    let own = lists.freed.gather(arena, false);
                    heap.put_back(&mut lists.freed, own);
                }
                let rise = heap.with_bin((arena, class), |bin| bin.draw(lists, avoid))??;
                if class != route.tight {
                    heap.note_draw(route, rise, &lists.drawn);
                }
                Some(())
            },
        )?
    }

    /// Adds a slot to the list of freed ones, or gives it back if the list is full.
    #[inline(always)]
    pub(super) fn keep(&mut self, slot: Free, class: usize) -> Option<Free> {
        let mut slot = Some(slot);
        self.with_lists(class, |lists| slot = slot.take().and_then(|s| lists.freed.push(s).err()));
        slot
    }

    /// Makes room for a slot that `keep` gave back, by sending the full list to its bin, and then keeps it.
    /// The slot itself stays here, so that it can't be drawn next. It comes back if its class has no cache.
    pub(super) fn overflow(&mut self, slot: Free, class: usize) -> Option<Free> {
        if Self::serves(self.heap, class) {
            let heap = self.heap;
            self.with_lists(class, |lists| heap.put_back(&mut lists.freed, 0));
            let batch = self.with_lists(class, |lists| lists.drawn.capacity());
            self.adjust(class, batch.unwrap_or(0));
        }
        self.keep(slot, class)
    }

    /// Sets the length of a class's next batch, which may be zero, after one of `batch` slots.
    #[inline(always)]
    fn adjust(&mut self, class: usize, batch: usize) {
        let share = (BUDGET / self.threads.load(Relaxed).max(1)).min(LONGEST_SHARE);
        let Some(room) = share.checked_sub(self.bytes) else { return self.empty() };
        if !pool::is_longest(batch, class::slot_size(class)) {
            self.lengthen(class, batch, room);
        }
    }

    /// Lets a class's lists take up to `room` more bytes, if that is due.
    #[cold]
    fn lengthen(&mut self, class: usize, batch: usize, room: usize) -> Option<()> {
        let size = class::slot_size(class);
        // Starting over would not help a class that the whole share is too small for.
        if pool::cache_bytes(1, size) > self.bytes + room {
            return None;
        }
        let next = pool::next_batch(batch, size, room);
        self.wants += 1;
        if next == batch && self.wants.is_multiple_of(WANTS_BEFORE_RESTART) {
            self.empty();
        }
        let is_due = next * size <= BRIEF_USE || self.wants.is_multiple_of(16);
        if next == batch || !is_due || CACHES_ARE_DISABLED.load(Relaxed) {
            return None;
        }
        if class >= NARROW_CLASSES && self.wide_lists(class).is_none() {
            self.wide.push(Lists::NONE)?;
            *self.positions.get_mut(class)? = (self.wide.len() - 1) as u8;
        }
        let list = |capacity| SlotList::with_capacity(Shape::of(class), capacity);
        let (mut drawn, mut freed) = (list(next)?, list(2 * next)?);
        self.bytes += pool::cache_bytes(next - batch, size);
        self.with_lists(class, |lists| {
            drawn.take_from(&mut lists.drawn, usize::MAX);
            freed.take_from(&mut lists.freed, usize::MAX);
            *lists = Lists { drawn, freed };
        })
    }

    /// Sends the drawn slots back to their bins. With `freed_too`, the freed ones go as well, except the
    /// newest of each class, which must not be drawn next.
    pub(super) fn flush(&mut self, freed_too: bool) {
        let heap = self.heap;
        self.for_each(|_, Lists { drawn, freed }| {
            heap.put_back(drawn, 0);
            if freed_too && let Some(newest) = freed.pop() {
                heap.put_back(freed, 0);
                let _ = freed.push(newest);
            }
        });
    }

    /// Sends every slot back to its bin, and frees the storage of the lists.
    #[cold]
    pub(super) fn empty(&mut self) {
        let heap = self.heap;
        for class in (FIRST_CLASS..CLASSES).rev() {
            let newest = self.with_lists(class, |lists| {
                let Lists { mut drawn, mut freed } = core::mem::replace(lists, Lists::NONE);
                let newest = freed.last_owner().and_then(|owner| Some((freed.pop()?, owner)));
                heap.put_back(&mut drawn, 0);
                heap.put_back(&mut freed, 0);
                newest
            });
            if let Some((slot, owner)) = newest.flatten() {
                self.note_put(0, class, slot.base());
                heap.put_one(slot, owner);
            }
        }
        (self.wide, self.positions, self.bytes) = (PackedVec::new(), [NOWHERE; CLASSES], 0);
    }
}

#[cfg(test)]
mod tests;
