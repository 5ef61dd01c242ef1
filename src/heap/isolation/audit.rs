//! The invariants of isolation's count and pools.

use super::{Isolation, Relaxed};
use crate::testing::spec::audit::Census;

impl Isolation {
    pub(in crate::heap) fn audit(&self, census: &mut Census) {
        assert_eq!(self.live.load(Relaxed), census.isolated, "the isolated blocks");
        self.pools.lock().iter().flat_map(|pool| pool.iter()).for_each(|cell| cell.audit(census));
    }
}
