//! The programs that are measured.

use std::fmt;

const PATTERNS: [&str; 8] =
    ["server", "pipeline", "swap", "trie", "search", "realloc", "large", "sharing"];

/// How a workload is run. Arguments are separated by spaces.
#[derive(Clone)]
pub enum Job {
    /// An installed program, run in `workloads/scripts`.
    Installed(&'static str),
    /// One of the C programs in `workloads`.
    C(String),
    /// One of the programs in `rust`.
    Rust(&'static str),
    /// `/bin/true`, many times over.
    StartUp,
    Redis,
    RustServer,
}

impl Job {
    /// The installed programs that it runs.
    pub fn needs(&self) -> Vec<&'static str> {
        match self {
            Self::Installed(line) => line.split(' ').take(1).collect(),
            Self::Redis => vec!["redis-server", "redis-benchmark"],
            Self::RustServer => vec!["wrk"],
            Self::C(_) | Self::Rust(_) | Self::StartUp => vec![],
        }
    }

    pub fn is_rust(&self) -> bool {
        matches!(self, Self::Rust(_) | Self::RustServer)
    }
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Installed(line) => write!(out, "{line}"),
            Self::C(line) => write!(out, "CACHE/bin/{line}"),
            Self::Rust(name) => write!(out, "CACHE/rust/workload/over-{{malloc,slimguard}} {name}"),
            Self::StartUp => write!(out, "/bin/true"),
            Self::Redis => write!(out, "redis-server under redis-benchmark"),
            Self::RustServer => write!(out, "{} under wrk", Self::Rust("server")),
        }
    }
}

/// A row of the results.
#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub job: Job,
}

impl Workload {
    pub fn new(name: impl Into<String>, job: Job) -> Self {
        Self { name: name.into(), job }
    }

    /// An experiment of `measure.c`.
    pub fn measure(experiment: &str, number: usize) -> Self {
        Self::new(
            format!("{experiment}/{number}"),
            Job::C(format!("measure {experiment} {number}")),
        )
    }

    pub fn stress(pattern: &str, threads: u32) -> Self {
        Self::new(format!("{pattern}/{threads}"), Job::C(format!("stress {pattern} {threads}")))
    }

    /// Whether `filter` is the whole name, the part before the slash, or the rest.
    pub fn matches(&self, filter: &str) -> bool {
        let (family, rest) = self.name.split_at(self.name.find('/').unwrap_or(self.name.len()));
        !filter.is_empty() && [&self.name, family, rest].contains(&filter)
    }
}

pub fn programs() -> Vec<Workload> {
    vec![
        Workload::new("python", Job::Installed("python3 orders.py")),
        Workload::new("lua", Job::Installed("lua5.4 routes.lua")),
        Workload::new("sqlite", Job::Installed("sqlite3 -bail -init mail.sql :memory: .quit")),
        Workload::new("perl", Job::Installed("perl concordance.pl")),
        Workload::new("g++", Job::Installed("g++ -S -frandom-seed=1 -o /dev/null inventory.cc")),
        Workload::new("rust/nodes", Job::Rust("nodes")),
        Workload::new("rust/json", Job::Rust("json")),
    ]
}

pub fn stress() -> Vec<Workload> {
    let threaded = PATTERNS.iter().flat_map(|name| [1, 2, 16].map(|n| Workload::stress(name, n)));
    [Workload::stress("mixed", 1)].into_iter().chain(threaded).collect()
}

/// Few enough to run under each of many settings: an interpreter, a Rust program and churn.
pub fn sample() -> Vec<Workload> {
    let mut all = programs();
    all.retain(|workload| workload.matches("lua") || workload.matches("rust/json"));
    all.push(Workload::stress("mixed", 1));
    all
}
