//! Shows that the proofs can fail: each bug in `proofs/bugs.txt` is planted in a copy of the source,
//! and must give a goal with a counterexample.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use crate::contracts::goals;
use crate::smt::{Expect, Goal};
use crate::solver::{Solver, Verdict};
use crate::source::{File, Program};

pub fn run(
    root: &Path,
    files: &[File],
    solver: &Solver,
    selects: impl Fn(&str) -> bool,
) -> Result<()> {
    let sound: HashSet<_> =
        goals(&Program::parse(files)?)?.into_iter().map(|it| it.script).collect();
    let list = std::fs::read_to_string(root.join("proofs/bugs.txt"))?;
    let lines: Vec<_> =
        list.lines().filter(|it| !it.trim().is_empty() && !it.starts_with('#')).collect();
    let (mut planted, mut missed) = (0, 0);
    for bug in lines.chunks(3).filter(|bug| selects(bug[0])) {
        let mut changed = goals(&Program::parse(&plant(files, bug).context(bug[0].to_owned())?)?)?;
        changed.retain(|goal| goal.expect == Expect::Unsat && !sound.contains(&goal.script));
        planted += 1;
        if let Some(goal) = refuted(&changed, solver)? {
            let claim = goal.description.lines().next().unwrap_or_default();
            println!("Rejected {}\n    in {}: {claim}", bug[0], goal.function);
        } else {
            println!("MISSED {}", bug[0]);
            missed += 1;
        }
    }
    ensure!(planted > 0, "no bug has that name");
    ensure!(missed == 0, "{missed} of {planted} bugs gave no counterexample");
    println!("All {planted} bugs are rejected, each with a counterexample.");
    Ok(())
}

fn plant(files: &[File], bug: &[&str]) -> Result<Vec<File>> {
    let [title, right, wrong] = bug else { bail!("a bug needs three lines") };
    let (Some(right), Some(wrong)) = (right.strip_prefix("- "), wrong.strip_prefix("+ ")) else {
        bail!("a bug needs a line after `- ` and a line after `+ `");
    };
    let mut files = files.to_vec();
    let file = files.iter_mut().find(|file| title.starts_with(&format!("{}:", file.module)));
    let file = file.context("no module has that name")?;
    let is_site = |line: &str| line.contains(right) && !line.trim().starts_with("//");
    let sites = file.text.lines().filter(|line| is_site(line)).count();
    ensure!(sites == 1, "`{right}` is on {sites} lines of {}", file.path);
    let line =
        |line: &str| if is_site(line) { line.replacen(right, wrong, 1) } else { line.into() };
    file.text = file.text.lines().map(line).collect::<Vec<_>>().join("\n");
    Ok(files)
}

/// Gives every goal a short attempt before any gets a long one.
fn refuted<'a>(goals: &'a [Goal], solver: &Solver) -> Result<Option<&'a Goal>> {
    let mut open: Vec<_> = goals.iter().collect();
    for attempt in 0..Solver::ATTEMPTS {
        let verdicts =
            open.par_iter().with_max_len(1).map(|&goal| match solver.attempt(goal, attempt) {
                Ok(Verdict::Proved) => Ok(None),
                Ok(Verdict::Undecided) => Ok(Some(goal)),
                Ok(Verdict::Refuted(_)) => Err(Ok(goal)),
                Err(error) => Err(Err(error)),
            });
        match verdicts.collect::<Result<Vec<_>, _>>() {
            Ok(left) => open = left.into_iter().flatten().collect(),
            Err(found) => return found.map(Some),
        }
    }
    Ok(None)
}
