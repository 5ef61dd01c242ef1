//! Compares slimguard with glibc and other allocators. See `benches/README.md`.

mod allocator;
mod chart;
mod grid;
mod manual;
mod run;
mod sections;
mod servers;
mod setup;
mod table;
mod targets;
mod workload;

use allocator::Allocator;
use anyhow::{Result, ensure};
use clap::Parser;
use grid::Grid;
use sections::Section;
use setup::Setup;
use std::path::PathBuf;

/// Compares slimguard with glibc and other allocators, and prints the tables.
#[derive(Parser)]
struct Arguments {
    /// Run only these sections
    #[arg(short, long, value_delimiter = ',')]
    sections: Vec<String>,
    /// Run only these workloads; `server` also selects `server/1`, and `/16` all at 16 threads
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<String>,
    /// Run only these allocators, beside each section's baseline
    #[arg(short, long, value_delimiter = ',')]
    allocators: Vec<String>,
    /// Add a column: another build of slimguard, other options, or both
    #[arg(long, value_name = "[LIBRARY][@OPTIONS]")]
    with: Vec<String>,
    /// Runs of each workload on each allocator
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Seconds that one run may take
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Where peers and workloads are built and kept [default: benches/compare/target/cache]
    #[arg(long, env = "SLIMGUARD_BENCH_CACHE")]
    cache: Option<PathBuf>,
    /// Put the tables and the chart into docs/
    #[arg(long, conflicts_with_all = ["workloads", "allocators", "with"])]
    write: bool,
    /// List the sections with their allocators and commands, and run nothing
    #[arg(long)]
    list: bool,
}

impl Arguments {
    /// The sections to run, cut down to the chosen workloads and allocators.
    fn select(&self) -> Result<Vec<Section>> {
        let mut sections = sections::all();
        for name in &self.sections {
            ensure!(sections.iter().any(|s| s.name == name), "no section {name:?}; see --list");
        }
        sections.retain(|s| self.sections.is_empty() || self.sections.iter().any(|n| n == s.name));
        for name in &self.workloads {
            let known = sections.iter().flat_map(|s| &s.workloads).any(|w| w.matches(name));
            ensure!(known, "no workload {name:?} in these sections; see --list");
        }
        for name in &self.allocators {
            let known = sections.iter().flat_map(|s| &s.allocators).any(|a| a.name == *name);
            ensure!(known, "no allocator {name:?} in these sections; see --list");
        }
        let added: Vec<_> = self.with.iter().map(|a| Allocator::parse(a)).collect::<Result<_>>()?;
        for section in &mut sections {
            if !self.workloads.is_empty() {
                section.workloads.retain(|w| self.workloads.iter().any(|name| w.matches(name)));
            }
            if !self.allocators.is_empty() {
                let baseline = section.allocators[0].name.clone();
                section
                    .allocators
                    .retain(|a| a.name == baseline || self.allocators.contains(&a.name));
            }
            section.allocators.extend(added.iter().cloned());
        }
        sections.retain(|section| !section.workloads.is_empty());
        Ok(sections)
    }
}

fn list(sections: &[Section]) {
    for section in sections {
        let names: Vec<_> = section.allocators.iter().map(|a| a.name.as_str()).collect();
        println!("{}: {}", section.name, names.join(", "));
        for workload in &section.workloads {
            println!("    {:<16}{}", workload.name, workload.job);
        }
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let sections = arguments.select()?;
    if arguments.list {
        list(&sections);
        return Ok(());
    }
    let setup = Setup::prepare(arguments.cache.as_deref(), arguments.timeout, &sections)?;
    let publish = |name: &str, text: &str| {
        println!("## {name}\n\n{text}");
        if arguments.write { manual::replace(name, text) } else { Ok(()) }
    };

    let mut grids = Vec::new();
    for section in sections {
        let grid = Grid::measure(&setup, section, arguments.rounds);
        publish(grid.section.name, &table::section(&grid))?;
        grids.push(grid);
    }
    match targets::table(&grids) {
        Some((text, true)) => publish("targets", &text)?,
        Some((partial, false)) => println!("## targets\n\n{partial}"),
        None => {}
    }
    if arguments.sections.is_empty() {
        publish("machine", &manual::machine(&setup, &grids, arguments.rounds))?;
    }
    if let Some(svg) = chart::draw(&grids).filter(|_| arguments.write) {
        manual::save_chart(&svg)?;
    }
    Ok(())
}
