//! A thread's cache of the default heap: for each class, slots already drawn and slots freed.
//!
//! Drawing in batches keeps the lock and the generator off the fast path. Batches grow with use,
//! within a budget that all threads share, so that idle threads hold little.

use super::state::{HeapState, Route};
use crate::logic::class::{self, MAX_REACH, NARROW_CLASSES, QUANTUM};
use crate::logic::pool;
use crate::mode::Mode;
use crate::sys::{Free, PackedVec, Random};

/// The bytes that the caches of all threads may have, and that one may.
const BUDGET: usize = 16 << 20;
const LONGEST_SHARE: usize = 4 << 20;
/// A cache that keeps wanting more than its share starts over, so that the classes in use get it.
const WANTS_BEFORE_RESTART: usize = 1024;

/// `drawn` has room for one batch, and `freed` for two.
pub(super) struct Lists {
    /// The next to hand out is last.
    pub(super) drawn: PackedVec<Free>,
    pub(super) freed: PackedVec<Free>,
    /// For each position in `drawn`, `offset_bits` random bits that choose its block's offset.
    choices: u64,
    offset_bits: usize,
}

impl Lists {
    const fn new() -> Self {
        Self { drawn: PackedVec::new(), freed: PackedVec::new(), choices: 0, offset_bits: 0 }
    }

    /// The offset for the next slot's block.
    #[inline(always)]
    pub(super) fn next_choice(&self) -> usize {
        let passed = self.drawn.len().wrapping_sub(1).wrapping_mul(self.offset_bits);
        // The remainder changes nothing, and tells the compiler that the record can hold the offset.
        (self.choices.wrapping_shr(passed as u32) as usize % (MAX_REACH / QUANTUM))
            & ((1 << self.offset_bits) - 1)
    }
}

/// What a cache needs for a slow path.
pub(super) struct Surroundings<'a> {
    pub(super) heap: &'a HeapState,
    pub(super) arena: usize,
    /// The threads that have a cache, and whether any ever had another arena than the first.
    pub(super) threads: usize,
    pub(super) has_several_arenas: bool,
    pub(super) random: &'a mut Random,
}

pub(super) struct Cache {
    narrow: [Lists; NARROW_CLASSES],
    /// As far as the highest class that was used.
    wide: PackedVec<Lists>,
    /// The most that the lists can hold.
    bytes: usize,
    wants: usize,
}

impl Cache {
    pub(super) const fn new() -> Self {
        Self {
            narrow: [const { Lists::new() }; NARROW_CLASSES],
            wide: PackedVec::new(),
            bytes: 0,
            wants: 0,
        }
    }

    /// Longer slots go to and from their bin one by one, which costs little beside their wipe.
    #[inline]
    pub(super) fn serves(class: usize) -> bool {
        class::slot_size(class) <= pool::BATCH_BYTES
    }

    #[inline(always)]
    pub(super) fn lists_for(&mut self, class: usize, mode: Mode) -> Option<&mut Lists> {
        match (mode.is_narrow_only(), mode.is_wide_only()) {
            (true, _) => self.narrow.get_mut(class),
            (_, true) => self.wide.get_mut(class.wrapping_sub(NARROW_CLASSES)),
            _ => self.lists(class),
        }
    }

    #[inline(always)]
    pub(super) fn lists(&mut self, class: usize) -> Option<&mut Lists> {
        match class.checked_sub(NARROW_CLASSES) {
            None => self.narrow.get_mut(class),
            Some(rank) => self.wide.get_mut(rank),
        }
    }

    pub(super) fn all_lists(&mut self) -> impl Iterator<Item = (usize, &mut Lists)> {
        self.narrow.iter_mut().chain(self.wide.iter_mut()).enumerate()
    }

    /// Draws a batch in exchange for freed slots. `None` means that the class has no cache now, or
    /// that there is no memory.
    pub(super) fn refill(
        &mut self,
        route: Route,
        avoid: Option<usize>,
        around: &mut Surroundings,
    ) -> Option<()> {
        let (heap, arena) = (around.heap, around.arena);
        let Lists { drawn, freed, choices, offset_bits } = self.adjust(route.class, around)?;
        if *offset_bits != 0 {
            *choices = around.random.word();
        }
        let avoid = freed.last().map(Free::base).or(avoid);
        // Two threads that share an arena's slots would write to the same cache lines.
        if around.has_several_arenas {
            heap.put_back(route.class, freed, Some(arena), around.random);
        }
        let draw = heap.with_bin(arena, route.class, |bin, view| {
            bin.draw((drawn, freed), avoid, view, around.random)
        })??;
        heap.note_draw(route, draw, drawn);
        Some(())
    }

