//! Shows that the proofs can fail: each bug in `verification/proofs/bugs.txt` is planted in a copy of the source,
//! and must give a goal with a counterexample. The mutants of cargo-mutants are planted likewise.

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
    let sound = scripts(files)?;
    let list = std::fs::read_to_string(root.join("verification/proofs/bugs.txt"))?;
    let lines: Vec<_> =
        list.lines().filter(|it| !it.trim().is_empty() && !it.starts_with('#')).collect();
    let (mut planted, mut missed) = (0, 0);
    for bug in lines.chunks(3).filter(|bug| selects(bug[0])) {
        let changed = changed_goals(&plant(files, bug).context(bug[0].to_owned())?, &sound)?;
        planted += 1;
        if let Some((goal, Verdict::Refuted(_))) = unproved(&changed, solver)? {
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

/// Plants each mutant in `list`, which is what `cargo mutants --list --json` prints. Each must leave a goal
/// unproved, unless it is listed in `verification/proofs/survivors.txt`.
pub fn run_mutants(
    root: &Path,
    list: &Path,
    files: &[File],
    solver: &Solver,
    selects: impl Fn(&str) -> bool,
) -> Result<()> {
    let (sound, mut rejected, mut missed) = (scripts(files)?, 0, 0);
    let expected = std::fs::read_to_string(root.join("verification/proofs/survivors.txt"))?;
    let mutants: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(list)?)?;
    for mutant in &mutants {
        let (name, files) = mutate(files, mutant).context("this is no mutant of the logic")?;
        if !selects(&name) || expected.lines().any(|line| line == name) {
            continue;
        }
        // The translator refuses most of what rustc would, and either way the proof fails.
        match changed_goals(&files, &sound) {
            Ok(changed) if unproved(&changed, solver)?.is_none() => {
                println!("MISSED {name}");
                missed += 1;
            }
            _ => rejected += 1,
        }
    }
    ensure!(missed == 0, "{missed} mutants passed every proof, and {rejected} did not");
    println!(
        "{rejected} of {} mutants are rejected. The rest are left out or listed.",
        mutants.len()
    );
    Ok(())
}

/// Gives a name that doesn't depend on line numbers, and the changed source.
fn mutate(files: &[File], mutant: &serde_json::Value) -> Option<(String, Vec<File>)> {
    let mut files = files.to_vec();
    let file = files.iter_mut().find(|file| mutant["file"] == file.path)?;
    let offset = |end: &str| {
        let [line, column] = ["line", "column"].map(|key| mutant["span"][end][key].as_u64());
        let before = file.text.split_inclusive('\n').take(line? as usize - 1);
        Some(before.map(str::len).sum::<usize>() + column? as usize - 1)
    };
    let (start, end, new) = (offset("start")?, offset("end")?, mutant["replacement"].as_str()?);
    file.text.replace_range(start..end, new);
    let line = file.text[file.text[..start].rfind('\n')? + 1..].lines().next()?.trim();
    let function = mutant["function"]["function_name"].as_str().unwrap_or("const");
    let name = format!("{}::{function}: {line}", file.module);
    Some((name, files))
}

fn scripts(files: &[File]) -> Result<HashSet<String>> {
    Ok(goals(&Program::parse(files)?)?.into_iter().map(|goal| goal.script).collect())
}

/// The goals that differ from those of the sound source, shortest first.
fn changed_goals(files: &[File], sound: &HashSet<String>) -> Result<Vec<Goal>> {
    let mut changed = goals(&Program::parse(files)?)?;
    changed.retain(|goal| goal.expect == Expect::Unsat && !sound.contains(&goal.script));
    changed.sort_by_key(|goal| goal.script.len());
    Ok(changed)
}

/// A goal that is refuted, or else one that is undecided. Every goal gets a short attempt before any gets a
/// long one.
fn unproved<'a>(goals: &'a [Goal], solver: &Solver) -> Result<Option<(&'a Goal, Verdict)>> {
    let mut open: Vec<_> = goals.iter().collect();
    for attempt in 0..Solver::ATTEMPTS {
        let verdicts = open.iter().par_bridge().map(|&goal| match solver.attempt(goal, attempt) {
            Ok(Verdict::Proved) => Ok(None),
            Ok(Verdict::Undecided) => Ok(Some(goal)),
            other => Err(other.map(|refuted| (goal, refuted))),
        });
        match verdicts.collect::<Result<Vec<_>, _>>() {
            Ok(left) => open = left.into_iter().flatten().collect(),
            Err(found) => return found.map(Some),
        }
    }
    Ok(open.first().map(|&goal| (goal, Verdict::Undecided)))
}
