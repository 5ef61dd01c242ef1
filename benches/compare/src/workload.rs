//! The programs that are measured.

use std::fmt;

const PATTERNS: [&str; 8] =
    ["server", "pipeline", "swap", "trie", "search", "realloc", "large", "sharing"];

/// How a workload is run. Arguments are separated by spaces.
#[derive(Clone)]
pub enum Job {
    /// An installed program, run in `workloads/scripts`.
    Installed(&'static str),
    /// One of the C or C++ programs in `workloads`, and its arguments.
    C(&'static str, String),
    /// One of the programs in `rust`.
    Rust(&'static str),
    /// `/bin/true`, many times over.
    StartUp,
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Installed(line) => write!(out, "{line}"),
            Self::C(name, arguments) => write!(out, "CACHE/bin/{name} {arguments}"),
            Self::Rust(name) => write!(out, "CACHE/rust/workload/over-{{malloc,slimguard}} {name}"),
            Self::StartUp => write!(out, "/bin/true"),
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

    /// A pattern of one of the C programs, with its count of threads or its size.
    pub fn c(program: &'static str, pattern: &str, number: usize) -> Self {
        Self::new(format!("{pattern}/{number}"), Job::C(program, format!("{pattern} {number}")))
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
    let threaded = PATTERNS.iter().flat_map(|name| [1, 2, 16].map(|threads| (*name, threads)));
    let all = [("mixed", 1)].into_iter().chain(threaded);
    all.map(|(name, threads)| Workload::c("stress", name, threads)).collect()
}

pub fn cliffs() -> Vec<Workload> {
    let patterns = [
        ("by_byte", 256 << 10),
        ("by_row", 48 << 10),
        ("by_mib", 64 << 20),
        ("sparse", 32 << 10),
        ("sparse", 512 << 10),
        ("sparse", 16 << 20),
        ("aligned", 8 << 10),
        ("trim", 200),
        ("threads", 512 << 10),
        ("context", 2 << 20),
    ];
    patterns.map(|(name, number)| Workload::c("cliffs", name, number)).into()
}

/// The steps that have instruction budgets. Each job takes a count of steps as its last argument.
pub fn steps() -> Vec<Workload> {
    let kinds = [
        ("pair", 32),
        ("pair", 200),
        ("pair", 1000),
        ("calloc", 64),
        ("replace", 256),
        ("threaded", 256),
        ("batch", 48),
        ("realloc", 120),
        ("memcpy", 24),
        ("memcpy", 200),
    ];
    let mut steps = Vec::from(kinds.map(|(kind, size)| Workload::c("steps", kind, size)));
    steps.push(Workload::new("new/32", Job::C("new_delete", String::new())));
    steps.push(Workload::new("rust/32", Job::Rust("pairs")));
    steps
}