    /// Takes a slot for a list that is full, unless the class has no cache now. The others go back
    /// first, so that the newest can't be drawn next.
    pub(super) fn overflow(&mut self, slot: Free, around: &mut Surroundings) -> Result<(), Free> {
        let class = slot.region().class();
        if let Some(lists) = self.lists(class) {
            around.heap.put_back(class, &mut lists.freed, None, around.random);
        }
        match self.adjust(class, around) {
            Some(lists) => lists.freed.push_within_capacity(slot),
            None => Err(slot),
        }
    }

    /// Sets the length of a class's next batch, and returns its lists unless that is zero.
    #[inline]
    fn adjust(&mut self, class: usize, around: &mut Surroundings) -> Option<&mut Lists> {
        let (size, share) =
            (class::slot_size(class), (BUDGET / around.threads.max(1)).min(LONGEST_SHARE));
        let batch = self.lists(class).map_or(0, |lists| lists.drawn.capacity());
        let most =
            u64::BITS as usize / class::offset_bits(class, around.heap.mode().entropy()).max(1);
        let next = pool::next_batch(batch, size, self.bytes, share).min(most);
        if next != batch {
            self.set_batch(class, next, around);
        } else if next != pool::next_batch(batch, size, 0, usize::MAX).min(most) {
            self.wants += 1;
            if self.wants >= WANTS_BEFORE_RESTART {
                self.wants = 0;
                (0..NARROW_CLASSES + self.wide.len())
                    .filter(|&other| other != class)
                    .for_each(|other| self.set_batch(other, 0, around));
            }
        }
        self.lists(class).filter(|lists| lists.drawn.capacity() > 0)
    }

    /// Does nothing if there is no memory for that. Slots that don't fit go back.
    #[cold]
    fn set_batch(&mut self, class: usize, batch: usize, around: &mut Surroundings) {
        while self.lists(class).is_none() && self.wide.push(Lists::new()).is_some() {}
        let (choices, offset_bits) =
            (around.random.word(), class::offset_bits(class, around.heap.mode().entropy()));
        let new = PackedVec::with_capacity(batch).zip(PackedVec::with_capacity(2 * batch));
        let (Some((drawn, freed)), Some(lists)) = (new, self.lists(class)) else { return };
        let mut old = core::mem::replace(lists, Lists { drawn, freed, choices, offset_bits });
        lists.drawn.take_from(&mut old.drawn, usize::MAX);
        lists.freed.take_from(&mut old.freed, usize::MAX);
        let bytes = |batch| pool::cache_bytes(batch, class::slot_size(class));
        self.bytes = self.bytes + bytes(batch) - bytes(old.drawn.capacity());
        around.heap.put_back(class, &mut old.drawn, None, around.random);
        // The bin keeps the newest from being drawn next.
        let newest = old.freed.pop();
        around.heap.put_back(class, &mut old.freed, None, around.random);
        if let Some(slot) = newest {
            around.heap.put_one(slot, around.random);
        }
    }

    /// Returns the slots that were drawn, and with `freed_too`, all that were freed but the newest
    /// of each class, which must not be drawn next.
    pub(super) fn shed(&mut self, freed_too: bool, around: &mut Surroundings) {
        for (class, lists) in self.all_lists() {
            around.heap.put_back(class, &mut lists.drawn, None, around.random);
            if freed_too && let Some(newest) = lists.freed.pop() {
                around.heap.put_back(class, &mut lists.freed, None, around.random);
                let _ = lists.freed.push_within_capacity(newest);
            }
        }
    }

    /// Returns every slot, and the lists' storage.
    pub(super) fn empty(&mut self, around: &mut Surroundings) {
        for (class, lists) in self.all_lists().filter(|(_, lists)| lists.drawn.capacity() > 0) {
            around.heap.put_back(class, &mut lists.drawn, None, around.random);
            around.heap.put_back(class, &mut lists.freed, None, around.random);
            *lists = Lists::new();
        }
        self.bytes = 0;
    }
}
