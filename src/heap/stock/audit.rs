//! The invariants of the stock.

use super::{Stock, Stocked};
use crate::testing::spec::audit::Census;
use crate::testing::spec::system::system;

impl Stock {
    /// Whichever heap its pages come from, they are zero and have no marks.
    pub(in crate::heap) fn audit(&self, census: &mut Census) {
        for Stocked { mapping, .. } in self.mappings.iter().flatten() {
            assert!(crate::sys::large::find(mapping.data().start).is_none(), "stock in the index");
            assert_eq!(system().mark_in(mapping.range()), None, "stock with a mark");
            mapping.audit(census);
            census.wiped.push(mapping.data());
        }
    }
}
