//! What each section of `docs/performance.md` runs and shows.

use crate::allocator::Allocator;
use crate::grid::Against::{self, Extra, Nothing, Ratio};
use crate::workload::{self, Job, Workload};

/// One table of a section.
#[derive(Clone, Copy)]
pub struct View {
    pub title: &'static str,
    pub metric: &'static str,
    pub against: Against,
    pub digits: usize,
}

/// Workloads to run on allocators, of which the first is the baseline.
pub struct Section {
    pub name: &'static str,
    pub allocators: Vec<Allocator>,
    pub workloads: Vec<Workload>,
    pub views: Vec<View>,
}

const fn view(title: &'static str, metric: &'static str, against: Against, digits: usize) -> View {
    View { title, metric, against, digits }
}

pub const TIME: View = view("Time", "ms", Ratio, 2);
pub const MEMORY: View = view("Peak memory", "peak_kib", Ratio, 2);

/// Every defence off. A later setting overrides an earlier one.
const BARE: &str = "entropy=0,guard_interval=0,canary=off,wipe=off,verify=0";

const DEFENCES: [(&str, &str); 10] = [
    ("entropy", "entropy=8"),
    ("entropy+full_pools", "entropy=8,full_pools=on"),
    ("guards", "guard_interval=10"),
    ("overprovision", "overprovision=8"),
    ("canary", "canary=on"),
    ("canary+neighbors", "canary=on,check_neighbors=on"),
    ("wipe", "wipe=on"),
    ("wipe+verify", "wipe=on,verify=256"),
    ("quarantine", "quarantine=32M"),
    ("check_delete", "check_delete=on"),
];

/// The default preset with `key` at each of `values`.
fn sweep(key: &str, values: impl IntoIterator<Item = u32>) -> Vec<Allocator> {
    let options = values.into_iter().map(|value| format!("{key}={value}"));
    options.map(|options| Allocator::slimguard(&options, &options)).collect()
}

/// The entropies with the default pools, then with the paper's full ones.
fn both_pools(bits: &[u32]) -> Vec<Allocator> {
    let default = sweep("entropy", bits.iter().copied());
    let full = default.iter().map(|plain| {
        let name = format!("{}+full_pools", plain.name);
        Allocator::slimguard(&name, &format!("{},full_pools=on", plain.options))
    });
    [vec![Allocator::glibc()], default.clone(), full.collect()].concat()
}

fn defences() -> Vec<Allocator> {
    let alone = DEFENCES.map(|(name, on)| Allocator::slimguard(name, &format!("{BARE},{on}")));
    [&[Allocator::slimguard("none", BARE)][..], &alone].concat()
}

fn diagnostics() -> Vec<Allocator> {
    vec![
        Allocator::slimguard("default", ""),
        Allocator::slimguard("leaks", "leaks=on,stack_depth=1,log=SCRATCH/log"),
        Allocator::slimguard("trace", "trace=on,stack_depth=1,trace_file=SCRATCH/trace.%p"),
    ]
}

pub fn all() -> Vec<Section> {
    let section = |name, allocators, workloads, views: &[View]| Section {
        name,
        allocators,
        workloads,
        views: views.to_vec(),
    };
    let measure = |experiment, numbers: &[usize]| -> Vec<_> {
        numbers.iter().map(|&number| Workload::measure(experiment, number)).collect()
    };
    let everyone = Allocator::everyone;
    let costs = |name, allocators| section(name, allocators, workload::sample(), &[TIME, MEMORY]);
    vec![
        section("programs", everyone(), workload::programs(), &[TIME, MEMORY]),
        section(
            "servers",
            everyone(),
            vec![Workload::new("redis", Job::Redis), Workload::new("rust/server", Job::RustServer)],
            &[
                view("Throughput (higher is better)", "per_second", Ratio, 2),
                view("p99 latency", "p99_us", Ratio, 2),
                view("Peak resident size", "peak_kib", Ratio, 2),
            ],
        ),
        section("stress", everyone(), workload::stress(), &[TIME, MEMORY]),
        section(
            "pair",
            everyone(),
            measure("pair", &[16, 64, 256, 1024, 4096, 32 << 10, 256 << 10]),
            &[view("Time for a malloc and a free", "ns", Ratio, 2)],
        ),
        section(
            "overhead",
            everyone(),
            vec![Workload::measure("churn", 32), Workload::measure("idle", 128)],
            &[view("Extra KiB", "kib", Extra, 0)],
        ),
        section(
            "startup",
            everyone(),
            vec![Workload::new("true", Job::StartUp)],
            &[view("Extra milliseconds", "ms", Extra, 2)],
        ),
        section(
            "scaling",
            everyone(),
            measure("scaling", &[100_000, 1_000_000]),
            &[
                view("Nanoseconds to replace a block", "ns", Nothing, 0),
                view("Nanoseconds to add a block", "fill_ns", Nothing, 0),
            ],
        ),
        section(
            "footprint",
            both_pools(&[2, 4, 6, 8, 10]),
            measure("footprint", &[128, 1024, 64 << 10]),
            &[view("Resident bytes for each requested byte", "ratio", Nothing, 3)],
        ),
        section(
            "neighbours",
            both_pools(&[8, 9, 10]),
            measure("neighbours", &[1000, 10_000, 100_000]),
            &[
                view("Percent of blocks followed by free space", "free", Nothing, 1),
                view("Percent of blocks followed by an inaccessible page", "guard", Nothing, 1),
            ],
        ),
        costs("guards", sweep("guard_interval", [0, 50, 10, 5, 2, 1])),
        costs("defences", defences()),
        costs("entropy", sweep("entropy", 8..=12)),
        costs("overprovision", sweep("overprovision", [0, 32, 16, 8, 4, 2])),
        section("diagnostics", diagnostics(), workload::programs(), &[TIME, MEMORY]),
    ]
}
