//! The samples of a section, and the figures drawn from them.

use crate::allocator::Allocator;
use crate::run::{self, Sample};
use crate::sections::{Against, Section, View};
use crate::setup::Setup;
use anyhow::{Result, anyhow};
use std::time::Instant;

/// A figure over all the rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub median: f64,
    pub least: f64,
    pub most: f64,
    rounds: usize,
}

impl Figure {
    pub fn of(mut rounds: Vec<f64>) -> Option<Self> {
        rounds.sort_by(f64::total_cmp);
        let (least, most, count) = (*rounds.first()?, *rounds.last()?, rounds.len());
        Some(Self {
            median: (rounds[(count - 1) / 2] + rounds[count / 2]) / 2.0,
            least,
            most,
            rounds: count,
        })
    }

    /// The median, and half the range if there is more than one round.
    pub fn text(&self, digits: usize) -> String {
        if self.rounds == 1 {
            return format!("{:.digits$}", self.median);
        }
        format!("{:.digits$} ±{:.digits$}", self.median, (self.most - self.least) / 2.0)
    }
}

/// For each workload and each allocator, a sample from every round or the first failure.
pub struct Grid {
    pub section: Section,
    /// The first is the baseline.
    pub allocators: Vec<Allocator>,
    pub cells: Vec<Vec<Result<Vec<Sample>>>>,
}

impl Grid {
    /// A workload runs on all the allocators in turn, so that they meet the same noise, and each
    /// round starts at a different one.
    pub fn measure(
        setup: &Setup,
        section: Section,
        allocators: Vec<Allocator>,
        rounds: u32,
    ) -> Self {
        let (start, count) = (Instant::now(), allocators.len());
        let empty_row = |_| (0..count).map(|_| Ok(Vec::new())).collect();
        let mut cells: Vec<Vec<Result<Vec<Sample>>>> =
            section.workloads.iter().map(empty_row).collect();
        for round in 0..rounds as usize {
            for (workload, row) in section.workloads.iter().zip(&mut cells) {
                for column in
                    (0..count).map(|turn| (turn + round * count / rounds as usize) % count)
                {
                    let Ok(samples) = &mut row[column] else { continue };
                    match run::once(setup, &workload.job, &allocators[column]) {
                        Ok(sample) => samples.push(sample),
                        Err(error) => row[column] = Err(error),
                    }
                }
            }
            let seconds = start.elapsed().as_secs();
            eprintln!("{}: round {} of {rounds} done after {seconds} s", section.name, round + 1);
        }
        cells.iter_mut().for_each(|row| reject_changed_output(row));
        Self { section, allocators, cells }
    }

    /// One value for each round, or none if a run failed.
    fn series(&self, view: View, row: usize, column: usize) -> Option<Vec<f64>> {
        let values = |column: usize| -> Option<Vec<f64>> {
            let samples = self.cells[row][column].as_ref().ok()?;
            samples.iter().map(|sample| sample.metric(view.metric).ok()).collect()
        };
        let relate = match view.against {
            Against::Nothing => return values(column),
            Against::Ratio => |(own, baseline)| own / baseline,
            Against::Extra => |(own, baseline): (f64, f64)| own - baseline,
        };
        Some(values(column)?.into_iter().zip(values(0)?).map(relate).collect())
    }

    pub fn figure(&self, view: View, row: usize, column: usize) -> Option<Figure> {
        Figure::of(self.series(view, row, column)?)
    }

    /// The geometric mean of all rows in each round. There is none if any of them failed, since
    /// leaving that row out would flatter the allocator.
    pub fn geomean(&self, view: View, column: usize) -> Option<Figure> {
        let rows = 0..self.cells.len();
        let series: Vec<_> =
            rows.clone().map(|row| self.series(view, row, column)).collect::<Option<_>>()?;
        let mean = |round: usize| {
            (series.iter().map(|values| values[round].ln()).sum::<f64>() / rows.len() as f64).exp()
        };
        Figure::of((0..series.first()?.len()).map(mean).collect())
    }
}

fn reject_changed_output(row: &mut [Result<Vec<Sample>>]) {
    let Some(first) = row[0].as_ref().ok().and_then(|samples| samples.first()) else { return };
    let expected = first.output.clone();
    for cell in row {
        if cell.as_ref().is_ok_and(|samples| samples.iter().any(|s| s.output != expected)) {
            *cell = Err(anyhow!("the output differs from the baseline's"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sections::{self, TIME};

    fn timed(rounds: &[f64], output: &str) -> Result<Vec<Sample>> {
        let sample = |&ms| Sample { metrics: [("ms".into(), ms)].into(), output: output.into() };
        Ok(rounds.iter().map(sample).collect())
    }

    fn grid(cells: Vec<Vec<Result<Vec<Sample>>>>) -> Grid {
        Grid { section: sections::all().remove(0), allocators: Vec::new(), cells }
    }

    #[test]
    fn a_ratio_is_taken_within_its_round() {
        let grid = grid(vec![vec![timed(&[1.0, 10.0, 4.0], ""), timed(&[3.0, 10.0, 8.0], "")]]);
        assert_eq!(
            grid.figure(TIME, 0, 1),
            Some(Figure { median: 2.0, least: 1.0, most: 3.0, rounds: 3 })
        );
    }

    #[test]
    fn a_failure_spoils_the_geomean() {
        let row = |own| vec![timed(&[1.0], ""), own];
        let mut grid = grid(vec![row(timed(&[2.0], "")), row(timed(&[8.0], ""))]);
        assert_eq!(grid.geomean(TIME, 1).unwrap().text(2), "4.00");
        grid.cells.push(row(Err(anyhow!(""))));
        assert_eq!(grid.geomean(TIME, 1), None);
    }

    #[test]
    fn changed_output_is_a_failure() {
        let mut row = [timed(&[1.0], "7"), timed(&[1.0], "7"), timed(&[1.0], "8")];
        reject_changed_output(&mut row);
        assert_eq!(row.map(|cell| cell.is_ok()), [true, true, false]);
    }
}
