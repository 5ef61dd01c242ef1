//! Calls that are served *aside*, with no lock, because a fork has kept them waiting at
//! [its gate](crate::sys::fork_gate), and may itself be waiting for their thread.
//!
//! A new block gets a mapping of its own, as a large one does. A free is postponed until the fork ends.
//! Diagnostics don't see the new block being made.

use core::ptr::NonNull;

use super::diagnose::Container;
use super::heap_call::HeapCall;
use super::large::LargeBlocks;
use super::request::Request;
use crate::block::Live;
use crate::sys::{Claimed, ClaimedBlock, Extent, Large, postponed};

impl HeapCall<'_> {
    /// `None` means that it has to wait, with nothing changed.
    pub(super) fn serve_aside(&mut self, found: Option<Container>) -> Option<NonNull<u8>> {
        let (expected, pointer) = (self.expected(), &mut self.argument.pointer);
        match found {
            Some(Container::Region(region)) => {
                let old = Claimed::new(pointer, region.lookup(), expected)?;
                self.free_or_resize_aside(old)
            }
            Some(Container::Mapping(entry)) => {
                let old = Large::new(pointer, entry, self.heap.id, expected)?;
                self.free_or_resize_aside(old)
            }
            None => self.make_aside(self.request?, None),
        }
    }

    fn free_or_resize_aside(&mut self, old: impl ClaimedBlock) -> Option<NonNull<u8>> {
        let (extent, state) = (old.extent(), old.state());
        // A block whose free is postponed is still live, so only the list shows that it was given up.
        let is_faulty = postponed::has(extent.address()) || !extent.has_intact_canaries(self.mode);
        let result = match self.request {
            _ if is_faulty => None,
            Some(request) => self.make_aside(request, Some(extent)),
            None => Some(NonNull::dangling()),
        };
        old.restore(state, &mut self.argument.pointer);
        result.inspect(|_| postponed::add(&mut self.argument.pointer))
    }

    fn make_aside(&self, request: Request, old: Option<&Extent>) -> Option<NonNull<u8>> {
        self.admit(request, request.size).ok()?;
        let Some(block) = LargeBlocks::allocate_aside(request, (self.heap.id, self.mode)) else {
            self.refund(request.size);
            return None;
        };
        self.heap.ledger.change_large(0, block.data_len());
        old.inspect(|old| block.extent().copy_from(old));
        Some(block.publish(Live::new(self.call.function.family(), false)))
    }
}

#[cfg(test)]
mod tests;
