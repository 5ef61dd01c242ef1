//! What this floor needs from the one above, which it can't import.

use super::exclusive::Exclusive;

/// A thread's state. No other thread ever sees its own part.
#[repr(C)]
pub(crate) struct State<C, T> {
    /// A call that finds this in use has interrupted another, and does without.
    pub(crate) cache: Exclusive<C>,
    pub(crate) own: T,
}

impl<C, T> core::ops::Deref for State<C, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.own
    }
}

/// The heap floor implements [`Upper`] for this, and nothing else can.
pub(crate) enum Above {}

pub(crate) trait Upper {
    /// The state of the whole process.
    type Process: Sync + 'static;
    /// The two parts of one thread's state.
    type Cache: Send + 'static;
    type Own: 'static;

    /// The address of libc's own function, if the program is dynamic.
    fn libc_function(name: &str) -> Option<usize>;
    fn thread_ended(thread: &State<Self::Cache, Self::Own>);
    /// Runs when the process exits, or when a library that has this code in it is unloaded.
    fn process_ending();
    fn before_fork();
    fn after_fork(in_child: bool);
}

pub(super) type Process = <Above as Upper>::Process;
pub(super) type Cache = <Above as Upper>::Cache;
pub(super) type Thread = State<Cache, <Above as Upper>::Own>;
