//! What must come of misuse, under `on_fault=report`.
//!
//! - A free or `realloc` of anything but a live block, or with a wrong claim, is reported once
//!   and changes nothing.
//! - A change to the byte before or after a block is reported once, at the latest when the block
//!   is freed or resized or its heap is checked, unless a guard page stops it.
//! - A write to a wiped block is reported by the next check, or before the byte is handed out
//!   or its page is released, as far as `verify` looks.
//! - At exit it is reported if its slot is waiting to be drawn, or its page was kept for it.
//! - Every report is for one of these.

use core::alloc::GlobalAlloc;
use core::ops::Range;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::vec::Vec;

use super::model::{Live, Model, layout};
use super::script::{Misuse, Part, Pointer};
use super::system::system;
use super::{audit, contents};
use crate::FaultKind::{self, *};
use crate::call::{Call, Function};
use crate::{SlimGuard, raw};

/// What a write after free stores. It is neither junk nor any block's contents.
const STRAY: u8 = 0x5c;

/// The kind and address of each fault that the model has yet to account for.
static REPORTS: Mutex<Vec<(FaultKind, usize)>> = Mutex::new(Vec::new());

pub(super) fn listen() {
    crate::set_fault_callback(Some(|fault| {
        REPORTS.lock().unwrap().push((fault.kind, fault.address))
    }));
}

fn take_reports() -> Vec<(FaultKind, usize)> {
    core::mem::take(&mut REPORTS.lock().unwrap())
}

/// Exactly one report has come.
pub(super) fn expect_report(kinds: &[FaultKind], address: usize) {
    let reports = take_reports();
    let is_right = matches!(reports[..], [(kind, at)] if kinds.contains(&kind) && at == address);
    assert!(is_right, "expected one of {kinds:?} at {address:#x}, and got {reports:x?}");
}

/// The C or C++ function that frees what `function` allocates.
pub(super) fn freeing(function: Function) -> Function {
    match function {
        Function::New => Function::Delete,
        Function::NewArray => Function::DeleteArray,
        _ => Function::Free,
    }
}

/// The damage that the script has done.
#[derive(Default)]
pub(super) struct Harm {
    /// Live blocks with a damaged canary, and the report that is still owed for each.
    spills: BTreeMap<usize, Option<FaultKind>>,
    /// By the address of the byte.
    stray_writes: BTreeMap<usize, Stray>,
    /// Whether there was any misuse, which may have touched pages that were released.
    pub(super) was_done: bool,
}

/// A write to a wiped block.
struct Stray {
    block: usize,
    heap: usize,
    /// Whether reuse is sure to notice.
    is_watched: bool,
    /// Whether its page had yet to be released, so that the release has to notice.
    is_resident: bool,
}

impl Harm {
    pub(super) fn forget(&mut self, block: usize) {
        self.spills.remove(&block);
    }

    pub(super) fn excuse_stray_writes(&mut self, heap: usize) {
        self.stray_writes.values_mut().for_each(|stray| stray.is_watched &= stray.heap != heap);
    }

    /// No page goes back to the system with a stray write that has not been reported.
    pub(super) fn expect_evidence_kept(&self) {
        for (&at, _) in self.stray_writes.iter().filter(|(_, s)| s.is_watched && s.is_resident) {
            let is_kept = system().is_open(at..at + 1) && contents::bytes(at..at + 1) == [STRAY];
            assert!(is_kept, "the stray write at {at:#x} was released with no report");
        }
    }

    /// Forgets the stray writes that a new block is about to cover.
    pub(super) fn cover(&mut self, block: Range<usize>) {
        self.stray_writes.retain(|address, _| !block.contains(address));
    }

    /// Whether the script wrote to a free slot in this range, and no report has told of it.
    pub(super) fn has_stray_write(&self, range: Range<usize>) -> bool {
        self.stray_writes.range(range).next().is_some()
    }

