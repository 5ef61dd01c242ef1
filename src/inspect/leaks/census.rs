//! A copy of what the heaps know about their blocks, in memory that is in no heap.

use super::Checkpoint;
use crate::block::Block;
use crate::heap::process;
use crate::inspect::stack::StackId;
use crate::sys::MappedVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// No pointer to it has been found.
    Unreached,
    Reached,
    /// It is lost together with the block at this index, which is its own if it is lost directly.
    Lost(u32),
    /// A call is freeing or moving it. Until `realloc` has copied it, its pointers still count.
    Busy,
}

#[derive(Clone, Copy)]
pub(super) struct Occupant {
    pub(super) address: usize,
    pub(super) size: usize,
    pub(super) heap: u32,
    pub(super) stack: StackId,
    pub(super) since: Checkpoint,
    pub(super) verdict: Verdict,
}

pub(super) struct Census(pub(super) MappedVec<Occupant>);

impl Census {
    fn add(&mut self, block: &Block) -> Option<()> {
        self.0.push(Occupant {
            address: block.address,
            size: block.size,
            heap: block.heap,
            stack: block.history.allocated_at,
            since: Checkpoint(block.history.checkpoint),
            verdict: if block.is_live() { Verdict::Unreached } else { Verdict::Busy },
        })
    }

    /// Visits one heap after another. `None` means out of memory.
    pub(super) fn of_each_heap() -> Option<Self> {
        let (mut census, mut complete) = (Self(MappedVec::new()), true);
        for heap in process::handles().filter_map(process::enter) {
            heap.for_each_occupant(|block| complete &= census.add(block).is_some());
        }
        complete.then_some(census)
    }
}
