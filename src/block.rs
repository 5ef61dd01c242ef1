//! What small and large blocks have in common: their description, and the faults about them.

use crate::fault::{Detail, Fault, FaultKind};
use crate::mode::Claim;
use crate::record::{Family, History, State};

/// A block, live or freed, as its record describes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) address: usize,
    pub(crate) size: usize,
    pub(crate) state: State,
    pub(crate) history: History,
    /// The number of its heap.
    pub(crate) heap: u32,
}

impl Block {
    pub(crate) fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.address) < self.size.max(1)
    }

    /// A fault about the byte `offset` bytes from the block's start.
    pub(crate) fn fault(&self, kind: FaultKind, offset: isize, detail: Detail) -> Fault {
        Fault {
            size: Some(self.size),
            offset: Some(offset),
            detail,
            allocated_at: self.history.allocated_at,
            freed_at: self.history.freed_at,
            ..Fault::new(kind, self.address)
        }
    }

    /// A fault about a pointer into or near the block.
    pub(crate) fn fault_at(&self, kind: FaultKind, address: usize, detail: Detail) -> Fault {
        let offset = address.wrapping_sub(self.address) as isize;
        Fault { address, ..self.fault(kind, offset, detail) }
    }

    /// The fault for a damaged canary byte.
    pub(crate) fn damage(&self, offset: isize, detail: Detail) -> Fault {
        let kind = if offset < 0 { FaultKind::Underflow } else { FaultKind::Overflow };
        self.fault(kind, offset, detail)
    }

    /// Why `address` can't be freed with this claim, if it can't.
    pub(crate) fn refusal(&self, address: usize, claim: Claim) -> Option<Fault> {
        let (kind, detail) = match (self.state, claim.size) {
            _ if address != self.address => (FaultKind::InvalidFree, Detail::Interior),
            (state, _) if !state.is_live() => (FaultKind::DoubleFree, Detail::None),
            (State::Live(family), _) if claim.family.is_some_and(|claimed| claimed != family) => {
                let name = match family {
                    Family::Malloc => "malloc",
                    Family::New => "operator new",
                    Family::NewArray => "operator new[]",
                };
                (FaultKind::WrongFamily, Detail::AllocatedBy(name))
            }
            (_, Some(size)) if size != self.size => {
                (FaultKind::WrongSize, Detail::ClaimedSize(size))
            }
            _ => return None,
        };
        Some(self.fault_at(kind, address, detail))
    }
}

impl Fault {
    pub(crate) fn with_detail(kind: FaultKind, address: usize, detail: Detail) -> Self {
        Self { detail, ..Self::new(kind, address) }
    }

    /// Whether this is damage that was found and set aside, so that the call can be tried again.
    /// Other faults refuse the call.
    pub(crate) fn is_damage(&self) -> bool {
        matches!(self.kind, FaultKind::Overflow | FaultKind::Underflow | FaultKind::WriteAfterFree)
    }
}
