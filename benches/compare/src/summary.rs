//! The published tables, which pick their figures from a full run.

use crate::grid::Grid;
use crate::sections::{EXTRA_KIB, EXTRA_MS, MEMORY, REPEAT, TIME, View};
use crate::table::{self, markdown};

/// A label, a workload's name or a section's for its geometric mean, and the figure to take.
type Measure = (&'static str, &'static str, View);

const PAGE: &[Measure] = &[
    ("**Seven programs: time**", "programs", TIME),
    ("`python`", "python", TIME),
    ("`lua`", "lua", TIME),
    ("`sqlite`", "sqlite", TIME),
    ("`perl`", "perl", TIME),
    ("`g++`", "g++", TIME),
    ("`rust/nodes`", "rust/nodes", TIME),
    ("`rust/json`", "rust/json", TIME),
    ("**Seven programs: peak memory**", "programs", MEMORY),
    ("**Stress patterns: time**", "stress", TIME),
    ("**Stress patterns: peak memory**", "stress", MEMORY),
    ("Threads that free each other's blocks, in mixed sizes", "exchange/2", TIME),
    ("`malloc` and `free` of 16 bytes", "pair/16", REPEAT),
    ("The same, 64 bytes", "pair/64", REPEAT),
    ("The same, 256 bytes", "pair/256", REPEAT),
    ("The same, 4 KiB", "pair/4096", REPEAT),
    ("The same, 256 KiB, filled", "pair/262144", REPEAT),
    ("`realloc` by a byte, up to 256 KiB", "by_byte/262144", REPEAT),
    ("64 tables that grow by 24 bytes, up to 48 KiB", "by_row/49152", REPEAT),
    ("`realloc` by 1 MiB, up to 64 MiB", "by_mib/67108864", REPEAT),
    ("8 KiB used of a buffer of about 32 KiB", "sparse/32768", REPEAT),
    ("The same, 512 KiB", "sparse/524288", REPEAT),
    ("The same, 16 MiB", "sparse/16777216", REPEAT),
    ("8 KiB blocks, aligned to 8 KiB", "aligned/8192", REPEAT),
    ("`malloc_trim` after each request", "trim/200", REPEAT),
    ("Four threads churn blocks of about 512 KiB", "threads/524288", REPEAT),
    ("A compressor's context for each message", "context/2097152", REPEAT),
    ("Extra KiB: a small program with many sizes", "churn/32", EXTRA_KIB),
    ("Extra KiB: an idle thread", "idle/128", EXTRA_KIB),
    ("Extra ms: start-up", "true", EXTRA_MS),
];

const README: &[Measure] = &[
    ("Seven real programs: time", "programs", TIME),
    ("Their peak memory", "programs", MEMORY),
    ("Stress patterns: time", "stress", TIME),
];

fn cell(grids: &[Grid], &(_, name, view): &Measure, column: usize) -> String {
    let found = grids.iter().find_map(|grid| {
        match grid.section.workloads.iter().position(|workload| workload.name == name) {
            Some(row) => Some(table::cell(grid, view, row, column)),
            None => (grid.section.name == name).then(|| table::mean(grid, view, column)),
        }
    });
    found.unwrap_or_else(|| panic!("a full run has {name}"))
}

/// A row for each measure, then the reason for each failure.
pub fn page(grids: &[Grid]) -> String {
    let allocators = &grids[0].allocators;
    let mut rows = vec![table::row("", allocators.iter().map(|a| a.name.clone()))];
    for measure in PAGE {
        rows.push(table::row(measure.0, (0..allocators.len()).map(|c| cell(grids, measure, c))));
    }
    markdown(&rows) + "\n" + &grids.iter().map(table::failures).collect::<String>()
}

/// A row for each allocator but glibc.
pub fn readme(grids: &[Grid]) -> String {
    let mut rows = vec![table::row("", README.iter().map(|measure| measure.0.into()))];
    for (column, allocator) in grids[0].allocators.iter().enumerate().skip(1) {
        rows.push(table::row(&allocator.title(), README.iter().map(|m| cell(grids, m, column))));
    }
    markdown(&rows)
}

/// A row for each allocator, and a column for each figure of a section's one workload.
pub fn by_allocator(grid: &Grid) -> String {
    let views = grid.section.views;
    let mut rows = vec![table::row("", views.iter().map(|view| view.title.into()))];
    for (column, allocator) in grid.allocators.iter().enumerate() {
        let cells = views.iter().map(|&view| table::cell(grid, view, 0, column));
        rows.push(table::row(&allocator.title(), cells));
    }
    markdown(&rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::Allocator;
    use crate::run::Sample;
    use crate::sections::{self, Section};

    /// In three rounds, glibc's figures are 1 and those of all the others are 2, 3 and 4.
    fn full_run(section: Section) -> Grid {
        let allocators = Allocator::published();
        let sample = |value| Sample {
            metrics: section.views.iter().map(|view| (view.metric.into(), value)).collect(),
            output: String::new(),
        };
        let rounds = |c| Ok(if c == 0 { [1.0; 3] } else { [2.0, 3.0, 4.0] }.map(sample).into());
        let row = |_| (0..allocators.len()).map(rounds).collect();
        Grid { cells: section.workloads.iter().map(row).collect(), section, allocators }
    }

    #[test]
    fn a_full_run_fills_every_cell_with_its_spread() {
        let grids: Vec<_> = sections::all().into_iter().map(full_run).collect();
        let others = grids[0].allocators.len() - 1;
        assert_eq!(page(&grids).matches(" ±1").count(), PAGE.len() * others);
        let readme = readme(&grids);
        assert_eq!(readme.matches("3.00 ±1.00").count(), README.len() * others);
        assert!(readme.contains("slimguard, `fast`"));
    }
}
