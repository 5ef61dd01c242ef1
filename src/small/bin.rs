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

/// The outcome of a draw.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Draw {
    pub(crate) count: usize,
    /// By how much it raised the recent peak of slots that are out.
    pub(crate) rise: usize,
}

/// An idle bin keeps its pool at least while the ledger's clock advances by this many times the
/// pool's bytes. Refilling a pool advances that clock, so long pools could dissolve one another.
const POOLS_OF_PATIENCE: usize = 8;

pub(crate) struct Bin {
    pub(crate) pool: Pool,
    pub(crate) shelf: Shelf,
    /// The most slots that were out since the pool was last dissolved.
    recent_peak: usize,
    /// The most slots that were ever out.
    pub(crate) peak: usize,
    /// The last slot that was freed without a cache.
    last_freed: usize,
    /// The ledger's clock at the last draw.
    drawn_at: usize,
    /// Whether `has_turned_idle` was true since then.
    is_resting: bool,
    /// Doubles each time that the bin turns out to have been rested too soon.
    patience: usize,
}

impl Bin {
    pub(crate) fn new(class: Class, owner: Owner, shape: Shape) -> Self {
        let pool = Pool::new(shape.entropy.pool_bits(class), shape.entropy.offset_bits(class));
        let shelf = Shelf::new(class, owner, shape);
        Self {
            pool,
            shelf,
            recent_peak: 0,
            peak: 0,
            last_freed: 0,
            drawn_at: 0,
            is_resting: false,
            patience: 1,
        }
    }

    /// The slots that are live, cached or retired.
    pub(crate) fn out(&self) -> usize {
        self.shelf.taken - self.pool.slots().len()
    }

    /// Draws slots into `batch`, whose first `freed` entries are freed slots that the pool gets
    /// in exchange. `None` is out of memory, and changes no entry.
    #[inline]
    pub(crate) fn draw(
        &mut self,
        batch: &mut [Slot],
        freed: usize,
        terms: Terms,
        random: &mut Random,
    ) -> Option<Draw> {
        self.pool.fill(|out| self.shelf.take(out, terms, random))?;
        let mut count = freed;
        if freed < batch.len() {
            count += self.shelf.take(&mut batch[freed..], terms, random);
        }
        self.pool.exchange(&mut batch[..count], random);
        (count > 0).then(|| self.note_draw(count, terms))
    }

    /// Draws one slot for a caller with no cache. It is not the one at `avoid`, or, if that is of
    /// another class, the last one that was freed here.
    pub(crate) fn draw_one(
        &mut self,
        avoid: Option<usize>,
        terms: Terms,
        random: &mut Random,
    ) -> Option<(Slot, Draw)> {
        let avoid = avoid.unwrap_or(self.last_freed);
        self.pool.fill(|out| self.shelf.take(out, terms, random))?;
        let mut fresh = [Slot::NONE];
        (self.shelf.take(&mut fresh, terms, random) == 1).then_some(())?;
        Some((self.pool.exchange_avoiding(fresh[0], avoid, random), self.note_draw(1, terms)))
    }

    /// Takes back a slot from a caller with no cache.
    pub(crate) fn put_one(&mut self, slot: Slot, terms: Terms) {
        self.last_freed = slot.base;
        self.shelf.put(&[slot], terms);
    }

    #[inline]
    fn note_draw(&mut self, count: usize, terms: Terms) -> Draw {
        self.drawn_at = terms.ledger.clock();
        if core::mem::take(&mut self.is_resting) {
            self.patience = self.patience.saturating_mul(2);
        }
        let rise = self.out().saturating_sub(self.recent_peak);
        self.recent_peak += rise;
        self.peak = self.peak.max(self.recent_peak);
        Draw { count, rise }
    }

    /// Whether most blocks are gone. The pool's slots then lie scattered, and each keeps a page.
    pub(crate) fn has_collapsed(&self) -> bool {
        self.recent_peak > 2 * self.pool.size() && self.out() < self.recent_peak / 4
    }

    /// True once, when nothing was drawn while the clock advanced by `step` or more.
    pub(crate) fn has_turned_idle(&mut self, step: usize, terms: Terms) -> bool {
        let quiet_for = terms.ledger.clock().saturating_sub(self.drawn_at);
        let least = POOLS_OF_PATIENCE * self.pool.size() * self.shelf.geometry.slot_size;
        let is_idle = quiet_for >= self.patience.saturating_mul(step.max(least));
        is_idle && !core::mem::replace(&mut self.is_resting, true)
    }

    /// Returns the pool's slots to the bitmaps. The next draw fills a new pool first.
    pub(crate) fn dissolve_pool(&mut self, terms: Terms) {
        self.shelf.put(&self.pool.dissolve(), terms);
        self.recent_peak = self.out();
    }
}
