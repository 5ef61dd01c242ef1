//! The chart of the geomeans. It paints its own background, so it reads on any page.

use crate::allocator::Source;
use crate::grid::{Figure, Grid, find};
use crate::sections::{MEMORY, TIME, View};

const LABELS: f64 = 140.0;
const PANEL: f64 = 190.0;
/// What is left of a panel holds the figure after the longest bar.
const LONGEST_BAR: f64 = 135.0;
const TOP: f64 = 86.0;
const ROW: f64 = 24.0;

const STYLE: &str = "text{font:13px sans-serif;fill:#1f2328}.bold{font-weight:bold}\
    .page{fill:#fff}.own{fill:#0969da}.peer{fill:#a5aeb8}line{stroke:#1f2328}\
    .one{stroke-dasharray:2 3;opacity:.6}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.own{fill:#4493f8}\
    .peer{fill:#59636e}line{stroke:#e6edf3}}";

fn text(x: f64, y: f64, class: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" class=\"{class}\">{content}</text>\n")
}

fn line(class: &str, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> String {
    format!("<line class=\"{class}\" x1=\"{x1:.1}\" y1=\"{y1}\" x2=\"{x2:.1}\" y2=\"{y2}\"/>\n")
}

fn panel(grid: &Grid, title: &str, view: View, left: f64) -> String {
    let allocators = &grid.section.allocators;
    let figures: Vec<Option<Figure>> = (0..allocators.len())
        .map(|column| grid.geomean(view, &grid.rows(|_| true), column))
        .collect();
    let largest = figures.iter().flatten().map(|figure| figure.most).fold(1.0, f64::max);
    let x = |ratio: f64| left + ratio / largest * LONGEST_BAR;

    let mut svg = text(left, TOP - 28.0, "bold", title) + &text(left, TOP - 10.0, "", view.title);
    for (row, (allocator, figure)) in allocators.iter().zip(&figures).enumerate() {
        let middle = TOP + (row as f64 + 0.5) * ROW;
        let Some(figure) = figure else {
            svg += &text(x(1.0) + 6.0, middle + 4.5, "", "a run failed");
            continue;
        };
        let class = if allocator.source == Source::Slimguard { "own" } else { "peer" };
        let (y, width) = (middle - 8.0, x(figure.median) - left);
        svg += &format!(
            "<rect class=\"{class}\" x=\"{left}\" y=\"{y}\" width=\"{width:.1}\" height=\"16\"/>\n"
        );
        svg += &line("", (x(figure.least), middle), (x(figure.most), middle));
        let label = format!("{:.2}", figure.median);
        svg += &text(x(figure.most.max(1.0)) + 6.0, middle + 4.5, "", &label);
    }
    svg + &line("one", (x(1.0), TOP), (x(1.0), TOP + figures.len() as f64 * ROW))
}

/// There is a chart if both the programs and the stress patterns were run.
pub fn draw(grids: &[Grid]) -> Option<String> {
    let (programs, stress) = (find(grids, "programs")?, find(grids, "stress")?);
    let allocators = &programs.section.allocators;
    let (width, height) = (LABELS + 4.0 * PANEL, TOP + allocators.len() as f64 * ROW + 16.0);
    let title = "Geometric means as ratios to glibc. Shorter is better; lines span the rounds.";
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" role=\"img\">\n<title>{title}</title>\n\
         <style>{STYLE}</style>\n<rect class=\"page\" width=\"100%\" height=\"100%\" rx=\"6\"/>\n"
    );
    svg += &text(12.0, 26.0, "", title);
    for (row, allocator) in allocators.iter().enumerate() {
        let prefix = if allocator.source == Source::Slimguard { "slimguard " } else { "" };
        let y = TOP + (row as f64 + 0.5) * ROW + 4.5;
        svg += &text(12.0, y, "", &format!("{prefix}{}", allocator.name));
    }
    let mut left = LABELS;
    for (grid, title) in [(programs, "Real programs"), (stress, "Stress patterns")] {
        for view in [TIME, MEMORY] {
            svg += &panel(grid, title, view, left);
            left += PANEL;
        }
    }
    Some(svg + "</svg>\n")
}
