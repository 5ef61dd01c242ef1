//! Which class serves a request: its tight class, or a stand-in until that pays.

use super::request::Request;
use super::state::HeapState;
use crate::logic::class::{
    self, CANARY_BYTES, FIRST_ALIGNED, MAX_ALIGN, NARROW_CLASSES, NARROW_LIMIT, QUANTUM, ZERO_CLASS,
};
use crate::logic::pool::LONGEST_BATCHED;
use crate::mode::Mode;
use crate::sync::{AtomicU16, Relaxed};
use crate::sys::{Listed, SlotList};

/// Where a small request goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) class: usize,
    /// The tight class of its size, or `class` if there is none.
    pub(super) tight: usize,
}

/// The routes that the default heap last gave for wide sizes, in the form that the cached path needs.
///
/// An entry is for the sizes that take the same multiple of 16 bytes with their canaries, since
/// those have one tight class. It may be out of date, but its class still holds them. The next refill
/// for one of them corrects it. Longer sizes have none, since each allocation of theirs is a refill.
pub(super) struct WideRoutes([AtomicU16; LONGEST_BATCHED / QUANTUM]);

impl WideRoutes {
    pub(super) const fn new() -> Self {
        Self([const { AtomicU16::new(0) }; LONGEST_BATCHED / QUANTUM])
    }

    fn entry(&self, size: usize) -> Option<&AtomicU16> {
        self.0.get(size.checked_add(CANARY_BYTES - 1)? / QUANTUM)
    }

    /// The class, which is zero at first, and the bits of its offsets.
    #[inline(always)]
    pub(super) fn get(&self, size: usize) -> Option<(usize, u32)> {
        let [class, bits] = self.entry(size)?.load(Relaxed).to_le_bytes();
        Some((class.into(), bits.into()))
    }

    /// Takes note of the default heap's route for a request, if the cached path could follow it.
    pub(super) fn learn(&self, Request { size, align }: Request, class: usize, mode: Mode) {
        let is_wide = size > NARROW_LIMIT && align <= QUANTUM && class < FIRST_ALIGNED;
        // Other threads keep the cache line as long as nothing is stored.
        if is_wide && self.get(size).is_some_and(|(known, _)| known != class) {
            let bytes = [class as u8, class::offset_bits(class, mode.entropy()) as u8];
            self.entry(size).inspect(|entry| entry.store(u16::from_le_bytes(bytes), Relaxed));
        }
    }
}

impl HeapState {
    /// The class that serves a request now. `None` means that it needs a large block.
    #[inline(always)]
    pub(crate) fn route(&self, size: usize, align: usize, mode: Mode) -> Option<Route> {
        if (1..mode.large_threshold()).contains(&size)
            && align <= QUANTUM
            && let Some(tight) = class::tight_class(size, align, mode.entropy())
        {
            let class = match self.routes.get(tight)?.load(Relaxed) {
                0 => self.route_to_stand_in(tight),
                number => usize::from(number) - 1,
            };
            return Some(Route { class, tight });
        }
        let class = match size {
            0 if align <= QUANTUM => ZERO_CLASS,
            1.. if size < mode.large_threshold() && align <= MAX_ALIGN => {
                class::coarse_class(size, align, mode.entropy())
            }
            _ => return None,
        };
        Some(Route { class, tight: class })
    }

    #[cold]
    pub(super) fn route_to_stand_in(&self, tight: usize) -> usize {
        let class = class::stand_in(tight, self.mode().entropy());
        self.set_route(tight, class);
        class
    }

    pub(super) fn forget_routes(&self) {
        self.routes.iter().for_each(|route| route.store(0, Relaxed));
    }

    fn set_route(&self, tight: usize, class: usize) {
        self.routes.get(tight).inspect(|route| route.store(class as u8 + 1, Relaxed));
        self.demand.get(tight).inspect(|demand| demand.store(0, Relaxed));
    }

    /// Counts a draw from a stand-in as demand for the size that caused it, and moves that size to its tight
    /// class once this pays. Several sizes share a stand-in, and over time each causes its share of the draws.
    /// `drawn` is the batch, if there was one, and `rise` is what [`Bin::draw`](super::bin::Bin::draw) gave.
    pub(super) fn note_draw(&self, Route { class, tight }: Route, rise: usize, drawn: &SlotList) {
        let Some(demand) = self.demand.get(tight).filter(|_| class != tight) else { return };
        let (entropy, is_narrow) = (self.mode().entropy(), tight < NARROW_CLASSES);
        let more = if is_narrow { drawn.len().max(1) } else { rise };
        let seen = (demand.load(Relaxed) as usize + more).min(1 << 30);
        demand.store(seen as u32, Relaxed);
        let pays = if is_narrow {
            // These pools are cheap and have the shortest path, so frequent use is enough.
            seen >= (2 << entropy.bits).max(512)
        } else {
            let (own, roomy) = (class::slot_size(tight), class::slot_size(class));
            // Moving early strands less in the stand-in. Long slots waste only addresses there.
            let weight = if own <= 8 << 10 { 8 } else { 1 };
            let waiting = (1 << class::pool_bits(tight, entropy)).max((32 << 10) / own);
            weight * seen * roomy.saturating_sub(own) >= 2 * own * waiting
        };
        if pays {
            self.set_route(tight, tight);
            self.verify_stranded(class, drawn);
        }
    }

    /// A stand-in that has lost a size may never hand out its waiting slots, so they are verified now.
    #[cold]
    fn verify_stranded(&self, class: usize, drawn: &SlotList) {
        let mode = self.mode();
        let is_written = |slot: Listed| mode.verifies() && !slot.is_unwritten(mode);
        let mut found = drawn.iter().any(is_written);
        self.for_each_bin(Some(class), |bin| found |= bin.waiting().any(is_written));
        self.ledger.has_unreported_damage.fetch_or(found, Relaxed);
    }
}

#[cfg(test)]
mod tests;
