//! The invariants of the mappings that wait for a large block.

use super::LargeBlocks;
use crate::testing::spec::audit::Census;

impl LargeBlocks {
    pub(in crate::heap) fn audit(&self, census: &mut Census) {
        self.isolation.audit(census);
        self.freed.lock().stock.audit(census);
    }
}
