//! The invariants of a shelf.

use super::{Relaxed, Set, Shelf, bitmap};
use crate::spec::audit::Census;

impl Shelf {
    /// Each slab with a free slot can be found again: it is in the right set, or in quarantine.
    pub(in crate::heap) fn audit(&self, census: &mut Census) {
        let (mut taken, mut closed) = (0, 0);
        for (rank, section) in self.sections.iter().enumerate() {
            assert_eq!(section.slabs.region().rank.load(Relaxed), rank);
            section.slabs.audit(self.owner, self.options.guard_interval, census);
            for (index, slab) in section.slabs.iter().enumerate() {
                let is_in = |set: Set| {
                    section.may_have[set as usize]
                        && bitmap::contains(&section.sets[set as usize], index)
                };
                let can_serve = slab.free > 0 && slab.fence.is_none();
                let expected = (can_serve && slab.released == 0, can_serve && slab.released != 0);
                assert_eq!((is_in(Set::Resident), is_in(Set::Released)), expected, "misfiled");
                assert!(self.current != Some((rank, index)) || expected.0, "the current slab");
                taken += (slab.usable - slab.free) as usize;
                closed += usize::from(slab.fence.is_some());
            }
        }
        assert_eq!(self.taken, taken, "the slots that are in no bitmap");
        assert_eq!(self.quarantine.len(), closed, "the slabs in quarantine");
    }
}
