//! What takes `ptrace`, on x86-64: waking an idle process, and reading its seccomp filters.

mod filters;
#[expect(unsafe_code, reason = "makes system calls")]
mod kernel;
mod knock;
mod stop;
mod waits;

use anyhow::{Result, bail};

use super::process::Process;
use filters::Filters;
pub use knock::Waker;
use stop::{Obstacle, Thread};

/// Refuses a process whose filters may kill it for the heap's calls. Any of its threads may be the one that answers.
pub fn check_filters(process: &Process) -> Result<()> {
    let is_unknown = |thread: &Thread| {
        matches!(Filters::of(&thread.folder), Filters::Readable | Filters::Hidden)
    };
    for thread in Thread::all(process).into_iter().filter(is_unknown) {
        let result = thread
            .visit(process, |it| if it.allowed.heap { Ok(()) } else { Err(Obstacle::Filter) });
        if let Some(obstacle) = result.err().filter(|_| thread.folder.exists()) {
            bail!("pid {} is left alone: {obstacle}; `slimguard stats` still works", process.pid);
        }
    }
    Ok(())
}
