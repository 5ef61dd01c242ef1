//! Looking into a running process, through the library's [beacon](slimguard::beacon).
//!
//! All that is read from the process is untrusted: it may be damaged, hostile, or changing as we read.

mod census;
mod formats;
mod maps;
mod modules;
mod process;
pub mod profile;
mod residency;
#[expect(unsafe_code, reason = "makes a system call")]
mod scan;
pub mod stats;
#[cfg_attr(not(target_arch = "x86_64"), path = "untraced.rs")]
mod tracing;
pub mod trim;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::{Current, Uptime};

use crate::sample::Tree;
use crate::{os, text};
use process::{Process, Refusal, status};

#[derive(clap::Args)]
pub struct Targets {
    /// The process, which slimguard must be serving
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Cover its descendants too
    #[arg(long)]
    children: bool,
}

/// The seconds that a new process is given to load the library.
const LOADING: f64 = 1.0;

/// A process, or a tree of them that may change.
struct Family {
    root: i32,
    tree: Option<Tree>,
    /// The warnings so far, each of which is given once.
    warned: BTreeSet<String>,
}

impl Family {
    fn new(&Targets { pid, children }: &Targets) -> Self {
        // Each process takes two descriptors.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
        // The id of a thread stands for its process.
        let pid = status(format!("/proc/{pid}").as_ref(), "Tgid")
            .and_then(|it| it.parse().ok())
            .unwrap_or(pid);
        Self { root: pid, tree: children.then(|| Tree::new(pid)), warned: BTreeSet::new() }
    }

    fn pids(&mut self) -> Vec<i32> {
        self.tree.as_mut().map_or_else(|| vec![self.root], Tree::pids)
    }

    /// A descendant counts as ended, and so gets no warning, while it is on its way to a heap of its own.
    fn open(root: i32, pid: i32) -> Result<Process> {
        let result = Process::open(pid);
        let is_starting = || match &result {
            // It was made by `vfork` or `posix_spawn`.
            Ok(process) => process.has_parents_heap(),
            Err(error) => {
                matches!(error.downcast_ref(), Some(Refusal::Unserved(_) | Refusal::Silent(_)))
                    && age(pid).is_none_or(|seconds| seconds < LOADING)
            }
        };
        ensure!(pid == root || !is_starting(), Refusal::Ended(pid));
        result
    }

    fn each<T>(&mut self, mut work: impl FnMut(Process) -> Result<T>) -> Result<Vec<T>> {
        let (root, pids) = (self.root, self.pids());
        self.sift(pids.into_iter().map(|pid| (pid, Self::open(root, pid).and_then(&mut work))))
    }

    /// The results for some pids. A failure gets a warning, unless all fail, which is an error.
    fn sift<T>(&mut self, results: impl Iterator<Item = (i32, Result<T>)>) -> Result<Vec<T>> {
        let (mut done, mut failed) = (Vec::new(), Vec::new());
        for (pid, result) in results {
            match result {
                Ok(result) => done.push(result),
                Err(error) => failed.push((pid, error)),
            }
        }
        if done.is_empty() {
            // A script that started the service tells us least.
            let rank = |(pid, error): &(i32, anyhow::Error)| {
                (
                    matches!(error.downcast_ref(), Some(Refusal::Ended(_) | Refusal::Unserved(_))),
                    *pid != self.root,
                )
            };
            return Err(failed
                .into_iter()
                .min_by_key(rank)
                .map_or(Refusal::Ended(self.root).into(), |it| it.1));
        }
        failed.into_iter().for_each(|(_, error)| self.warn(&error));
        Ok(done)
    }

    fn warn(&mut self, error: &anyhow::Error) {
        if !matches!(error.downcast_ref(), Some(Refusal::Ended(_)))
            && self.warned.insert(error.to_string())
        {
            text::warn(format_args!("{error:#}"));
        }
    }
}

/// When a process was made, in ticks since boot.
fn started(pid: i32) -> Option<u64> {
    Some(procfs::process::Process::new(pid).ok()?.stat().ok()?.starttime)
}

/// The seconds since then.
fn age(pid: i32) -> Option<f64> {
    Some(Uptime::current().ok()?.uptime - started(pid)? as f64 / procfs::ticks_per_second() as f64)
}

/// A number for a request, which is not zero and is no earlier request's.
fn new_number() -> u64 {
    RandomState::new().hash_one(Instant::now()) | 1
}

/// Sleeps, and returns false as soon as a signal asks us to stop.
fn rest(time: Duration) -> bool {
    let start = Instant::now();
    while os::interrupted().is_none()
        && let Some(left) = time.checked_sub(start.elapsed())
    {
        std::thread::sleep(left.min(Duration::from_millis(50)));
    }
    os::interrupted().is_none()
}
