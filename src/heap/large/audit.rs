//! The invariants of the mappings that wait for a large block.

use super::{LargeBlocks, Relaxed};
use crate::testing::spec::audit::Census;

impl LargeBlocks {
    pub(in crate::heap) fn audit(&self, census: &mut Census) {
        assert_eq!(self.isolated.load(Relaxed), census.isolated, "the isolated blocks");
        self.pools.lock().iter().flat_map(|pool| pool.iter()).for_each(|spare| spare.audit(census));
        self.freed.lock().stock.audit(census);
    }
}
