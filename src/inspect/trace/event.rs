//! What the trace records of a call.

use crate::HeapId;
use crate::call::Function;
use crate::inspect::Stack;

/// One call by the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Nanoseconds since the trace began.
    pub time: u64,
    /// The kernel's id of the calling thread.
    pub thread: u32,
    /// The heap that served the call.
    pub heap: HeapId,
    /// What was called.
    pub function: Function,
    /// The alignment that was asked for, or 1 if none was.
    pub alignment: usize,
    /// The block that was returned or freed, or 0 if the allocation failed.
    pub address: usize,
    /// The block that was passed to `realloc`, and otherwise 0.
    pub old_address: usize,
    /// The bytes that were asked for, or the size of the block that was freed.
    pub size: usize,
    /// Where the call came from.
    pub stack: Stack,
}
