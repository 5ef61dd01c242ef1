//! Compares slimguard with glibc and other allocators. See `benches/README.md`.

mod allocator;
mod budget;
mod grid;
mod manual;
mod prepare;
mod run;
mod sections;
mod setup;
mod steps;
mod summary;
mod table;
mod workload;

use allocator::{Allocator, Source};
use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use grid::Grid;
use sections::Section;
use setup::Setup;
use std::path::PathBuf;

/// Compares slimguard with glibc and other allocators, and prints the tables.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    task: Option<Task>,
    /// Run only these sections
    #[arg(short, long, value_delimiter = ',')]
    sections: Vec<String>,
    /// Run only these workloads; `server` also selects `server/1`, and `/16` all at 16 threads
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<String>,
    /// Run only these allocators, beside glibc
    #[arg(short, long, value_delimiter = ',')]
    allocators: Vec<String>,
    /// Run the presets on this build of slimguard, and build none
    #[arg(short, long)]
    library: Option<PathBuf>,
    /// Add a column: another library, other options, or both
    #[arg(long, value_name = "[LIBRARY][@OPTIONS]")]
    with: Vec<String>,
    /// Runs of each workload on each allocator
    #[arg(short, long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Multiply the work of the stress, exchange and cliffs sections
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Seconds that one run may take
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Where peers and workloads are built and kept [default: benches/compare/target/cache]
    #[arg(long, env = "SLIMGUARD_BENCH_CACHE", global = true)]
    cache: Option<PathBuf>,
    /// Put the tables of a full run into README.md and docs/performance.md
    #[arg(long)]
    #[arg(conflicts_with_all = ["sections", "workloads", "allocators", "library", "with", "scale"])]
    write: bool,
    /// Build and check all that the run needs, and measure nothing
    #[arg(long)]
    build_only: bool,
    /// List the allocators, the sections and their commands, and run nothing
    #[arg(long)]
    list: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Count the instructions of single steps, and fail if one is over its budget
    Budgets(steps::Arguments),
}

impl Arguments {
    /// The sections to run, cut down to the chosen workloads.
    fn sections(&self) -> Result<Vec<Section>> {
        let mut sections = sections::all();
        for name in &self.sections {
            ensure!(sections.iter().any(|s| s.name == name), "no section {name:?}; see --list");
        }
        sections.retain(|s| self.sections.is_empty() || self.sections.iter().any(|n| n == s.name));
        for name in &self.workloads {
            let known = sections.iter().flat_map(|s| &s.workloads).any(|w| w.matches(name));
            ensure!(known, "no workload {name:?} in these sections; see --list");
        }
        if !self.workloads.is_empty() {
            for section in &mut sections {
                section.workloads.retain(|w| self.workloads.iter().any(|name| w.matches(name)));
            }
        }
        sections.retain(|section| !section.workloads.is_empty());
        Ok(sections)
    }

    /// The allocators to run, with glibc first.
    fn allocators(&self) -> Result<Vec<Allocator>> {
        let mut chosen = Allocator::published();
        if !self.allocators.is_empty() {
            chosen = vec![Allocator::glibc()];
            for name in self.allocators.iter().filter(|name| *name != "glibc") {
                let found = Allocator::all().into_iter().find(|a| a.name == *name);
                chosen.push(found.with_context(|| format!("no allocator {name:?}; see --list"))?);
            }
        }
        for text in &self.with {
            chosen.push(Allocator::parse(text)?);
        }
        if let Some(path) = &self.library {
            let file = Source::file(path)?;
            let own = chosen.iter_mut().filter(|allocator| allocator.source == Source::Slimguard);
            own.for_each(|allocator| allocator.source = file.clone());
        }
        Ok(chosen)
    }
}

fn list(sections: &[Section]) {
    let names: Vec<_> = Allocator::all().into_iter().map(|allocator| allocator.name).collect();
    println!("allocators: {}", names.join(", "));
    for section in sections {
        println!("{}:", section.name);
        for workload in &section.workloads {
            println!("    {:<18}{}", workload.name, workload.job);
        }
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(Task::Budgets(budgets)) = &arguments.task {
        return steps::run(budgets, arguments.cache.as_deref());
    }
    let (sections, allocators) = (arguments.sections()?, arguments.allocators()?);
    if arguments.list {
        list(&sections);
        return Ok(());
    }
    ensure!(arguments.scale > 0.0, "--scale must be above 0");
    ensure!(!arguments.write || arguments.rounds >= 3, "--write needs 3 rounds, to show a spread");
    let mut setup = Setup::new(arguments.cache.as_deref(), arguments.timeout, arguments.scale)?;
    let with_guests = |sections: &[Section]| {
        let guests = sections.iter().flat_map(|section| section.guests);
        let guests = guests.filter(|_| arguments.allocators.is_empty());
        allocators
            .iter()
            .cloned()
            .chain(guests.map(|name| Allocator::peer(name)))
            .collect::<Vec<_>>()
    };
    setup.prepare(&sections, &with_guests(&sections))?;
    if arguments.build_only {
        return Ok(());
    }
    let mut grids = Vec::new();
    for section in sections {
        let allocators = with_guests(std::slice::from_ref(&section));
        let grid = Grid::measure(&setup, section, allocators, arguments.rounds);
        println!("## {}\n\n{}", grid.section.name, table::section(&grid));
        grids.push(grid);
    }
    if arguments.write {
        manual::write(&setup, &grids, arguments.rounds)?;
    }
    Ok(())
}
