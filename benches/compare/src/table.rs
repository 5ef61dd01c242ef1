//! Markdown tables, padded so that they read well in a terminal too.

use crate::grid::{Against, Grid};
use crate::sections::View;

/// The first row is the header.
pub fn markdown(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let rule = widths.iter().enumerate().map(|(column, &width)| match column {
        0 => "-".repeat(width),
        _ => "-".repeat(width - 1) + ":",
    });
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| match column {
                0 => format!("| {cell:<width$} "),
                _ => format!("| {cell:>width$} "),
            });
        cells.collect::<String>() + "|\n"
    };
    [&rows[0], &rule.collect()].into_iter().chain(&rows[1..]).map(line).collect()
}

/// The baseline's own figure, which the others relate to.
fn absolute(metric: &str, value: f64) -> String {
    match metric {
        "ms" if value < 10.0 => format!("{value:.2} ms"),
        "ms" => format!("{value:.0} ms"),
        "ns" => format!("{value:.1} ns"),
        "p99_us" => format!("{value:.0} µs"),
        "per_second" => format!("{value:.0}/s"),
        "peak_kib" => format!("{:.1} MiB", value / 1024.0),
        "kib" => format!("{value:.0} KiB"),
        _ => format!("{value:.2}"),
    }
}

fn cell(grid: &Grid, view: View, row: usize, column: usize) -> String {
    let text = match &grid.cells[row][column] {
        Err(error) if error.to_string() == "timed out" => Some("timed out".into()),
        Err(_) => Some("failed".into()),
        Ok(_) if column == 0 && view.against != Against::Nothing => grid
            .figure(View { against: Against::Nothing, ..view }, row, 0)
            .map(|figure| absolute(view.metric, figure.median)),
        Ok(_) => grid.figure(view, row, column).map(|figure| figure.text(view.digits)),
    };
    text.unwrap_or_else(|| "n/a".into())
}

fn one_view(grid: &Grid, view: View) -> String {
    let (allocators, workloads) = (&grid.section.allocators, &grid.section.workloads);
    let line = |label: &str, cell: &dyn Fn(usize) -> String| -> Vec<String> {
        [label.to_owned()].into_iter().chain((0..allocators.len()).map(cell)).collect()
    };
    let mut rows = vec![line("", &|column| allocators[column].name.clone())];
    for (row, workload) in workloads.iter().enumerate() {
        rows.push(line(&workload.name, &|column| cell(grid, view, row, column)));
    }
    if view.against == Against::Ratio && workloads.len() > 2 {
        rows.push(line("geomean", &|column| match column {
            0 => "1".into(),
            _ => grid
                .geomean(view, &grid.rows(|_| true), column)
                .map_or("n/a".into(), |figure| figure.text(view.digits)),
        }));
    }
    // The longer side runs down the page.
    if rows[0].len() > rows.len() {
        let flip = |column: usize| rows.iter().map(|row| row[column].clone()).collect();
        rows = (0..rows[0].len()).map(flip).collect();
    }
    let relation = match view.against {
        Against::Ratio => format!(", as a ratio to `{}`", allocators[0].name),
        Against::Extra => format!(", over `{}`", allocators[0].name),
        Against::Nothing => String::new(),
    };
    format!("{}{relation}:\n\n{}", view.title, markdown(&rows))
}

/// A section's tables, then the reason for each failure.
pub fn section(grid: &Grid) -> String {
    let mut parts: Vec<_> = grid.section.views.iter().map(|&view| one_view(grid, view)).collect();
    let mut failures = String::new();
    for (workload, row) in grid.section.workloads.iter().zip(&grid.cells) {
        for (allocator, cell) in grid.section.allocators.iter().zip(row) {
            if let Err(error) = cell {
                let why = error.to_string().replace('`', "'");
                failures +=
                    &format!("- {} on {}: `{}`\n", workload.name, allocator.name, why.trim());
            }
        }
    }
    parts.extend((!failures.is_empty()).then_some(failures));
    parts.join("\n")
}
