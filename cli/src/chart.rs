//! Line charts over time, as SVG.

use std::ffi::OsString;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::text::printable;

// The background is left transparent, and these mid-tones stand out from both white and black.
const INK: RGBColor = RGBColor(119, 127, 136);
const LINES: [RGBColor; 6] = [
    RGBColor(47, 129, 220),
    RGBColor(217, 106, 16),
    RGBColor(26, 156, 110),
    RGBColor(196, 88, 176),
    RGBColor(166, 140, 0),
    RGBColor(226, 74, 84),
];
const WIDTH: u32 = 900;
const LEGEND_WIDTH: u32 = 225;

pub struct Series {
    pub name: String,
    /// Seconds and values.
    pub points: Vec<(f64, f64)>,
}

pub enum Unit {
    Bytes,
    BytesPerSecond,
    Percent,
}

pub struct Panel {
    pub title: &'static str,
    pub unit: Unit,
    pub series: Vec<Series>,
}

pub fn command_line(words: &[OsString]) -> String {
    words.join(" ".as_ref()).to_string_lossy().into_owned()
}

/// Draws the panels one above another.
pub fn draw(title: &str, panels: &[Panel]) -> Result<String> {
    let height = if panels.len() == 1 { 400 } else { 210 * panels.len() as u32 };
    let points = panels.iter().flat_map(|panel| &panel.series).flat_map(|series| &series.points);
    let end = points.fold(0.001, |end, point| point.0.max(end));
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height + 40)).into_drawing_area();
        let (top, body) = page.split_vertically(40);
        top.draw_text(&shorten(title, 85), &font(21), (12, 12))?;
        for (area, panel) in body.split_evenly((panels.len(), 1)).iter().zip(panels) {
            draw_panel(area, panel, end)?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn draw_panel(area: &DrawingArea<SVGBackend, Shift>, panel: &Panel, end: f64) -> Result<()> {
    let highest = panel.series.iter().flat_map(|s| &s.points).fold(1.0, |top, p| p.1.max(top));
    let power = (highest.log2() as usize / 10).min(4);
    let (bytes, scale) = (["B", "KiB", "MiB", "GiB", "TiB"][power], 1024f64.powi(power as i32));
    let (unit, scale) = match panel.unit {
        Unit::Bytes => (bytes.to_owned(), scale),
        Unit::BytesPerSecond => (format!("{bytes}/s"), scale),
        Unit::Percent => ("% of one core".to_owned(), 1.0),
    };
    let (plot, legend) = area.split_horizontally(WIDTH - LEGEND_WIDTH);
    plot.draw_text(panel.title, &font(18), (76, 6))?;
    let mut chart = ChartBuilder::on(&plot)
        .margin(10)
        .margin_top(30)
        .x_label_area_size(40)
        .y_label_area_size(66)
        .build_cartesian_2d(0.0..end, 0.0..highest / scale * 1.08)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(INK.mix(0.25))
        .axis_style(INK)
        .label_style(font(15))
        .y_labels(6)
        .x_desc("time (s)")
        .y_desc(unit)
        .draw()?;
    for (i, series) in panel.series.iter().enumerate() {
        let style = LINES[i % LINES.len()].stroke_width(2 + 2 * (i / LINES.len()) as u32);
        let points = thin(&series.points).into_iter().map(|(time, value)| (time, value / scale));
        let dot = if series.points.len() == 1 { 3 } else { 0 };
        chart.draw_series(LineSeries::new(points, style).point_size(dot))?;
        let y = 40 + 22 * i as i32;
        legend.draw(&PathElement::new([(4, y), (26, y)], style))?;
        legend.draw_text(&shorten(&series.name, 22), &font(16), (32, y - 5))?;
    }
    Ok(())
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// Cuts out the middle, since paths differ at their ends.
fn shorten(text: &str, most: usize) -> String {
    let mut letters: Vec<char> = printable(text).chars().collect();
    if letters.len() > most {
        letters.splice(most / 3..letters.len() - most * 2 / 3, ['…']);
    }
    letters.into_iter().collect()
}

/// Bounds the file's size by keeping the lowest and highest point of each pixel's worth.
fn thin(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let mut kept = Vec::new();
    for chunk in points.chunks(points.len().div_ceil(WIDTH as usize).max(1)) {
        let mut sorted = chunk.to_vec();
        sorted.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (low, high) = (sorted[0], sorted[sorted.len() - 1]);
        kept.extend(if low.0 <= high.0 { [low, high] } else { [high, low] });
    }
    kept.dedup();
    kept
}
