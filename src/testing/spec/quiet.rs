//! Memory follows what is live. After any script, and ten seconds of light traffic in one size:
//!
//! - the only pages of slabs that are resident are those that the slot of a live or retired block touches,
//!   but for the classes that the traffic uses, and heaps with `release=off`;
//! - the stock has only what that traffic freed.

use std::collections::BTreeSet;

use super::model::Model;
use super::system::{self, machine, system};
use super::{audit, pages};
use crate::call::Function;
use crate::heap::{diagnose, process};
use crate::logic::pool::BATCH_SLOTS;

impl Model {
    /// Makes and frees a block of the default heap. The result is its class, if it was small.
    fn request(&mut self, size: usize) -> Option<Option<usize>> {
        let before = self.blocks.len();
        self.allocate(None, Function::Malloc, size, 16);
        let block = self.block(0).filter(|_| self.blocks.len() > before)?;
        let class = diagnose::region_at(block).map(|region| region.class);
        self.free(block, false);
        Some(class)
    }

    pub(super) fn quiet_spell(&mut self, size: usize) {
        system().fail(0, 0);
        self.make_current(0);
        let mut busy = BTreeSet::new();
        // The cached path doesn't look at the clock, so the ten seconds begin when a batch is used up.
        for _ in 0..BATCH_SLOTS + 20 {
            system::let_time_pass(500);
            busy.extend(self.request(size));
        }
        self.expect_no_other_fault();
        audit::audit(self);
        let releasing = self.heaps.iter().flatten().filter(|known| known.options.release);
        for heap in releasing.map(|known| process::state(known.handle as u32).unwrap()) {
            assert!(
                heap.id != 0 || busy.contains(&None) || heap.stock_bytes() == 0,
                "stock is left"
            );
            heap.for_each_bin(None, |bin| {
                if heap.id != 0 || !busy.contains(&Some(bin.regions.owner.class)) {
                    bin.regions.iter().for_each(|slabs| self.expect_released(slabs));
                }
            });
        }
    }

    /// The allocator counts each page that no block needs as released, and the kernel agrees.
    fn expect_released(&self, slabs: &crate::sys::Slabs) {
        for (page, is_released) in slabs.pages_without_blocks() {
            let is_evidence = self.harm.has_stray_write(page.clone());
            assert!(is_released || is_evidence, "{page:x?} is still resident");
            let is_dropped = machine().discards && !system().has_refused_to_discard;
            let is_checked = is_dropped && !self.harm.was_done;
            assert!(
                !is_checked || !pages::is_private(page.start),
                "the kernel still has {page:x?}"
            );
        }
    }
}
