//! What this floor needs from the one above, which it can't import.

/// The heap floor implements [`Upper`] for this, and nothing else can.
pub(crate) enum Above {}

pub(crate) trait Upper {
    /// The state of the whole process.
    type Process: Sync + 'static;
    /// The state of one thread.
    type Thread: 'static;

    fn thread_ended(thread: &Self::Thread);
    /// Runs when the process exits, or when a library that has this code in it is unloaded.
    fn process_ending();
    fn before_fork();
    fn after_fork(in_child: bool);
}

pub(super) type Process = <Above as Upper>::Process;
pub(super) type Thread = <Above as Upper>::Thread;
