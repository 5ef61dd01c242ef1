//! The `budgets` subcommand: counts the instructions of single steps, and holds them to a budget.

use crate::allocator::{Allocator, Source};
use crate::budget::{self, Counts, PRESETS, TOLERANCE};
use crate::run;
use crate::setup::{Setup, in_repository};
use crate::workload::{self, Job, Workload};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::{fs, panic, thread};

const FILE: &str = "benches/compare/budgets.txt";

/// Seconds for one run: enough that only a hang reaches it, however busy the machine.
const TIMEOUT: u32 = 120;

#[derive(clap::Args)]
pub struct Arguments {
    /// Count this build of slimguard, and build none; leaves out the Rust step, which links the crate
    #[arg(short, long)]
    library: Option<PathBuf>,
    /// Record the counts as the budgets, in benches/compare/budgets.txt
    #[arg(long, conflicts_with = "library")]
    write: bool,
}

fn budgets_apply() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("aes");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The steps of the short run and the long one. Their difference leaves out start-up, exit and the
/// heap's warming up.
fn lengths(step: &Workload) -> (u32, u32) {
    // Only some runs release a batch's pages a second time, and five batches keep that under 1%.
    if step.matches("batch") {
        return (100_000, 600_000);
    }
    // With many sizes, the short run has to outlast the growth of each one's batch.
    if step.matches("replace") || step.matches("threaded") {
        (200_000, 300_000)
    } else {
        (20_000, 60_000)
    }
}

/// The instructions of one step, from two runs side by side.
fn count(setup: &Setup, step: &Workload, allocator: &Allocator) -> Result<f64> {
    let (few, many) = lengths(step);
    let total = |steps| run::instructions(setup, &step.job, allocator, steps);
    let (short, long) = thread::scope(|scope| {
        let short = scope.spawn(|| total(few));
        let long = total(many);
        (short.join().unwrap_or_else(|cause| panic::resume_unwind(cause)), long)
    });
    let (short, long) = (short?, long?);
    ensure!(long > short, "the long run took no more instructions than the short one");
    Ok((long - short) as f64 / f64::from(many - few))
}

pub fn run(arguments: &Arguments, cache: Option<&Path>) -> Result<()> {
    ensure!(budgets_apply() || !arguments.write, "--write needs x86-64 with AES");
    let mut steps = workload::steps();
    // A bad file is reported before the wait, and `--write` can replace one.
    let budgets = if budgets_apply() && !arguments.write {
        let names: Vec<_> = steps.iter().map(|step| step.name.as_str()).collect();
        let text = fs::read_to_string(in_repository(FILE)).map_err(anyhow::Error::from);
        let budgets = text.and_then(|text| budget::parse(&text, &names));
        Some(budgets.with_context(|| format!("cannot use {FILE}; `budgets --write` replaces it"))?)
    } else {
        None
    };

    let mut source = Source::Slimguard;
    if let Some(path) = &arguments.library {
        source = Source::file(path)?;
        steps.retain(|step| !matches!(step.job, Job::Rust(_)));
        eprintln!("--library leaves out the Rust step, which links the crate");
    }
    let presets =
        PRESETS.map(|name| Allocator { source: source.clone(), ..Allocator::preset(name) });
    let setup = Setup::new(cache, TIMEOUT, 1.0)?;
    setup.prepare_steps(&presets)?;

    let mut counts = Vec::new();
    for step in steps {
        let mut instructions = [0.0; PRESETS.len()];
        for (cell, preset) in instructions.iter_mut().zip(&presets) {
            *cell = count(&setup, &step, preset)
                .with_context(|| format!("cannot count {} on {}", step.name, preset.name))?;
        }
        counts.push(Counts { step: step.name, instructions });
    }

    if let Some(budgets) = budgets {
        return check(&counts, &budgets);
    }
    println!("{}", budget::counts_table(&counts));
    if arguments.write {
        fs::write(in_repository(FILE), budget::file(&counts))
            .with_context(|| format!("cannot write {FILE}"))?;
        println!("These are now the budgets in {FILE}.");
    } else {
        println!("The budgets are for x86-64 with AES, so these counts are not checked.");
    }
    Ok(())
}

fn check(counts: &[Counts], budgets: &[Counts]) -> Result<()> {
    let report = budget::compare(counts, budgets);
    println!("{}", report.table);
    if !report.under.is_empty() {
        let list = report.under.join("\n  ");
        println!("More than {TOLERANCE}% under budget:\n  {list}");
        println!("Lower the budgets with `compare budgets --write`.");
    }
    ensure!(
        report.over.is_empty(),
        "more than {TOLERANCE}% over budget:\n  {}\n\
         If the cost is intended, record it with `compare budgets --write`.",
        report.over.join("\n  ")
    );
    println!("No step is more than {TOLERANCE}% over its budget.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_budgets_cover_every_step() {
        let steps = workload::steps();
        let names: Vec<_> = steps.iter().map(|step| step.name.as_str()).collect();
        budget::parse(&fs::read_to_string(in_repository(FILE)).unwrap(), &names).unwrap();
    }
}
