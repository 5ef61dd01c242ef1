//! Calls that are served *aside*, with no lock, because a fork has kept them waiting at
//! [its gate](crate::sys::fork_gate), and may itself be waiting for their thread.
//!
//! A new block gets a mapping of its own, as a large one does. A free is postponed until the fork ends.
//! Diagnostics don't see the new block being made.

use core::ptr::NonNull;

use super::diagnose::{self, Found};
use super::general::Job;
use super::large::LargeBlocks;
use super::process::UNSTATED;
use super::request::{Given, Request};
use super::watch::Attempt;
use crate::block::{self, Live};
use crate::call::{Call, Family, Function};
use crate::sync::{AtomicUsize, SeqCst};
use crate::sys::{Claimed, Extent, Large, Owned, fork_gate, large, spares};

/// How many threads are doing postponed frees.
static CATCHING_UP: AtomicUsize = AtomicUsize::new(0);

impl Attempt<'_> {
    /// `None` means that it has to wait, with nothing changed.
    pub(super) fn serve_aside(&mut self, found: Option<Found>) -> Option<NonNull<u8>> {
        let (expected, pointer) = (self.expected(), &mut self.given.pointer);
        match found {
            Some(Found::Region(region)) => {
                let old = Claimed::new(pointer, region.any(), expected)?;
                self.dispose_aside(old)
            }
            Some(Found::Mapping(entry)) => {
                let old = Large::new(pointer, entry, self.heap.id, expected)?;
                self.dispose_aside(old)
            }
            None => self.make_aside(self.request?, None),
        }
    }

    fn dispose_aside(&mut self, old: impl Owned) -> Option<NonNull<u8>> {
        let make = |request| self.make_aside(request, Some(old.extent()));
        let (result, state) = (self.request.map_or(Some(NonNull::dangling()), make), old.state());
        old.restore(state, &mut self.given.pointer);
        result.inspect(|_| spares::postpone(&mut self.given.pointer))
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

/// Does what those calls left undone. It follows each of them and each fork, so one of the two finds the
/// gate open.
pub(super) fn catch_up() {
    if !fork_gate::is_closed()
        && let Some(_pass) = fork_gate::enter()
    {
        finish_calls();
    }
}

/// Returns once the frees that have been postponed are done, so that none outlives its heap.
pub(super) fn wait_for_postponed() {
    while spares::has_postponed() {
        if let Some(_pass) = fork_gate::enter() {
            finish_calls();
            break;
        }
    }
    fork_gate::wait_for_zero(&CATCHING_UP);
}

/// The caller has passed the gate.
fn finish_calls() {
    CATCHING_UP.fetch_add(1, SeqCst);
    large::enter_strays();
    for pointer in spares::postponed().filter(|pointer| pointer.address() != 0) {
        // The program's own call was checked for the family.
        let state = diagnose::block_near(pointer.address()).map_or(0, |block| block.state);
        let function = match block::family(state) {
            Some(Family::New) => Function::Delete,
            Some(Family::NewArray) => Function::DeleteArray,
            _ => Function::Free,
        };
        Job::take(Given::new(pointer, None), None, Call { function, caller: 0 }).serve(&UNSTATED);
    }
    let _ = CATCHING_UP.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}
