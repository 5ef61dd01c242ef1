//! Measures a process tree from outside, through `/proc`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use procfs::process::{Process, Stat};

/// The tree at one moment. All but `memory` and `processes` are running totals.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub processes: usize,
    /// The sum of resident bytes.
    pub memory: u64,
    pub cpu_seconds: f64,
    pub read: u64,
    pub written: u64,
}

pub struct Tree {
    root: i32,
    /// Start times by pid. Members stay when their parent dies, and a reused pid is told apart.
    members: BTreeMap<i32, u64>,
    /// Whether the kernel lists children; if not, every process is asked for its parent.
    lists_children: bool,
}

fn stat(pid: i32) -> Option<(Process, Stat)> {
    let process = Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    Some((process, stat))
}

impl Tree {
    /// A tree with no members if `root` is gone.
    pub fn new(root: i32) -> Self {
        let members = stat(root).map(|(_, stat)| (root, stat.starttime)).into_iter().collect();
        let lists_children = std::path::Path::new("/proc/thread-self/children").exists();
        Self { root, members, lists_children }
    }

    pub fn sample(&mut self) -> Sample {
        let mut parents = Vec::new();
        if !self.lists_children {
            let all = procfs::process::all_processes().into_iter().flatten().flatten();
            parents.extend(all.filter_map(|p| Some((p.stat().ok()?.ppid, p.pid))));
        }
        let known = std::mem::take(&mut self.members);
        let mut queue: Vec<_> = known.into_iter().map(|(pid, start)| (pid, Some(start))).collect();
        let mut sample = Sample::default();
        while let Some((pid, start)) = queue.pop() {
            if self.members.contains_key(&pid) || pid == std::process::id() as i32 {
                continue;
            }
            let Some((process, stat)) = stat(pid) else { continue };
            if start.is_some_and(|start| start != stat.starttime) {
                continue;
            }
            self.members.insert(pid, stat.starttime);
            sample.processes += usize::from(stat.state != 'Z' || stat.num_threads > 1);
            sample.memory += process.statm().map_or(stat.rss, |m| m.resident) * procfs::page_size();
            // A child's time and I/O move to its parent when it is reaped.
            let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
            sample.cpu_seconds += ticks as f64 / procfs::ticks_per_second() as f64;
            if let Ok(io) = process.io() {
                sample.read += io.read_bytes;
                sample.written += io.write_bytes;
            }
            let tasks = process.tasks().into_iter().flatten().flatten();
            let listed = tasks.flat_map(|task| task.children().unwrap_or_default());
            queue.extend(listed.map(|child| (child as i32, None)));
            queue.extend(parents.iter().filter(|p| p.0 == pid).map(|p| (p.1, None)));
        }
        sample
    }

    /// The members as they are now.
    pub fn pids(&mut self) -> Vec<i32> {
        self.sample();
        self.members.keys().copied().collect()
    }

    /// Bytes received and sent on every interface of the tree's network namespace.
    pub fn network(&self) -> Option<(u64, u64)> {
        let root = self.members.contains_key(&self.root).then_some(&self.root);
        let mut pids = root.into_iter().chain(self.members.keys());
        let devices = pids.find_map(|&pid| Process::new(pid).ok()?.dev_status().ok())?;
        Some(devices.values().fold((0, 0), |sum, d| (sum.0 + d.recv_bytes, sum.1 + d.sent_bytes)))
    }
}

/// The command line of a running process, and whether we may read its disk I/O.
pub fn describe(pid: i32) -> Result<(String, bool)> {
    let (process, stat) = stat(pid).with_context(|| format!("there is no process {pid}"))?;
    let words = process.cmdline().ok().filter(|words| !words.is_empty());
    Ok((words.map_or(stat.comm, |words| words.join(" ")), process.io().is_ok()))
}
