//! The words of a fault report.

use core::fmt::{self, Display, Formatter};

use super::frames::{Footer, write_frames};
use crate::call::Function;
use crate::fault::{Detail, Fault, FaultKind};
use crate::inspect::stack::{self, Location};
use crate::log::{Escaped, Plural};
use crate::os::identity::{self, Time};

/// The frames shown when the first ones are likely to be wrappers, as in Rust.
pub(super) const UNWOUND_DEPTH: usize = 12;

/// How a fault came to light.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Call(Function),
    /// A segmentation fault.
    Access,
    /// A segmentation fault on a null pointer that was read from the fault's address.
    NullPointer,
}

pub(super) struct Report<'a> {
    pub(super) fault: &'a Fault,
    pub(super) heap_name: &'a str,
    pub(super) origin: Origin,
    pub(super) frames: &'a [usize],
    /// The faults before this one that the rate limit kept out of the log.
    pub(super) withheld: u64,
    pub(super) time: Time,
}

/// The address and the offset to show. A refused range is shown as its damage would have been: by
/// its block, and the first byte that it must not touch.
pub(super) fn place(fault: &Fault) -> (usize, Option<isize>) {
    let (Detail::Range { .. }, Some(size), Some(start)) = (fault.detail, fault.size, fault.offset)
    else {
        return (fault.address, fault.offset);
    };
    let first = if fault.kind == FaultKind::Overflow { start.max(size as isize) } else { start };
    (fault.address.wrapping_sub(start as usize), Some(first))
}

/// A length that the program gave. A wrong one is often the difference of a pointer and null.
struct Length {
    bytes: usize,
    hides_addresses: bool,
}

impl Display for Length {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.hides_addresses && self.bytes > 1 << 20 {
            true => f.write_str("over 1 MiB"),
            false => Plural(self.bytes, "byte").fmt(f),
        }
    }
}

/// The alternate form is for a reader who must learn no address.
impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let fault = self.fault;
        let (process, thread) = (identity::process_id(), identity::thread_id());
        writeln!(f, "slimguard: {} (pid {process}, thread {thread})", fault.kind.name())?;
        let (address, offset) = place(fault);
        write!(f, "    address {address:#x}")?;
        if let Some(size) = fault.size {
            write!(f, ", block of {}", Plural(size, "byte"))?;
        }
        if let Some(offset) = offset {
            write!(f, ", offset {offset}")?;
        }
        if !self.heap_name.is_empty() {
            write!(f, ", heap \"{}\"", Escaped(self.heap_name.as_bytes()))?;
        }
        f.write_str("\n    ")?;
        self.explain(f)?;
        f.write_str("\n")?;

        let name = |function: Function| match fault.detail {
            Detail::Range { function, .. } => function,
            _ => function.name(),
        };
        match self.origin {
            Origin::Call(function) if self.frames.is_empty() => {
                writeln!(f, "    detected in {}", name(function))
            }
            Origin::Call(function) => {
                writeln!(f, "    detected in {}, called from:", name(function))
            }
            Origin::Access | Origin::NullPointer => writeln!(f, "    detected by SIGSEGV, at:"),
        }?;
        let mut footer = Footer::at(self.time);
        let detected = self.frames.iter().map(|&frame| Location::of(frame));
        write_frames(f, detected.clone())?;
        footer.add(detected);
        for (event, id) in [("allocated", fault.allocated_at), ("freed", fault.freed_at)] {
            if !stack::frames(id).is_empty() {
                writeln!(f, "    {event} at:")?;
                write_frames(f, stack::locations(id))?;
                footer.add(stack::locations(id));
            }
        }
        crate::startup::program::write_command(f)?;
        if self.withheld != 0 {
            writeln!(
                f,
                "    {} withheld before this one",
                Plural(self.withheld as usize, "report")
            )?;
        }
        footer.fmt(f)
    }
}

impl Report<'_> {
    fn explain(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use FaultKind::*;
        let (fault, hides_addresses) = (self.fault, f.alternate());
        let length = |bytes| Length { bytes, hides_addresses };
        let words = match (fault.kind, fault.detail) {
            _ if matches!(self.origin, Origin::NullPointer) => {
                "the program followed a pointer that it read from a freed block, as a virtual call \
                 on a deleted object does"
            }
            (_, Detail::Foreign) => "the pointer is foreign: it is not in any heap's memory",
            (_, Detail::Interior) => "the pointer is interior: it is not the start of a block",
            (_, Detail::NeverHandedOut) => "the pointer is to a slot that was never handed out",
            (_, Detail::ClaimedSize(size)) => {
                return write!(f, "the caller gave its size as {}", length(size));
            }
            (_, Detail::AllocatedBy(family)) => {
                return write!(f, "the block came from {family}, which this call doesn't match");
            }
            (kind, Detail::Range { function, len, is_write }) => {
                let verb = if is_write { "write" } else { "read" };
                write!(f, "{function} would {verb} {} ", length(len))?;
                let Some(start) = fault.offset else {
                    return f.write_str("in heap memory that holds no block");
                };
                let why = match kind {
                    Overflow => "which goes past the end of the block",
                    Underflow => "which is before the start of the block",
                    _ => "in a block that has been freed",
                };
                return write!(f, "from offset {start}, {why}");
            }
            (Overflow, Detail::Neighbor) => "something wrote past the end of a neighboring block",
            (Underflow, Detail::Neighbor) => {
                "something wrote before the start of a neighboring block"
            }
            (Overflow, _) => "something wrote past the end of the block",
            (Underflow, _) => "something wrote before the start of the block",
            (DoubleFree, _) | (InvalidFree | InvalidRealloc, Detail::Freed) => {
                "the block has already been freed"
            }
            (InvalidFree | InvalidRealloc, _) => "the pointer is not the start of a live block",
            (WriteAfterFree, _) => "something wrote to the block after it was freed",
            (WrongSize, _) => "the caller gave another size than the block has",
            (WrongFamily, _) => "the block came from a function that this call doesn't match",
            (UseAfterFree, _) => "the program read or wrote a block that has been freed",
            (GuardPage, _) => match (fault.size, fault.offset) {
                (Some(0), _) => "the program read or wrote through a block of size zero",
                (_, Some(..0)) => "the program read or wrote before the start of the block",
                (_, Some(_)) => "the program read or wrote past the end of the block",
                _ => "the program read or wrote heap memory that holds no block",
            },
            (DestroyedHeap, Detail::Handle) => "the handle is not that of a live heap",
            (DestroyedHeap, _) => "the block's heap has been destroyed or reset",
        };
        f.write_str(words)
    }
}
