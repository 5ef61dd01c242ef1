//! What a program may do to the whole pages of a large block, and to all its memory.
//!
//! - The block can still be freed, and resized if it can be read and its last page written.
//! - No mark reaches a page's next owner, and a fork takes away only what is in a live block.
//! - After `mlockall` and `process::prefault`, every live block is in memory.

use core::ops::Range;

use super::model::Model;
use super::script::Part;
use super::system::{Mark, machine, system};
use super::{audit, isolate};

/// The pages that a range touches.
fn pages_of(range: Range<usize>) -> Range<usize> {
    let page = machine().page_size;
    if range.is_empty() {
        0..0
    } else {
        range.start / page * page..range.end.next_multiple_of(page)
    }
}

impl Model {
    fn range_of(&self, block: usize) -> Range<usize> {
        block..block + self.blocks[&block].size
    }

    /// The whole pages of the newest large block that has any, from `back` on.
    pub(super) fn markable(&self, back: usize) -> Option<Range<usize>> {
        let (page, back) = (machine().page_size, back.checked_rem(self.order.len())?);
        let large = self.order.iter().rev().skip(back).filter(|&&block| !audit::is_small(block));
        large
            .map(|&block| block.next_multiple_of(page)..self.range_of(block).end / page * page)
            .find(|pages| !pages.is_empty())
    }

    pub(super) fn mark(&mut self, back: usize, mark: Mark, part: Part) {
        let (Some(all), page) = (self.markable(back), machine().page_size) else { return };
        let part = part.of(all.len() / page);
        system().mark(all.start + part.start * page..all.start + part.end * page, mark);
    }

    pub(super) fn expect_no_marks(&self, range: Range<usize>) {
        assert_eq!(system().mark_in(range), None, "a mark reached the next owner");
    }

    /// Lifts the protection that would stop any allocator from copying a block, or this one from
    /// moving its canary.
    pub(super) fn allow_resize(&self, block: usize) {
        let range = self.range_of(block);
        system().unmark(pages_of(range.clone()), Mark::Hidden);
        system().unmark(pages_of(range.start.max(range.end - 1)..range.end), Mark::ReadOnly);
    }

    /// A block whose first `kept` bytes have stayed in place has marks only there. It becomes
    /// writable again.
    pub(super) fn settle_marks(&self, block: usize, kept: usize) {
        let kept = pages_of(block..block + kept);
        self.expect_no_marks(kept.end.max(block)..self.range_of(block).end.max(kept.end));
        system().unmark(kept, Mark::ReadOnly);
    }

    pub(super) fn lock_all(&mut self, future: Option<bool>) {
        system().lock_all(future);
        if future.is_some() {
            crate::heap::process::prefault();
            let is_in_memory = |&block: &usize| system().populated.covers(self.range_of(block));
            assert!(self.blocks.keys().all(is_in_memory), "a locked block is not in memory");
        }
    }

    /// The child goes on with the script. It needs the live blocks, so they lose the marks that
    /// would take them away.
    pub(super) fn fork(&mut self) {
        for block in self.blocks.keys().map(|&block| pages_of(self.range_of(block))) {
            system().unmark(block.clone(), Mark::DontFork);
            system().unmark(block, Mark::WipeOnFork);
        }
        // The child could map something in the hole, and lose it when the allocator unmaps that.
        let holes = system().marked(Mark::DontFork).runs();
        assert!(holes == 0 || system().failures > 0, "a child lacks pages that the allocator has");
        match isolate::fork(true) {
            0 => system().lock_all(None),
            child => isolate::exit(isolate::wait_for(child)),
        }
    }
}
