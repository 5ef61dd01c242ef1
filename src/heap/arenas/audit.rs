//! What only threads that overlap can bring about.

use super::{Arenas, CONTENDED, Relaxed};

impl Arenas {
    pub(in crate::heap) fn contend_for_all(&self) {
        self.waits.iter().for_each(|waits| waits.store(CONTENDED, Relaxed));
    }
}
