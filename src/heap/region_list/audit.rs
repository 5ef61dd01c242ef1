//! The invariants of a bin's regions.

use super::{Id, RegionList, Relaxed};
use crate::testing::spec::audit::Census;

impl RegionList {
    /// Each free slot is counted, and each closed slab is in quarantine.
    pub(in crate::heap) fn audit(&self, census: &mut Census) {
        let (mut taken, mut closed) = (0, 0);
        for (rank, slabs) in self.list.iter().enumerate() {
            assert_eq!(slabs.region().rank.load(Relaxed), rank);
            taken += slabs.audit(self.owner, self.options.get(Id::guard_interval), census);
            closed += slabs.iter().filter(|slab| slab.quarantine_guard.is_some()).count();
        }
        assert_eq!(self.slots_taken, taken, "the slots that are in no bitmap");
        assert_eq!(self.resident, self.iter().map(|slabs| slabs.resident()).sum::<usize>());
        assert_eq!(self.quarantine.len(), closed, "the slabs in quarantine");
    }
}
