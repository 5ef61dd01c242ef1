//! The invariants of a bin.

use super::Bin;
use crate::logic::class;
use crate::sys::region;
use crate::testing::spec::audit::Census;
use crate::testing::spec::system::system;

impl Bin {
    /// Returns the bytes that its delay takes from the heap's budget.
    pub(in crate::heap) fn audit(&self, census: &mut Census) -> usize {
        let (owner, entropy) = (self.regions.owner, self.regions.options.mode().entropy());
        let choices = self.regions.pool_size << class::offset_bits(owner.class, entropy);
        assert!(choices >= 1 << entropy.bits, "a pool is too small for its entropy");
        // A pool that is dissolved, or could not be filled, serves no draw until it is full.
        let is_ready = [0, self.regions.pool_size].contains(&self.pool.len());
        assert!(is_ready || system().failures > 0, "a pool has {} slots", self.pool.len());
        assert!(self.single.len() == 0 && self.delay.slots.len() <= self.delay.most);
        assert!(
            self.waiting().all(|slot| region::near(slot.base()).unwrap().owner() == owner),
            "another bin's slot"
        );
        census.metadata.extend([core::ptr::from_ref(self).addr(), self.pool.address()]);
        self.regions.audit(census);
        self.delay.slots.len().saturating_sub(self.delay.least) * self.regions.slot_size
    }
}
