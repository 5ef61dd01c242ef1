//! Hands goals to Z3. Its effort is limited in steps and not in time, so a busy machine gets the
//! same answers.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::smt::{Expect, Goal, prelude};

/// Z3's default strategies have time-outs in them.
const CHECK: &str = "(check-sat-using (then simplify propagate-values solve-eqs smt))";

/// A goal that one search leaves open often falls at once to another.
const ATTEMPTS: [(&str, u64); 4] = [
    ("smt.arith.solver=6", 4_000_000),
    ("smt.arith.solver=2", 4_000_000),
    ("smt.random_seed=1", 15_000_000),
    ("smt.random_seed=2", 30_000_000),
];

pub enum Verdict {
    Proved,
    /// With the values that show it, if there are any.
    Refuted(String),
    Undecided,
}

pub struct Solver {
    program: PathBuf,
    pub prelude: String,
}

impl Solver {
    pub const ATTEMPTS: usize = ATTEMPTS.len();

    pub fn new(program: PathBuf) -> Self {
        Self { program, prelude: prelude() }
    }

    pub fn start(&self, settings: &[&str]) -> Result<Child> {
        let mut command = Command::new(&self.program);
        command.arg("-in").args(settings).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.spawn().with_context(|| format!("can't run {}", self.program.display()))
    }

    fn run(&self, settings: &[&str], goal: &Goal, commands: &str) -> Result<String> {
        let mut child = self.start(settings)?;
        let mut input = child.stdin.take().context("no pipe")?;
        let text = format!("{}{}{commands}", self.prelude, goal.script);
        // From a thread, since the solver may fill its output with errors before it has read all.
        let writer = std::thread::spawn(move || input.write_all(text.as_bytes()));
        let output = child.wait_with_output()?;
        writer.join().expect("writing doesn't panic")?;
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn attempt(&self, goal: &Goal, attempt: usize) -> Result<Verdict> {
        let (setting, steps) = ATTEMPTS[attempt];
        let settings = [setting, &format!("rlimit={steps}")];
        Ok(match (self.run(&settings, goal, CHECK)?.trim(), goal.expect) {
            ("unsat", Expect::Unsat) | ("sat", Expect::Sat) => Verdict::Proved,
            ("unsat", Expect::Sat) => Verdict::Refuted(String::new()),
            ("sat", Expect::Unsat) => Verdict::Refuted(self.counterexample(&settings, goal)?),
            ("unknown", _) => Verdict::Undecided,
            (other, _) => bail!("Z3 says `{other}` of the goal that {}", goal.description),
        })
    }

    /// Also gives the number of attempts.
    pub fn decide(&self, goal: &Goal) -> Result<(Verdict, usize)> {
        for attempt in 0..Self::ATTEMPTS {
            match self.attempt(goal, attempt)? {
                Verdict::Undecided => {}
                verdict => return Ok((verdict, attempt + 1)),
            }
        }
        Ok((Verdict::Undecided, Self::ATTEMPTS))
    }

    fn counterexample(&self, settings: &[&str], goal: &Goal) -> Result<String> {
        let unknowns = goal.script.lines().filter_map(|it| it.strip_prefix("(declare-const "));
        let numbers = unknowns.filter(|line| !line.contains("Array"));
        let names: Vec<_> = numbers.filter_map(|line| line.split(' ').next()).collect();
        let queries: String =
            names.iter().map(|it| format!("(eval {it} :completion true)")).collect();
        let output = self.run(settings, goal, &format!("{CHECK}{queries}"))?;
        let values = names
            .iter()
            .zip(output.lines().skip(1))
            .map(|(name, value)| format!("{} = {value}", name.split('@').next().unwrap_or(name)));
        Ok(values.collect::<Vec<_>>().join(", "))
    }
}