    /// Whether a report tells of damage that was done and not yet reported.
    fn accounts_for(&mut self, kind: FaultKind, block: usize) -> bool {
        match kind {
            WriteAfterFree => {
                let before = self.stray_writes.len();
                self.stray_writes.retain(|_, stray| stray.block != block);
                self.stray_writes.len() < before
            }
            _ => {
                self.spills.get_mut(&block).and_then(|owed| owed.take_if(|k| *k == kind)).is_some()
            }
        }
    }
}

impl Model {
    pub(super) fn take_damage_reports(&mut self) {
        REPORTS.lock().unwrap().retain(|&(kind, block)| !self.harm.accounts_for(kind, block));
    }

    pub(super) fn expect_no_other_fault(&mut self) {
        self.take_damage_reports();
        assert_eq!(take_reports(), [], "faults that nothing caused");
        self.harm.spills.retain(|block, _| self.blocks.contains_key(block));
    }

    pub(super) fn expect_damage_reported(&mut self, block: usize) {
        self.take_damage_reports();
        assert_eq!(self.harm.spills.get(&block).copied().flatten(), None, "missed at {block:#x}");
    }

    pub(super) fn expect_no_stray_write(&mut self, block: usize, size: usize) {
        for (&at, stray) in self.harm.stray_writes.range(block..block + size) {
            assert!(
                !stray.is_watched || contents::bytes(at..at + 1) != [STRAY],
                "a stray write was handed out"
            );
        }
        self.harm.cover(block..block + size);
    }

    pub(super) fn check(&mut self, heap: usize) {
        assert_eq!(self.heap(heap).check(), REPORTS.lock().unwrap().len());
        self.expect_no_other_fault();
        let mut owed = self.harm.spills.iter().filter(|(_, owed)| owed.is_some());
        assert_eq!(
            owed.find(|(block, _)| self.blocks[block].heap == heap),
            None,
            "a check missed it"
        );
    }

    pub(super) fn check_as_at_exit(&mut self, heap: usize) {
        let waiting = crate::heap::audit::check_as_at_exit(self.known(heap).handle);
        self.expect_no_other_fault();
        for (at, _) in self.harm.stray_writes.iter().filter(|(_, s)| s.is_watched && s.heap == heap)
        {
            assert!(!waiting.iter().any(|slot| slot.contains(at)), "the exit missed {at:#x}");
        }
    }

    pub(super) fn misuse(&mut self, misuse: Misuse) {
        self.harm.was_done = true;
        let live = |block| self.block(block).map(|block| (block, self.blocks[&block]));
        match misuse {
            Misuse::BadPointer { pointer, reallocates } => self.bad_pointer(pointer, reallocates),
            Misuse::WrongSize { block, by, reallocates } => {
                let Some((block, Live { size, function, .. })) = live(block) else { return };
                let (global, claim) = (SlimGuard::new(), layout(size ^ by, 1).unwrap());
                let kinds = if freeing(function) == Function::Free {
                    &[WrongSize][..]
                } else {
                    &[WrongSize, WrongFamily]
                };
                // SAFETY: the call is refused.
                self.expect_refusal(kinds, block, || unsafe {
                    match reallocates {
                        true => assert!(global.realloc(block as _, claim, 9).is_null()),
                        false => global.dealloc(block as _, claim),
                    }
                });
            }
            Misuse::WrongFamily { block } => {
                let Some((block, Live { heap, function, .. })) = live(block) else { return };
                let wrong = if function == Function::New {
                    Function::DeleteArray
                } else {
                    Function::Delete
                };
                // The record of a damaged block has no room for its family.
                if self.known(heap).options.check_delete && !self.harm.spills.contains_key(&block) {
                    // SAFETY: the call is refused.
                    let free = || unsafe {
                        super::model::free(block as _, None, Call { function: wrong, caller: 0 })
                    };
                    self.expect_refusal(&[WrongFamily], block, free);
                }
            }
            Misuse::Spill { block, is_after, bits } => {
                live(block).inspect(|&(block, live)| self.spill(block, live, is_after, bits));
            }
            Misuse::Overrun { pointer } => {
                self.resolve(pointer).inspect(|&address| self.overrun(address));
            }
            Misuse::WriteAfterFree { block, part, checks_at_once } => {
                live(block).inspect(|&(block, live)| {
                    self.write_after_free(block, live, part, checks_at_once)
                });
            }
            Misuse::StaleHandle => {
                let Some(handle) = self.destroyed else { return };
                let allocate = || {
                    raw::allocate_in(handle, 8, 8, Call { function: Function::Malloc, caller: 0 })
                };
                self.expect_refusal(&[DestroyedHeap], handle as usize, || {
                    assert!(allocate().is_null())
                });
            }
        }
    }

