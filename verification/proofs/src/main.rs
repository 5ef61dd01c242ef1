//! Proves the contracts in `src/logic` and the theorems in `verification/proofs/theorems`, from their source.
//! `scripts/prove` runs it, and `docs/verification.md` describes it.

mod bugs;
mod calls;
mod compare;
mod contracts;
mod control;
mod expressions;
mod machine;
mod numbers;
mod smt;
mod solver;
mod source;
mod subset;
#[cfg(test)]
mod tests;
mod types;
mod value;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use smt::{Expect, Goal};
use solver::{Solver, Verdict};
use source::Program;

/// Prove the allocator's logic, and compare its translation with the compiled code.
#[derive(argh::FromArgs)]
struct Arguments {
    /// the Z3 program
    #[argh(option, default = "\"z3\".into()")]
    z3: PathBuf,
    /// plant each bug in verification/proofs/bugs.txt instead, and require a proof to fail
    #[argh(switch)]
    bugs: bool,
    /// plant each mutant in this output of `cargo mutants --list --json` instead
    #[argh(option)]
    mutants: Option<PathBuf>,
    /// list each goal with its time
    #[argh(switch)]
    verbose: bool,
    /// write each goal to this folder, for another solver
    #[argh(option)]
    export: Option<PathBuf>,
    /// only the functions whose names contain one of these, such as `bitmap::`
    #[argh(positional)]
    names: Vec<String>,
}

impl Arguments {
    fn selects(&self, function: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| function.contains(name))
    }
}

fn main() -> ExitCode {
    let outcome = run(&argh::from_env()).inspect_err(|error| eprintln!("prove: {error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(arguments: &Arguments) -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = source::read(&root)?;
    let solver = Solver::new(arguments.z3.clone());
    if arguments.bugs {
        return bugs::run(&root, &files, &solver, |name| arguments.selects(name));
    }
    if let Some(list) = &arguments.mutants {
        return bugs::run_mutants(&root, list, &files, &solver, |name| arguments.selects(name));
    }
    let mut goals = contracts::goals(&Program::parse(&files)?)?;
    goals.retain(|goal| arguments.selects(&goal.function));
    ensure!(!goals.is_empty(), "no function of that name has a goal");
    if let Some(folder) = &arguments.export {
        return export(&goals, &solver, folder);
    }
    prove(&goals, &solver, arguments.verbose)?;
    compare::run(&files, &solver, |name| arguments.selects(name))
}

fn export(goals: &[Goal], solver: &Solver, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    for (index, goal) in goals.iter().enumerate() {
        let status = if goal.expect == Expect::Sat { "sat" } else { "unsat" };
        let text = format!(
            "; {}\n(set-logic ALL)\n(set-info :status {status})\n{}{}(check-sat)\n",
            goal.description.replace('\n', "\n; "),
            solver.prelude,
            goal.script
        );
        let name = format!("{}-{index}.smt2", goal.function.replace("::", "-"));
        std::fs::write(folder.join(name), text)?;
    }
    Ok(())
}

fn prove(goals: &[Goal], solver: &Solver, is_verbose: bool) -> Result<()> {
    let attempt = |goal: &Goal| -> Result<bool> {
        let start = Instant::now();
        let (verdict, attempts) = solver.decide(goal)?;
        let Goal { function, description, .. } = goal;
        match &verdict {
            Verdict::Proved if is_verbose => {
                let (seconds, claim) = (start.elapsed().as_secs_f64(), description.lines().next());
                println!(
                    "{seconds:6.2} s, attempt {attempts}: {function}: {}",
                    claim.unwrap_or_default()
                );
            }
            Verdict::Proved => {}
            Verdict::Refuted(values) => {
                println!("FALSE in {function}: {description}\n    {values}")
            }
            Verdict::Undecided => println!("UNDECIDED in {function}: {description}"),
        }
        Ok(matches!(verdict, Verdict::Proved))
    };
    let outcomes: Vec<_> = goals.par_iter().with_max_len(1).map(attempt).collect::<Result<_>>()?;
    let failed = outcomes.iter().filter(|&&is_proved| !is_proved).count();
    ensure!(failed == 0, "{failed} of {} goals are not proved", goals.len());
    let witnesses = goals.iter().filter(|goal| goal.expect == Expect::Sat).count();
    println!(
        "Proved {} goals, and {witnesses} more that show they aren't vacuous.",
        goals.len() - witnesses
    );
    Ok(())
}
