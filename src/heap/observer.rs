//! The one hook through which diagnostics watch the allocator, which never imports them.

use crate::call::Call;
use crate::fault::{Detail, Fault, FaultKind, StackId};
use crate::options::{OnFault, Options};

/// The floor above implements [`Observer`] for this, and nothing else can.
pub(crate) enum Inspector {}

/// Names a heap without pointing to it, so that a stale or wild one is harmless. It has the heap's
/// number in its low half and its generation in the high half, which makes the default heap zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(crate) u64);

impl Handle {
    pub(crate) const DEFAULT: Self = Self(0);

    /// The fault of using this handle after its heap was destroyed.
    pub(crate) fn fault(self) -> Fault {
        Fault::new(FaultKind::DestroyedHeap, self.0 as usize, Detail::Handle)
    }
}

/// A call, as the trace and the profile hear of it. They hear of a free before its slot can be reused, and
/// of an allocation once it has succeeded or failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub(crate) call: Call,
    pub(crate) heap: Handle,
    /// The block that was made or freed, or zero.
    pub(crate) address: usize,
    /// The block that `realloc` was given, or zero.
    pub(crate) old_address: usize,
    pub(crate) size: usize,
    /// Zero for a free.
    pub(crate) align: usize,
    pub(crate) stack: StackId,
}

/// What the heap tells diagnostics. It holds no lock meanwhile, unless a method says so. The methods about a
/// single call may also run inside a named heap's gate.
pub(crate) trait Observer {
    /// The default heap is about to start.
    fn starting();
    /// The default heap works.
    fn started();
    /// A heap has these options from now on. Its settings are locked.
    fn configured(options: &Options);
    /// A call has left the cached path. Locks may be held by code that a signal interrupted.
    fn call_ended(call: Call);
    /// A call is about to leave the cached path, and is the first for a second, or since the command rang.
    fn second_passed();
    /// Reports a fault. If `on_fault` is to abort, the heap does that next.
    fn fault(fault: &Fault, call: Call, heap_name: &str, on_fault: OnFault, stack_depth: u8);

    /// Records the caller's stack, for a heap that keeps histories.
    fn stack(call: Call, depth: u8) -> StackId;
    /// The return address of the call that a stack was recorded for.
    fn innermost_frame(stack: StackId) -> Option<usize>;
    /// Records a call, for a heap that has `trace=on`.
    fn event(event: &Event);

    /// The bytes until the next sample, for a heap that has `profile=on`.
    fn next_interval(mean: usize, random: u64) -> usize;
    /// Unless it `is_own`, the heap samples only because the command has asked.
    fn sampled(event: &Event, mean: usize, is_own: bool);
    fn sample_released(address: usize);
    /// A named heap lost all its blocks. Its gates are held.
    fn heap_cleared(heap: Handle);

    /// Whether a signal interrupted this thread inside a lock that `before_fork` takes.
    fn holds_lock() -> bool;

    /// Runs once the heap's locks are held, because `event` takes its own inside a gate.
    fn before_fork();
    /// Runs after they are released.
    fn after_fork(in_child: bool);
    /// The process is ending. This first runs the heap's last `checks`, on a part of the stack where the
    /// addresses that they leave behind can't hide a leak. Unless it `may_wait`, it takes no lock.
    fn exiting(may_wait: bool, checks: impl FnOnce());
    /// This code is about to be unloaded.
    fn unloading();
}
