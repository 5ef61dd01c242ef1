//! Faults: one type for every misuse that the heap detects, and one exit for them all.

#[expect(unsafe_code, reason = "keeps a function pointer in an atomic")]
mod callback;
mod limit;
mod report;
#[cfg(test)]
mod tests;

use core::fmt::Write;

pub use callback::{FaultReport, set_fault_callback};
pub(crate) use report::write_frames;
use report::{Origin, Report};

use crate::call::Call;
use crate::options::OnFault;
use crate::os::signal::{self, Registers};
use crate::os::{identity, keeping_errno};
use crate::stack::{self, StackId};
use crate::sync::{AtomicU64, Relaxed};
use crate::text::{self, Message};

/// The frames shown when the first ones are likely to be wrappers, as in Rust.
const UNWOUND_DEPTH: usize = 12;

static COUNT: AtomicU64 = AtomicU64::new(0);
static LIMIT: limit::Limit = limit::Limit::new();

/// What the program did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// A write after the end of a block.
    Overflow,
    /// A write before the start of a block.
    Underflow,
    /// A free of a block that is already free.
    DoubleFree,
    /// A free of an address that is not the start of a block.
    InvalidFree,
    /// A `realloc` of an address that is not the start of a live block.
    InvalidRealloc,
    /// A write to a freed block, found afterwards.
    WriteAfterFree,
    /// A free that states another size than the block has.
    WrongSize,
    /// A free by a function that doesn't match the one that allocated the block.
    WrongFamily,
    /// An access to a freed block that raised `SIGSEGV`.
    UseAfterFree,
    /// An access to a guard page.
    GuardPage,
    /// Use of a destroyed heap's handle or block.
    DestroyedHeap,
}

impl FaultKind {
    /// The words that a report starts with.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Overflow => "overflow",
            Self::Underflow => "underflow",
            Self::DoubleFree => "double free",
            Self::InvalidFree => "invalid free",
            Self::InvalidRealloc => "invalid realloc",
            Self::WriteAfterFree => "write after free",
            Self::WrongSize => "wrong size",
            Self::WrongFamily => "wrong family",
            Self::UseAfterFree => "use after free",
            Self::GuardPage => "guard page hit",
            Self::DestroyedHeap => "destroyed heap",
        }
    }
}

/// What more is known about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    None,
    /// The address is in none of our mappings.
    Foreign,
    /// The address is in a slot, but not where its block starts.
    Interior,
    NeverHandedOut,
    /// The block has been freed.
    Freed,
    /// The damage is to a block beside the one in the call.
    Neighbor,
    /// The damage is to a free slot.
    FreeSlot,
    /// The address is a heap's handle.
    Handle,
    ClaimedSize(usize),
    AllocatedBy(&'static str),
}

/// A misuse of the heap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) address: usize,
    /// The size of the block.
    pub(crate) size: Option<usize>,
    /// From the start of the block to the damage, or to the pointer.
    pub(crate) offset: Option<isize>,
    pub(crate) detail: Detail,
    pub(crate) allocated_at: StackId,
    pub(crate) freed_at: StackId,
}

impl Fault {
    pub(crate) const fn new(kind: FaultKind, address: usize) -> Self {
        let (allocated_at, freed_at) = (StackId::NONE, StackId::NONE);
        Self {
            kind,
            address,
            size: None,
            offset: None,
            detail: Detail::None,
            allocated_at,
            freed_at,
        }
    }
}

/// The faults detected in this process so far, in every heap, whether or not a report was written.
pub fn fault_count() -> u64 {
    COUNT.load(Relaxed)
}

/// Counts, reports, calls back and, unless `on_fault` says otherwise, aborts. The caller holds no
/// lock. `heap_name` is empty if no heap is involved.
#[cold]
#[inline(never)]
pub(crate) fn raise(
    fault: &Fault,
    call: Call,
    heap_name: &str,
    on_fault: OnFault,
    stack_depth: u8,
) {
    #[cfg(all(test, loom))]
    if crate::models::process::catch(fault.kind) {
        return;
    }
    COUNT.fetch_add(1, Relaxed);
    keeping_errno(|| {
        let mut frames = [0; stack::MAX_DEPTH];
        let least = if stack::is_return_address(call.caller) { 1 } else { UNWOUND_DEPTH };
        let frames = capture(call.caller, usize::from(stack_depth).max(least), &mut frames);
        let verdict = match on_fault {
            OnFault::Abort => limit::Verdict::Write { withheld: 0 },
            OnFault::Report => LIMIT.admit(identity::coarse_seconds()),
        };
        let origin = Origin::Call(call.function);
        let _ = match verdict {
            limit::Verdict::Write { withheld } => {
                write!(Message::new(), "{}", Report { fault, heap_name, origin, frames, withheld })
            }
            limit::Verdict::FirstWithheld => writeln!(
                Message::new(),
                "slimguard: too many faults; for up to {} seconds they are only counted (pid {})",
                limit::WINDOW_SECONDS,
                identity::process_id(),
            ),
            limit::Verdict::Withheld => Ok(()),
        };
        callback::notify(&FaultReport {
            kind: fault.kind,
            address: fault.address,
            size: fault.size,
            offset: fault.offset,
            heap: heap_name,
            caller: frames.first().copied(),
        });
    });
    if on_fault == OnFault::Abort {
        signal::abort();
    }
}

/// Has `explain` called for each segmentation fault, before the signal is passed on.
pub(crate) fn install_segv_handler(explain: signal::Explain) {
    signal::watch_segv(explain);
}

/// Reports the access by the code with these registers, from the handler of `SIGSEGV`.
#[cold]
pub(crate) fn explain(fault: &Fault, registers: Registers, heap_name: &str, stack_depth: u8) {
    COUNT.fetch_add(1, Relaxed);
    // The program's own handler may recover, again and again.
    let limit::Verdict::Write { withheld } = LIMIT.admit(identity::coarse_seconds()) else {
        return;
    };
    stack::on_spare_stack(&mut || {
        let mut frames = [0; stack::MAX_DEPTH];
        let depth = usize::from(stack_depth).clamp(UNWOUND_DEPTH, stack::MAX_DEPTH);
        let len = stack::capture_interrupted(registers, &mut frames[..depth]);
        let (origin, frames) = (Origin::Access, frames.get(..len).unwrap_or_default());
        let _ = write!(Message::new(), "{}", Report { fault, heap_name, origin, frames, withheld });
    });
}

fn capture(caller: usize, depth: usize, frames: &mut [usize; stack::MAX_DEPTH]) -> &[usize] {
    let len = stack::capture(caller, &mut frames[..depth.min(stack::MAX_DEPTH)]);
    frames.get(..len).unwrap_or_default()
}

/// Gives the child its own pid, log and count.
pub(crate) fn after_fork_in_child() {
    identity::after_fork_in_child();
    text::after_fork_in_child();
    callback::after_fork_in_child();
    COUNT.store(0, Relaxed);
    LIMIT.reset();
}

/// Leaves no handler or descriptor behind when this code is unloaded.
pub(crate) fn before_unload() {
    signal::remove_handlers();
    text::close_log();
}
