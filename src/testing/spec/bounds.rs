//! What stops an overflow at the instruction or the call that commits it.
//!
//! - `raw::room` is exact in a live block. It is zero in all other memory that is kept for blocks,
//!   which includes the byte on each side of each block, and unlimited elsewhere.
//! - A large block lies between guard pages. A new one ends as near to its guard as its alignment
//!   allows, and where it touches a guard it has no canary.

use super::audit::{self, guards_are_complete};
use super::misuse::expect_report;
use super::model::Model;
use super::system::{machine, system};
use crate::FaultKind::{Overflow, Underflow, UseAfterFree};
use crate::heap::diagnose::{block_meant, block_near};
use crate::{query, raw};

impl Model {
    /// The bytes from `address` to the end of the live block that has it.
    fn bytes_left(&self, address: usize) -> Option<usize> {
        let (block, live) = self.blocks.range(..=address).next_back()?;
        (block + live.size).checked_sub(address).filter(|&left| left > 0)
    }

    pub(super) fn expect_room(&self, address: usize) {
        let is_ours = query::is_ours(address as *const u8);
        let expected = self.bytes_left(address).unwrap_or(if is_ours { 0 } else { usize::MAX });
        assert_eq!(raw::room(address), expected, "the room at {address:#x}");
        assert!(!is_ours || system().is_mapped(address..address + 1), "{address:#x} is not ours");
    }

    pub(super) fn expect_exact_bounds(&self, block: usize) {
        let size = self.blocks[&block].size;
        let rooms = [block - 1, block, block + size / 2, block + size.max(1) - 1, block + size];
        assert_eq!(rooms.map(raw::room), [0, size, size - size / 2, size.min(1), 0], "its room");
        if !audit::is_small(block) && guards_are_complete() {
            let page = machine().page_size;
            // An empty block is in the guard that follows a page of its own.
            let first = (block - usize::from(size == 0)) / page * page;
            let after = (block + size).next_multiple_of(page);
            assert!(system().is_closed(after..after + page), "no guard follows it");
            let is_behind_guard = system().is_closed(first - page..first);
            assert!(is_behind_guard || block.is_multiple_of(page), "no guard comes before it");
        }
    }

    pub(super) fn expect_end_at_guard(&self, block: usize, align: usize) {
        let (size, page) = (self.blocks[&block].size, machine().page_size);
        let options = self.heaps[self.blocks[&block].heap].unwrap().options;
        let may_start_at_guard = options.isolate != 0 && options.guard == crate::GuardSide::Before;
        if !audit::is_small(block) {
            let gap = (block + size).next_multiple_of(page) - (block + size);
            let starts_at_guard = may_start_at_guard && block.is_multiple_of(page);
            assert!(gap < align.max(16) || starts_at_guard, "it ends {gap} bytes before its guard");
            let starts_page = size != 0 && block.is_multiple_of(page) && guards_are_complete();
            assert!(!starts_page || system().is_closed(block - 1..block), "no guard before it");
        }
    }

    /// Whether a byte beside a block is on another page of its mapping, and so is no canary.
    pub(super) fn is_guard_of(&self, block: usize, at: usize) -> bool {
        !audit::is_small(block) && at.max(block).is_multiple_of(machine().page_size)
    }

    /// Does what the C library does for a copy to `address` that is one byte too long.
    pub(super) fn overrun(&mut self, address: usize) {
        (-40..40).for_each(|step| self.expect_room(address.wrapping_add_signed(step)));
        let Some(len) = raw::room(address).checked_add(1) else { return };
        let kinds: &[_] = match self.bytes_left(address) {
            Some(_) => &[Overflow],
            None if audit::is_freed(address) => &[UseAfterFree],
            None => &[Overflow, Underflow, UseAfterFree],
        };
        raw::report_range("memcpy", address, len, true, 0);
        // A range that starts between blocks may be put down to one beside it.
        let around = block_near(address).filter(|block| block.contains(address));
        let named = around.or_else(|| block_meant(address, len));
        expect_report(kinds, named.map_or(address, |block| block.address));
    }
}