    fn resolve(&self, pointer: Pointer) -> Option<usize> {
        match pointer {
            Pointer::Freed(back) => self.freed.iter().rev().cycle().nth(back).copied(),
            Pointer::Near { block, offset } => {
                self.block(block).map(|b| b.wrapping_add_signed(offset))
            }
            Pointer::End(block) => self.block(block).map(|b| b + self.blocks[&b].size),
            Pointer::Wild(address) => Some(address),
        }
    }

    fn bad_pointer(&mut self, pointer: Pointer, reallocates: bool) {
        let address = self.resolve(pointer);
        let Some(address) = address.filter(|at| *at != 0 && !self.blocks.contains_key(at)) else {
            return;
        };
        let is_interior = self
            .blocks
            .range(..address)
            .next_back()
            .is_some_and(|(b, live)| address < b + live.size);
        let kinds: &[FaultKind] = match (reallocates, is_interior) {
            (true, true) => &[InvalidRealloc],
            (true, false) => &[InvalidRealloc, DestroyedHeap],
            (false, true) => &[InvalidFree],
            (false, false) if audit::is_freed(address) => &[DoubleFree],
            (false, false) => &[InvalidFree, DoubleFree, DestroyedHeap],
        };
        // SAFETY: the address is not a live block's.
        self.expect_refusal(kinds, address, || unsafe {
            match reallocates {
                true => assert!(
                    raw::reallocate(
                        address as _,
                        9,
                        1,
                        Call { function: Function::Realloc, caller: 0 }
                    )
                    .is_null()
                ),
                false => super::model::free(
                    address as _,
                    None,
                    Call { function: Function::Free, caller: 0 },
                ),
            }
        });
    }

    fn expect_refusal(&mut self, kinds: &[FaultKind], address: usize, call: impl FnOnce()) {
        crate::heap::audit::catch_up();
        let before = audit::audit(self);
        call();
        self.take_damage_reports();
        expect_report(kinds, address);
        assert_eq!(audit::audit(self), before, "a refused call changed the heap");
    }

    fn spill(&mut self, block: usize, live: Live, is_after: bool, bits: u8) {
        let (at, kind) =
            if is_after { (block + live.size, Overflow) } else { (block - 1, Underflow) };
        let is_new = live.size != 0 && !self.harm.spills.contains_key(&block);
        if is_new && self.known(live.heap).options.canary && !self.is_guard_of(block, at) {
            contents::bytes(at..at + 1)[0] ^= bits;
            self.harm.spills.insert(block, Some(kind));
        }
    }

    fn write_after_free(&mut self, block: usize, live: Live, part: Part, checks_at_once: bool) {
        let is_retired = self.harm.spills.contains_key(&block);
        self.free(block, false);
        let (options, offset) = (self.known(live.heap).options, part.of(live.size.max(1)).start);
        let at = block + offset;
        if !audit::is_small(block) || !system().is_open(at..at + 1) || audit::is_closed(at) {
            return;
        }
        contents::bytes(at..at + 1)[0] = STRAY;
        self.known(live.heap).has_litter = true;
        if options.wipe && !is_retired {
            let (is_watched, is_resident) = (offset < options.verify, !audit::is_released(at));
            let stray = Stray { block, heap: live.heap, is_watched, is_resident };
            self.harm.stray_writes.insert(at, stray);
            if checks_at_once {
                self.check(live.heap);
                assert!(!self.harm.has_stray_write(at..at + 1), "a check missed a stray write");
            }
        }
    }
}
