//! What must come of creating, configuring, choosing, resetting and destroying a heap.

use core::mem::ManuallyDrop;
use std::vec::Vec;

use super::model::{KnownHeap, Model, parse};
use super::system::system;
use crate::{Heap, Options, query, raw};

impl Model {
    pub(super) fn create(&mut self, heap: usize, text: &str) {
        let options = parse(text);
        self.clear(heap, true);
        let failures = system().failures;
        match Heap::new("named", options) {
            Ok(new) => self.heaps[heap] = Some(KnownHeap::new(raw::into_handle(new), options)),
            Err(error) => assert!(system().failures > failures, "{error}"),
        }
    }

    /// A change is made whole, unless it alters the shape of slots or the options are locked.
    pub(super) fn configure(&mut self, heap: usize, text: &str) {
        let old = self.known(heap).options;
        let new = old.parse(text).unwrap();
        let shape = |o: &Options| {
            (
                o.entropy,
                o.reuse_delay,
                o.full_pools,
                o.guard_interval,
                o.overprovision,
                o.canary,
                o.arenas,
            )
        };
        let is_allowed = new == old || !old.lock && shape(&new) == shape(&old);
        assert_eq!(self.heap(heap).configure(text).is_ok(), is_allowed);
        self.known(heap).options = if is_allowed { new } else { old };
        assert_eq!(self.heap(heap).options(), self.known(heap).options);
        self.known(heap).has_litter |= !self.known(heap).options.wipe;
        self.harm.excuse_stray_writes(heap);
    }

    pub(super) fn make_current(&mut self, heap: usize) {
        if heap != self.current {
            // SAFETY: the model forgets a heap's blocks when it clears it.
            if let Some(before) = unsafe { raw::set_current(self.known(heap).handle) } {
                assert_eq!(before, self.known(self.current).handle);
                self.current = heap;
            }
        }
    }

    pub(super) fn clear(&mut self, heap: usize, destroy: bool) {
        let Some(KnownHeap { handle, .. }) = self.heaps[heap] else { return };
        let own = |block: &&usize| self.blocks[block].heap == heap;
        let blocks: Vec<usize> = self.order.iter().rev().filter(own).copied().collect();
        for &block in &blocks {
            self.expect_contents(block);
            self.forget(block);
            self.harm.forget(block);
        }
        self.harm.excuse_stray_writes(heap);
        if destroy {
            self.make_current(if self.current == heap { 0 } else { self.current });
            drop(ManuallyDrop::into_inner(self.heap(heap)));
            (self.heaps[heap], self.destroyed) = (None, Some(handle));
        } else {
            self.heap(heap).reset();
            *self.known(heap) = KnownHeap::new(handle, self.known(heap).options);
        }
        assert!(
            !blocks.iter().any(|&block| query::can_free(block as *const u8)),
            "outlived its heap"
        );
    }
}
