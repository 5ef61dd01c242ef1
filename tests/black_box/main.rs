//! Tests that see only what a user sees: the release library, the header and the crate, each case in
//! a process of its own. They share one binary so that they share one link and one nested build.

#[path = "../support/mod.rs"]
mod support;

/// One test for each named case of a fixture, which must run clean with each set of options.
macro_rules! cases {
    ($source:literal with $options:expr => $($case:ident),+ $(,)?) => {$(
        #[test]
        fn $case() {
            for options in $options {
                let run = crate::support::preloaded(crate::support::fixture($source));
                run.arg(stringify!($case)).options(options).run().clean_or_skipped();
            }
        }
    )+};
}

mod artefacts;
mod audience;
mod config;
mod contract;
mod copies;
mod cxx;
mod defences;
mod examples;
mod extras;
mod forks;
mod hardship;
mod heaps;
mod jemalloc;
mod kernels;
mod large;
mod leaks;
mod life;
mod limits;
mod linking;
mod loader;
mod memory;
mod misuse;
mod process;
mod profile;
mod programs;
mod released;
mod reports;
mod rust;
mod sandbox;
mod settings;
mod stacks;
mod statistics;
mod trace;

use support::{Outcome, fixture, preloaded};

/// The presets that promise to keep memory near what the program uses.
const LEAN: [&str; 3] = ["preset=fast", "preset=light", "preset=default"];

/// Commits one error of `misuse.c` on a block of `size` bytes.
fn commit(case: &str, size: usize, options: &str) -> Outcome {
    preloaded(fixture("misuse.c")).arg(case).arg(size).arg(1).options(options).run()
}

/// Runs the correct twin of [`commit`].
fn twin(case: &str, size: usize, options: &str) -> Outcome {
    preloaded(fixture("misuse.c")).arg(case).arg(size).arg(0).options(options).run()
}
