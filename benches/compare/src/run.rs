//! One run of one workload on one allocator.

use crate::allocator::Allocator;
use crate::setup::Setup;
use crate::workload::Job;
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::process::Command;

const STARTS: u32 = 100;
/// The status that `launch.c` ends with when time runs out.
const TIMED_OUT: i32 = 124;
/// Its log goes to standard output, which leaves standard error to the workload.
const CALLGRIND: [&str; 5] =
    ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null", "--log-fd=1", "--vgdb=no"];

/// What a run printed.
#[derive(Default)]
pub struct Sample {
    /// The lines of the form `@name value`.
    pub metrics: BTreeMap<String, f64>,
    /// The other lines, which must not depend on the allocator.
    pub output: String,
}

impl Sample {
    fn parse(text: &str) -> Self {
        let mut sample = Self::default();
        for line in text.lines().filter(|line| !line.is_empty()) {
            let fields = line.strip_prefix('@').and_then(|rest| rest.split_once(' '));
            match fields.and_then(|(name, value)| Some((name.into(), value.parse().ok()?))) {
                Some(metric) => sample.metrics.extend([metric]),
                None => sample.output.extend([line, "\n"]),
            }
        }
        sample
    }

    pub fn metric(&self, name: &str) -> Result<f64> {
        self.metrics.get(name).copied().with_context(|| format!("the run reported no {name}"))
    }
}

/// Runs the launcher to its end.
fn finish(command: &mut Command) -> Result<Sample> {
    let output = command.output().context("cannot start the launcher")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let first = errors.lines().next().unwrap_or_default();
    match output.status.code() {
        // An option that was refused would otherwise be timed as if it had been set.
        Some(0) if errors.contains("slimguard:") => bail!("{first}"),
        Some(0) => Ok(Sample::parse(&String::from_utf8_lossy(&output.stdout))),
        Some(TIMED_OUT) => bail!("timed out"),
        _ => bail!("{} {first}", output.status),
    }
}

/// The launcher's command for `job`, which runs under `tool` unless that is empty.
fn launcher(setup: &Setup, job: &Job, allocator: &Allocator, tool: &[&str]) -> Command {
    let repeats = if matches!(job, Job::StartUp) { STARTS } else { 1 };
    let mut command = Command::new(setup.binary("launch"));
    command.args([setup.timeout, repeats].map(|number| number.to_string())).args(tool);
    setup.configure(&mut command, job, allocator);
    match job {
        Job::Installed(line) => command.args(line.split(' ')),
        Job::C(name, words) => command.arg(setup.binary(name)).args(words.split_whitespace()),
        Job::Rust(name) => command.arg(setup.rust_binary(allocator)).arg(name),
        Job::StartUp => command.arg("/bin/true"),
    };
    command
}

pub fn once(setup: &Setup, job: &Job, allocator: &Allocator) -> Result<Sample> {
    if let Some(why) = setup.objection(&allocator.source) {
        bail!("{why}");
    }
    let mut command = launcher(setup, job, allocator, &[]);
    if matches!(job, Job::C(name, _) if *name != "measure") {
        command.arg(setup.scale.to_string());
    }
    finish(&mut command)
}

/// The instructions of a whole process that does `steps` steps of `job`.
pub fn instructions(setup: &Setup, job: &Job, allocator: &Allocator, steps: u32) -> Result<u64> {
    let log = finish(launcher(setup, job, allocator, &CALLGRIND).arg(steps.to_string()))?.output;
    let total = log.lines().find_map(|line| line.split_once("Collected :")?.1.trim().parse().ok());
    total.with_context(|| format!("callgrind reported no count:\n{log}"))
}
