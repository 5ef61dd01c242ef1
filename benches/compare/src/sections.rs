//! What is run, and which figures are taken from it.

use crate::workload::{self, Job, Workload};
use Against::{Extra, Nothing, Ratio};

/// How a figure relates to the baseline's of the same round.
#[derive(Clone, Copy, PartialEq)]
pub enum Against {
    Ratio,
    Extra,
    Nothing,
}

/// One figure of a run, and how it is shown.
#[derive(Clone, Copy)]
pub struct View {
    pub title: &'static str,
    pub metric: &'static str,
    pub against: Against,
    pub digits: usize,
}

/// Workloads that give the same figures.
pub struct Section {
    pub name: &'static str,
    pub workloads: Vec<Workload>,
    pub views: &'static [View],
    /// Peers that a full run adds for this section alone.
    pub guests: &'static [&'static str],
}

const fn view(title: &'static str, metric: &'static str, against: Against, digits: usize) -> View {
    View { title, metric, against, digits }
}

pub const TIME: View = view("Time, as a ratio to glibc", "ms", Ratio, 2);
pub const MEMORY: View = view("Peak memory, as a ratio to glibc", "peak_kib", Ratio, 2);
pub const REPEAT: View = view("Time for one repeat, as a ratio to glibc", "ns", Ratio, 2);
pub const EXTRA_KIB: View = view("KiB more than glibc", "kib", Extra, 0);
pub const EXTRA_MS: View = view("Milliseconds more than glibc", "ms", Extra, 2);
pub const BURST: [View; 3] = [
    view("MiB that the burst adds", "burst_mib", Nothing, 0),
    view("MiB kept once it is freed", "freed_mib", Nothing, 0),
    view("MiB kept after 4 s of light traffic", "quiet_mib", Nothing, 0),
];

pub fn all() -> Vec<Section> {
    let section = |name, workloads, views| Section { name, workloads, views, guests: &[] };
    let pairs = [16, 64, 256, 4 << 10, 256 << 10].map(|size| Workload::c("measure", "pair", size));
    let overhead = [("churn", 32), ("idle", 128)].map(|(name, n)| Workload::c("measure", name, n));
    vec![
        section("programs", workload::programs(), &[TIME, MEMORY]),
        section("stress", workload::stress(), &[TIME, MEMORY]),
        section("exchange", vec![Workload::c("stress", "exchange", 2)], &[TIME, MEMORY]),
        section("pair", pairs.into(), &[REPEAT]),
        section("cliffs", workload::cliffs(), &[REPEAT]),
        section("overhead", overhead.into(), &[EXTRA_KIB]),
        section("startup", vec![Workload::new("true", Job::StartUp)], &[EXTRA_MS]),
        Section {
            guests: &["jemalloc"],
            ..section("burst", vec![Workload::c("measure", "burst", 400_000)], &BURST)
        },
    ]
}
