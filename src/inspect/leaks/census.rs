//! A copy of what the heaps know about their blocks, in memory that is in no heap.

use crate::inspect::stack::StackId;
use crate::inspect::view::{self, Block};
use crate::sys::MappedVec;

/// A moment, to list only the blocks that any thread allocated or reallocated after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Checkpoint(pub(crate) u32);

impl Checkpoint {
    /// The start of the process, which all blocks come after.
    pub const START: Self = Self(0);

    /// This moment. After 2^32 - 1 checkpoints, new ones all equal the last.
    pub fn now() -> Self {
        Self(view::new_checkpoint())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// No pointer to it has been found.
    Unreached,
    Reached,
    /// It is lost together with the block at this index, which is its own if it is lost directly.
    Lost(u32),
    /// The program has said that it is no leak.
    Kept,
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
            verdict: match block.history.freed_at {
                _ if !block.is_live() => Verdict::Busy,
                StackId::NEVER => Verdict::Kept,
                _ => Verdict::Unreached,
            },
        })
    }

    /// Visits one heap after another. `None` means out of memory.
    pub(super) fn of_each_heap() -> Option<Self> {
        let (mut census, mut complete) = (Self(MappedVec::new()), true);
        for heap in view::handles() {
            view::for_each_occupant(heap, |block| complete &= census.add(block).is_some());
        }
        complete.then_some(census)
    }
}
