//! What small and large blocks have in common: their description, and the faults about them.

use crate::call::{Family, Function};
use crate::fault::{Detail, Fault, FaultKind, StackId};
use crate::logic::record;

/// Takes the place of a heap's number where that heap has been destroyed.
pub(crate) const DESTROYED: u32 = u32::MAX;

/// Who allocated and freed a block. It is kept only while a heap records stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct History {
    pub(crate) allocated_at: StackId,
    pub(crate) freed_at: StackId,
    /// The last checkpoint before the block was allocated.
    pub(crate) checkpoint: u32,
}

impl History {
    pub(crate) const NONE: Self =
        Self { allocated_at: StackId::NONE, freed_at: StackId::NONE, checkpoint: 0 };
}

/// A block, live or freed, as its record describes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) address: usize,
    pub(crate) size: usize,
    /// One of the states in [`record`].
    pub(crate) state: usize,
    pub(crate) history: History,
    /// The number of its heap.
    pub(crate) heap: u32,
}

/// The family in a live state, unless the block is damaged.
pub(crate) fn family(state: usize) -> Option<Family> {
    let families = [Family::Malloc, Family::New, Family::NewArray];
    families.get(state % record::SAMPLED).copied().filter(|_| state >= record::LIVE)
}

/// One of the live states, and never any other.
#[derive(Clone, Copy)]
pub(crate) struct Live {
    /// What the state adds to [`record::LIVE`].
    marks: u8,
}

impl Live {
    pub(crate) fn new(family: Family, is_sampled: bool) -> Self {
        Self::of(family as usize + if is_sampled { record::SAMPLED } else { 0 })
    }

    /// The live state that has the marks of `state`.
    pub(crate) fn of(state: usize) -> Self {
        Self { marks: (state % record::LIVE) as u8 }
    }

    pub(crate) fn is_damaged(self) -> bool {
        record::is_damaged(self.state())
    }

    pub(crate) fn damaged(self) -> Self {
        Self::of(self.state() | record::DAMAGED)
    }

    pub(crate) fn state(self) -> usize {
        record::LIVE + usize::from(self.marks) % record::LIVE
    }
}

/// What a block has to be like, for a call to take it from the program.
#[derive(Clone, Copy, Default)]
pub(crate) struct Expected {
    pub(crate) size: Option<usize>,
    pub(crate) family: Option<Family>,
    /// Neither empty, damaged nor sampled.
    pub(crate) is_plain: bool,
}

impl Expected {
    #[inline(always)]
    pub(crate) fn accepts(self, size: usize, state: usize) -> bool {
        (!self.is_plain || record::is_plainly_live(state))
            && self.size.is_none_or(|expected| expected == size)
            && self.family.is_none_or(|expected| family(state).is_none_or(|own| own == expected))
    }
}

impl Block {
    pub(crate) fn is_live(&self) -> bool {
        record::is_live(self.state)
    }

    /// The function that matches the one that allocated it.
    pub(crate) fn freed_by(&self) -> Function {
        let functions = [Function::Free, Function::Delete, Function::DeleteArray];
        family(self.state).map_or(Function::Free, |family| functions[family as usize])
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.address) < self.size.max(1)
    }

    /// A fault about the block, which shows at the byte at `address`.
    pub(crate) fn fault(&self, kind: FaultKind, address: usize, detail: Detail) -> Fault {
        let History { allocated_at, freed_at, .. } = self.history;
        let (size, offset) = (Some(self.size), Some(address.wrapping_sub(self.address) as isize));
        Fault { kind, address: self.address, size, offset, detail, allocated_at, freed_at }
    }

    /// A fault about a pointer into or near the block.
    pub(crate) fn fault_at(&self, kind: FaultKind, address: usize, detail: Detail) -> Fault {
        Fault { address, ..self.fault(kind, address, detail) }
    }
}
