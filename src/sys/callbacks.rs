//! What this floor needs from the one above, which it can't import.

use super::exclusive::Exclusive;

/// A thread's state. No other thread ever sees its own part.
#[repr(C)]
pub(crate) struct ThreadState<C, T> {
    /// A call that finds this in use has interrupted another, and does without.
    pub(crate) cache: Exclusive<C>,
    pub(crate) own: T,
}

impl<C, T> core::ops::Deref for ThreadState<C, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.own
    }
}

pub(crate) type ClockFunction = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;

/// The heap floor implements [`Callbacks`] for this, and nothing else can.
pub(crate) enum HeapFloor {}

pub(crate) trait Callbacks {
    /// The state of the whole process.
    type Process: Sync + 'static;
    /// The two parts of one thread's state.
    type Cache: Send + 'static;
    type PrivateState: 'static;

    /// The address of libc's own function, if the program is dynamic.
    fn libc_function(name: &str) -> Option<usize>;
    /// A `clock_gettime` that makes no system call, if there is one.
    fn clock_function() -> Option<ClockFunction>;
    fn thread_ended(thread: &ThreadState<Self::Cache, Self::PrivateState>);
    /// Runs when the process exits, or when a library that has this code in it is unloaded.
    fn process_ending();
    fn before_fork();
    fn after_fork(in_child: bool);
}

pub(super) type Process = <HeapFloor as Callbacks>::Process;
pub(super) type Cache = <HeapFloor as Callbacks>::Cache;
pub(super) type Thread = ThreadState<Cache, <HeapFloor as Callbacks>::PrivateState>;
