//! A recorded stack, as the public interface shows it.

use core::fmt;

use crate::inspect::report;
use crate::inspect::stack::{self, StackId};

/// Where a call came from, as deep as its heap's `stack_depth` says. Equal stacks compare equal.
///
/// It displays as in a fault report: a line for each frame, with an offset for `addr2line`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stack(pub(crate) StackId);

impl Stack {
    /// The return addresses, innermost first. There are none if the stack was not recorded.
    pub fn frames(self) -> &'static [usize] {
        stack::frames(self.0)
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        report::write_frames(f, stack::locations(self.0))
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stack({:x?})", self.frames())
    }
}
