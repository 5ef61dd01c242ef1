//! What takes `ptrace`, on x86-64: waking an idle process, and reading its seccomp filters.

mod filters;
#[expect(unsafe_code, reason = "makes system calls")]
mod kernel;
mod knock;
mod stop;
mod waits;

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::process::{Process, status};
use filters::Filters;
pub use knock::Waker;
use stop::{Obstacle, Thread};
use waits::Effect;

/// How often a busy process is looked at, to find its threads waiting.
const LOOKS: usize = 20;

/// Refuses a process whose filters may kill it for the heap's calls. Any of its threads may be the one that answers, so
/// each is checked that can be stopped unnoticed, or failing that, one that can't.
pub fn check_filters(process: &Process) -> Result<()> {
    let refusal = |obstacle| {
        anyhow!("pid {} is left alone: {obstacle}; `slimguard stats` still works", process.pid)
    };
    ensure!(Filters::of(&process.folder) != Filters::Hidden, refusal(Obstacle::HiddenFilter));
    let mut checked = Vec::new();
    for _ in 0..LOOKS {
        let mut threads = Thread::all(process);
        threads.retain(|it| {
            !checked.contains(&it.id)
                && matches!(Filters::of(&it.folder), Filters::Readable | Filters::Hidden)
        });
        threads.sort_by_key(|thread| thread.effect);
        for thread in threads {
            if thread.effect == Effect::Interruption && !checked.is_empty() {
                break;
            }
            match thread
                .visit(process, |it| if it.allowed.heap { Ok(()) } else { Err(Obstacle::Filter) })
            {
                Ok(()) => checked.push(thread.id),
                Err(obstacle) => ensure!(
                    obstacle == Obstacle::Moving || !thread.folder.exists(),
                    refusal(obstacle)
                ),
            }
        }
        if status(&process.folder, "Threads").is_none_or(|count| count == checked.len().to_string())
        {
            break;
        }
        sleep(Duration::from_millis(2));
    }
    Ok(())
}
