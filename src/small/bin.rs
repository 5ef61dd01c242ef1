//! A bin: the pool and the slabs of one class in one arena.

use super::ledger::Ledger;
use super::pool::{Pool, Slot};
use super::shelf::{Shape, Shelf};
use crate::class::Class;
use crate::random::Random;
use crate::region::Owner;

/// What a bin needs of its heap for one operation.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub(crate) ledger: &'a Ledger,
    /// The `quarantine` option.
    pub(crate) quarantine: usize,
}

pub(crate) struct Bin {
    pub(crate) pool: Pool,
    pub(crate) shelf: Shelf,
    /// The most slots that were out since the pool was last dissolved.
    recent_peak: usize,
    /// The most slots that were ever out.
    pub(crate) peak: usize,
    /// The last slot that was freed without a cache.
    last_freed: usize,
}

impl Bin {
    pub(crate) fn new(class: Class, owner: Owner, shape: Shape) -> Self {
        let pool = Pool::new(shape.entropy.pool_bits(class), shape.entropy.offset_bits(class));
        let shelf = Shelf::new(class, owner, shape);
        Self { pool, shelf, recent_peak: 0, peak: 0, last_freed: 0 }
    }

    /// The slots that are live, cached or retired.
    pub(crate) fn out(&self) -> usize {
        self.shelf.taken - self.pool.slots().len()
    }

    /// Draws slots into `batch`, whose first `freed` entries are freed slots that the pool gets
    /// in exchange. Returns how many were drawn. `None` is out of memory, and changes no entry.
    #[inline]
    pub(crate) fn draw(
        &mut self,
        batch: &mut [Slot],
        freed: usize,
        terms: Terms,
        random: &mut Random,
    ) -> Option<usize> {
        self.pool.fill(|out| self.shelf.take(out, terms, random))?;
        let mut count = freed;
        if freed < batch.len() {
            count += self.shelf.take(&mut batch[freed..], terms, random);
            self.note_peak();
        }
        self.pool.exchange(&mut batch[..count], random);
        (count > 0).then_some(count)
    }

    /// Draws one slot for a caller with no cache. It is not the one at `avoid`, or, if that is of
    /// another class, the last one that was freed here.
    pub(crate) fn draw_one(
        &mut self,
        avoid: Option<usize>,
        terms: Terms,
        random: &mut Random,
    ) -> Option<Slot> {
        let avoid = avoid.unwrap_or(self.last_freed);
        self.pool.fill(|out| self.shelf.take(out, terms, random))?;
        let mut fresh = [Slot::NONE];
        (self.shelf.take(&mut fresh, terms, random) == 1).then_some(())?;
        self.note_peak();
        Some(self.pool.exchange_avoiding(fresh[0], avoid, random))
    }

    /// Takes back a slot from a caller with no cache.
    pub(crate) fn put_one(&mut self, slot: Slot, terms: Terms) {
        self.last_freed = slot.base;
        self.shelf.put(&[slot], terms);
    }

    fn note_peak(&mut self) {
        self.recent_peak = self.recent_peak.max(self.out());
        self.peak = self.peak.max(self.recent_peak);
    }

    /// Whether most blocks are gone. The pool's slots then lie scattered, and each keeps a page.
    pub(crate) fn has_collapsed(&self) -> bool {
        self.recent_peak > 2 * self.pool.size() && self.out() < self.recent_peak / 8
    }

    /// Returns the pool's slots to the bitmaps. The next draw fills a new pool first.
    pub(crate) fn dissolve_pool(&mut self, terms: Terms) {
        self.shelf.put(&self.pool.dissolve(), terms);
        self.recent_peak = self.out();
    }
}
