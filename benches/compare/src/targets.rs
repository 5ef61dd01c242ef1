//! The summary of the `default` preset against the project's targets.

use crate::grid::{Figure, Grid, find};
use crate::sections::{MEMORY, TIME, View};
use crate::table::markdown;

const SHOWN: [&str; 6] =
    ["default", "light", "hardened_malloc", "hardened_light", "scudo", "mimalloc_secure"];
const RIVALS: [&str; 3] = ["hardened_malloc", "hardened_light", "scudo"];

/// A figure from one section for the allocator in a column.
type Measure = fn(&Grid, usize) -> Option<Figure>;

/// The measure's name, its section, the most that it may be, and how to find it.
const TARGETS: [(&str, &str, f64, Measure); 10] = [
    ("C and C++ programs, geomean time", "programs", 1.03, |g, c| g.geomean(TIME, &native(g), c)),
    ("C and C++ programs, geomean peak memory", "programs", 1.08, |g, c| {
        g.geomean(MEMORY, &native(g), c)
    }),
    ("C and C++ programs, worst peak memory", "programs", 1.25, |g, c| {
        worst(g, MEMORY, &native(g), c)
    }),
    ("Rust with small nodes, peak memory", "programs", 1.0, |g, c| {
        worst(g, MEMORY, &g.rows(|name| name == "rust/nodes"), c)
    }),
    ("Stress patterns, geomean time", "stress", 1.25, |g, c| g.geomean(TIME, &g.rows(|_| true), c)),
    ("malloc and free, worst of 16 to 256 bytes", "pair", 1.4, |g, c| {
        named(g, &["pair/16", "pair/64", "pair/256"], c)
    }),
    ("malloc and free, 256 KiB", "pair", 8.0, |g, c| named(g, &["pair/262144"], c)),
    ("Extra KiB for a small program", "overhead", 2048.0, |g, c| named(g, &["churn/32"], c)),
    ("Extra KiB for an idle thread", "overhead", 32.0, |g, c| named(g, &["idle/128"], c)),
    ("Extra milliseconds to start", "startup", 0.5, |g, c| named(g, &["true"], c)),
];

fn native(grid: &Grid) -> Vec<usize> {
    grid.rows(|name| !name.starts_with("rust/"))
}

fn worst(grid: &Grid, view: View, rows: &[usize], column: usize) -> Option<Figure> {
    let figures: Vec<_> =
        rows.iter().map(|&row| grid.figure(view, row, column)).collect::<Option<_>>()?;
    figures.into_iter().max_by(|a, b| a.median.total_cmp(&b.median))
}

fn named(grid: &Grid, names: &[&str], column: usize) -> Option<Figure> {
    worst(grid, grid.section.views[0], &grid.rows(|name| names.contains(&name)), column)
}

/// The geomeans of `light` over those of mimalloc secure.
fn light_against_mimalloc(grid: &Grid) -> Option<String> {
    let mean =
        |view, name| Some(grid.geomean(view, &grid.rows(|_| true), grid.column(name)?)?.median);
    let ratio = |view| Some(mean(view, "light")? / mean(view, "mimalloc_secure")?);
    Some(format!(
        "- On {}, `light` takes {:.2} times the time and {:.2} times the memory of mimalloc secure. \
         The target is under 1 for both.\n",
        grid.section.name,
        ratio(TIME)?,
        ratio(MEMORY)?
    ))
}

/// The stress patterns on which `default` is not faster than `rival`.
fn losses(grid: &Grid, rival: &str) -> Option<String> {
    let (own, other) = (grid.column("default")?, grid.column(rival)?);
    let mut lost = Vec::new();
    let mut compared = 0;
    for (row, workload) in grid.section.workloads.iter().enumerate() {
        let Some(theirs) = grid.figure(TIME, row, other) else { continue };
        compared += 1;
        if grid.figure(TIME, row, own).is_none_or(|ours| ours.median >= theirs.median) {
            lost.push(workload.name.as_str());
        }
    }
    let won = compared - lost.len();
    let rest =
        if lost.is_empty() { String::new() } else { format!(", but not {}", lost.join(", ")) };
    Some(format!("- `default` is faster than {rival} on {won} of {compared} stress runs{rest}.\n"))
}

/// The targets that `grids` have figures for, and whether that is all of them.
pub fn table(grids: &[Grid]) -> Option<(String, bool)> {
    let header = ["Measure", "Target", "Met"].iter().chain(&SHOWN);
    let mut rows = vec![header.map(|title| title.to_string()).collect::<Vec<_>>()];
    for (name, section, limit, measure) in TARGETS {
        let Some(grid) = find(grids, section) else { continue };
        let figure = |allocator| measure(grid, grid.column(allocator)?);
        let digits = grid.section.views[0].digits;
        let met =
            figure("default").map_or("n/a", |own| if own.median <= limit { "yes" } else { "no" });
        let cells = SHOWN.map(|name| figure(name).map_or("n/a".into(), |found| found.text(digits)));
        rows.push([name.into(), limit.to_string(), met.into()].into_iter().chain(cells).collect());
    }
    let (programs, stress) = (find(grids, "programs"), find(grids, "stress"));
    let against_rivals = RIVALS.iter().filter_map(|rival| losses(stress?, rival));
    let against_mimalloc =
        [programs, stress].into_iter().flatten().filter_map(light_against_mimalloc);
    let notes: String = against_rivals.chain(against_mimalloc).collect();
    (rows.len() > 1).then(|| (format!("{}\n{notes}", markdown(&rows)), rows.len() > TARGETS.len()))
}
