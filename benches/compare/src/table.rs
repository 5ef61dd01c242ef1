//! Markdown tables, padded so that they read well in a terminal too.

use crate::grid::Grid;
use crate::sections::{Against, View};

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
        "ns" if value < 1e3 => format!("{value:.0} ns"),
        "ns" if value < 1e6 => format!("{:.1} µs", value / 1e3),
        "ns" => format!("{:.1} ms", value / 1e6),
        _ if metric.ends_with("_mib") => format!("{value:.0}"),
        "peak_kib" => format!("{:.1} MiB", value / 1024.0),
        _ => format!("{value:.0} KiB"),
    }
}

pub fn cell(grid: &Grid, view: View, row: usize, column: usize) -> String {
    let text = match &grid.cells[row][column] {
        Err(error) if error.to_string() == "timed out" => Some("timed out".into()),
        Err(_) => Some("failed".into()),
        Ok(_) if column == 0 => grid
            .figure(View { against: Against::Nothing, ..view }, row, 0)
            .map(|figure| absolute(view.metric, figure.median)),
        Ok(_) => grid.figure(view, row, column).map(|figure| figure.text(view.digits)),
    };
    text.unwrap_or_else(|| "n/a".into())
}

pub fn mean(grid: &Grid, view: View, column: usize) -> String {
    match column {
        0 => "1".into(),
        _ => grid.geomean(view, column).map_or("n/a".into(), |figure| figure.text(view.digits)),
    }
}

pub fn row(label: &str, cells: impl Iterator<Item = String>) -> Vec<String> {
    [label.to_owned()].into_iter().chain(cells).collect()
}

fn one_view(grid: &Grid, view: View) -> String {
    let (columns, workloads) = (0..grid.allocators.len(), &grid.section.workloads);
    let mut rows = vec![row("", grid.allocators.iter().map(|allocator| allocator.name.clone()))];
    for (index, workload) in workloads.iter().enumerate() {
        rows.push(row(&workload.name, columns.clone().map(|c| cell(grid, view, index, c))));
    }
    if view.against == Against::Ratio && workloads.len() > 1 {
        rows.push(row("geomean", columns.map(|column| mean(grid, view, column))));
    }
    format!("{}:\n\n{}\n", view.title, markdown(&rows))
}

/// A list with the reason for each failure.
pub fn failures(grid: &Grid) -> String {
    let mut list = String::new();
    for (workload, row) in grid.section.workloads.iter().zip(&grid.cells) {
        for (allocator, cell) in grid.allocators.iter().zip(row) {
            if let Err(error) = cell {
                let why = error.to_string().replace('`', "'");
                list += &format!("- {} on {}: `{}`\n", workload.name, allocator.name, why.trim());
            }
        }
    }
    list
}

/// Every figure of a section.
pub fn section(grid: &Grid) -> String {
    let tables: String = grid.section.views.iter().map(|&view| one_view(grid, view)).collect();
    tables + &failures(grid)
}
