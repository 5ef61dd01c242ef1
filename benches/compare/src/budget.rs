//! The file of instruction budgets, and the comparison of counts with it.

use crate::table::{self, markdown};
use anyhow::{Context, Result, bail, ensure};

/// The columns of the file, in order.
pub const PRESETS: [&str; 3] = ["default", "light", "fast"];

/// The percentage by which a count may differ from its budget.
pub const TOLERANCE: f64 = 3.0;

const PREAMBLE: &str = "\
# Instructions for one step, its loop included, on x86-64 with AES.
# `compare budgets --write` rewrites this file; see benches/README.md.
";

/// One step's instructions on each of `PRESETS`, as counted or as budgeted.
#[derive(Debug, PartialEq)]
pub struct Counts {
    pub step: String,
    pub instructions: [f64; PRESETS.len()],
}

fn parse_line(line: &str, steps: &[&str], earlier: &[Counts]) -> Result<Counts> {
    let mut words = line.split_whitespace();
    let step = words.next().unwrap_or_default();
    ensure!(steps.contains(&step), "no step {step:?}; the steps are {}", steps.join(", "));
    ensure!(earlier.iter().all(|other| other.step != step), "{step} has budgets already");
    let number = |word: &str| match word.parse::<f64>() {
        Ok(number) if number.is_finite() && number > 0.0 => Ok(number),
        _ => bail!("{word:?} is not a number above 0"),
    };
    let Ok(instructions) = words.map(number).collect::<Result<Vec<_>>>()?.try_into() else {
        bail!("{step} needs one number for each of {}", PRESETS.join(", "));
    };
    Ok(Counts { step: step.into(), instructions })
}

/// Reads a file that has one line for each of `steps`, in any order. `#` starts a comment.
pub fn parse(text: &str, steps: &[&str]) -> Result<Vec<Counts>> {
    let mut budgets = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let line = line.split_once('#').map_or(line, |(before, _)| before).trim();
        if !line.is_empty() {
            let budget = parse_line(line, steps, &budgets);
            budgets.push(budget.with_context(|| format!("line {number}"))?);
        }
    }
    for step in steps {
        ensure!(budgets.iter().any(|budget| budget.step == *step), "{step} has no budgets");
    }
    Ok(budgets)
}

/// The text of a file whose budgets are `counts`.
pub fn file(counts: &[Counts]) -> String {
    let header = PRESETS.map(|preset| format!(" {preset:>8}")).concat();
    let mut text = format!("{PREAMBLE}\n{:<14}{header}\n", "# step");
    for Counts { step, instructions } in counts {
        let numbers = instructions.map(|count| format!(" {count:>8.1}")).concat();
        text += &format!("{step:<14}{numbers}\n");
    }
    text
}

pub fn counts_table(counts: &[Counts]) -> String {
    let mut rows = vec![table::row("", PRESETS.into_iter().map(String::from))];
    for Counts { step, instructions } in counts {
        rows.push(table::row(step, instructions.iter().map(|count| format!("{count:.1}"))));
    }
    markdown(&rows)
}

/// Every count beside its budget, and a line for each that is outside the tolerance.
#[derive(Default)]
pub struct Report {
    pub table: String,
    pub over: Vec<String>,
    pub under: Vec<String>,
}

/// `budgets` has every step of `counts`, as `parse` ensures.
pub fn compare(counts: &[Counts], budgets: &[Counts]) -> Report {
    let mut report = Report::default();
    let titles = PRESETS.into_iter().flat_map(|preset| [preset, "budget", "change"]);
    let mut rows = vec![table::row("", titles.map(String::from))];
    for Counts { step, instructions } in counts {
        let budgets = budgets.iter().find(|b| b.step == *step).expect("each step has budgets");
        let mut row = vec![step.clone()];
        for ((preset, count), budget) in PRESETS.iter().zip(instructions).zip(budgets.instructions)
        {
            let change = 100.0 * (count - budget) / budget;
            let percent = format!("{change:+.1}%").replace("-0.0", "+0.0");
            row.extend([format!("{count:.1}"), format!("{budget:.1}"), percent.clone()]);
            let line = format!(
                "{step} on {preset}: {count:.1} instructions, budget {budget:.1} ({percent})"
            );
            if change > TOLERANCE {
                report.over.push(line);
            } else if change < -TOLERANCE {
                report.under.push(line);
            }
        }
        rows.push(row);
    }
    Report { table: markdown(&rows), ..report }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: &[&str] = &["pair", "copy"];

    fn counts(step: &str, instructions: [f64; 3]) -> Counts {
        Counts { step: step.into(), instructions }
    }

    fn budgets() -> [Counts; 2] {
        [counts("pair", [200.0, 100.0, 100.0]), counts("copy", [40.5, 20.0, 20.0])]
    }

    #[test]
    fn a_written_file_reads_back() {
        assert_eq!(parse(&file(&budgets()), STEPS).unwrap(), budgets());
    }

    #[test]
    fn the_way_a_file_was_saved_is_harmless() {
        let text = "\u{feff}pair 200 100 100 # why\r\n\r\n \t\r\n# note\n  copy\t40.5\t20\t20";
        assert_eq!(parse(text, STEPS).unwrap(), budgets());
    }

    #[test]
    fn a_bad_file_is_refused_with_the_place_and_the_reason() {
        let error = |text: &str| format!("{:#}", parse(text, STEPS).unwrap_err());
        assert_eq!(error(""), "pair has no budgets");
        assert_eq!(error("pair 1 2 3"), "copy has no budgets");
        assert_eq!(error("\npear 1 2 3"), "line 2: no step \"pear\"; the steps are pair, copy");
        assert_eq!(error("pair 1 2 3\npair 1 2 3"), "line 2: pair has budgets already");
        for text in ["pair", "pair 1 2", "pair 1 2 3 4"] {
            let expected = "line 1: pair needs one number for each of default, light, fast";
            assert_eq!(error(text), expected);
        }
        for word in ["many", "1,5", "0", "-4", "inf", "NaN", "1e999"] {
            let expected = format!("line 1: {word:?} is not a number above 0");
            assert_eq!(error(&format!("pair 1 {word} 3")), expected);
        }
    }

    #[test]
    fn three_percent_either_way_is_within_budget() {
        let report = compare(&[counts("pair", [206.0, 97.0, 100.0])], &budgets());
        assert!(report.over.is_empty() && report.under.is_empty());
        let row: String = report.table.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(row, "|pair|206.0|200.0|+3.0%|97.0|100.0|-3.0%|100.0|100.0|+0.0%|");
    }

    #[test]
    fn a_larger_change_is_named_with_its_step_and_preset() {
        let counts = [counts("copy", [40.5, 20.0, 19.0]), counts("pair", [206.2, 100.0, 100.0])];
        let report = compare(&counts, &budgets());
        assert_eq!(report.over, ["pair on default: 206.2 instructions, budget 200.0 (+3.1%)"]);
        assert_eq!(report.under, ["copy on fast: 19.0 instructions, budget 20.0 (-5.0%)"]);
    }
}
