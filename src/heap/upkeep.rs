//! When a heap gives memory back.

use super::bin::Bin;
use super::state::HeapState;
use crate::logic::class::{FIRST_ROOMY, NARROW_CLASSES};

/// A trim unmaps empty regions of this length or more. Shorter ones would soon be mapped again.
const WORTH_UNMAPPING: usize = 1 << 20;
/// The free bytes that a bin keeps through a trim, if it is used again after each.
const KEPT_BETWEEN_TRIMS: usize = 256 << 10;

impl HeapState {
    /// Follows slots coming back to bitmaps.
    pub(super) fn after_free(&self) {
        if self.mode().release() && self.ledger.has_excess() {
            self.sweep();
        }
    }

    /// Follows memory being taken into use. `shed_cache` is called if idle bins are looked for.
    #[inline(always)]
    pub(super) fn after_growth(&self, shed_cache: impl FnOnce()) {
        if let Some(allowance) = self.ledger.allowance_after_growth()
            && self.mode().release()
        {
            self.large.shrink_stock(allowance);
            if self.ledger.has_aged(allowance) {
                shed_cache();
                self.rest_idle_bins(allowance);
            }
            if self.ledger.surplus() > allowance {
                self.sweep();
            }
        }
    }

    /// Releases the empty pages of each bin that has reported a surplus.
    #[cold]
    fn sweep(&self) {
        self.for_each_bin(None, |bin| match bin.has_collapsed() {
            _ if bin.shelf.reported == 0 => {}
            true => self.wind_down(bin),
            false => bin.shelf.sweep(),
        });
    }

    /// Winds down the bins that have gone out of use. `step` is a unit of the ledger's clock.
    #[cold]
    fn rest_idle_bins(&self, step: usize) {
        self.for_each_bin(None, |bin| {
            if bin.has_turned_idle(step) || bin.has_collapsed() {
                self.wind_down(bin);
            }
        });
    }

    /// Releases all that a bin can, and has its sizes earn their own class again.
    fn wind_down(&self, bin: &mut Bin) {
        bin.dissolve();
        bin.shelf.sweep();
        let class = bin.shelf.owner.class;
        if (NARROW_CLASSES..FIRST_ROOMY).contains(&class) && bin.out() < bin.shelf.pool_size {
            self.route_to_stand_in(class);
        }
    }

    /// Releases every empty page, and unmaps long regions that are empty. A program that trims
    /// after each request keeps what the next would fault in again.
    pub(super) fn trim(&self) {
        self.for_each_bin(None, |bin| match bin.outlasts_trim() {
            true if bin.shelf.reported <= KEPT_BETWEEN_TRIMS => {}
            true => bin.shelf.sweep(),
            false => {
                self.wind_down(bin);
                bin.shelf.unmap_empty_regions(WORTH_UNMAPPING);
            }
        });
        self.large.give_way(false);
    }

    /// Gives all the address space back that has no block, when a mapping has failed.
    pub(super) fn unmap_empty_regions(&self) {
        self.for_each_bin(None, |bin| {
            self.wind_down(bin);
            bin.shelf.unmap_empty_regions(0);
        });
    }
}
