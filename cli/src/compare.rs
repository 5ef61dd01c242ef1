//! `slimguard compare`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::chart::{self, Panel, Series, Unit};
use crate::os::{self, Child, Exit};
use crate::output::Output;
use crate::sample::Tree;
use crate::text::{self, printable};
use crate::{launch, library, preload};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard compare --with glibc --with slimguard --svg memory.svg -- ./app
  slimguard compare --with light --with strict --with slimguard:entropy=12 --svg m.svg -- ./app
  slimguard compare --with glibc --with ./libjemalloc.so --rounds 9 --svg m.svg -- ./app")]
pub struct Args {
    /// glibc, slimguard, a preset, slimguard:OPTIONS or a library's path; the first is the baseline
    #[arg(long, value_name = "ALLOCATOR", default_values = ["glibc", "slimguard"])]
    with: Vec<String>,
    /// Write the chart of memory here
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write every round's samples here
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Measured runs on each allocator, after one that warms the caches
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The time between samples of memory, such as 5ms or 1s
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = text::interval)]
    interval: Duration,
    /// Give every run this file as its standard input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Show the program's output instead of discarding it
    #[arg(long)]
    show_output: bool,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

struct Allocator {
    name: String,
    library: Option<PathBuf>,
    options: Option<String>,
    runs: Vec<Run>,
}

/// Each figure's heading, unit and scale.
const FIGURES: [(&str, &str, f64); 4] = [
    ("wall time", "s", 1.0),
    ("CPU time", "s", 1.0),
    ("peak memory", "MiB", 1048576.0),
    ("memory over time", "MiB s", 1048576.0),
];

struct Run {
    /// In the order of `FIGURES`.
    figures: [f64; 4],
    memory: Vec<(f64, f64)>,
}

impl Allocator {
    fn new(name: &str) -> Result<Self> {
        let options = match name.strip_prefix("slimguard:").unwrap_or(name) {
            "slimguard" => Some(String::new()),
            preset @ ("fast" | "light" | "default" | "strict" | "debug") => {
                Some(format!("preset={preset}"))
            }
            options => (options != name).then(|| options.to_owned()),
        };
        let library = if let Some(options) = &options {
            preload::check_options(options)?;
            Some(library::unpack(&library::SHARED)?)
        } else if name == "glibc" {
            let provider = preload::malloc_provider(None)?;
            let ours = provider.file_name().is_some_and(|name| name == "libc.so.6");
            ensure!(ours, "{} is preloaded and replaces malloc", provider.display());
            None
        } else {
            let path = Path::new(name).canonicalize();
            let path = path.context("expected glibc, slimguard, a preset or a library's path")?;
            preload::check_replaces_malloc(&path)?;
            Some(path)
        };
        let options = match options {
            Some(own) => {
                Some(format!("{},{own}", launch::inherited_options()?).trim_matches(',').into())
            }
            None => None,
        };
        Ok(Self { name: printable(name), library, options, runs: Vec::new() })
    }

    fn measure(&self, args: &Args) -> Result<Run> {
        let mut command = preload::command(&args.command);
        if let Some(library) = &self.library {
            preload::add(&mut command, library);
        }
        command.envs(self.options.iter().map(|options| (preload::OPTIONS, options)));
        let input = args.input.as_deref().unwrap_or(Path::new("/dev/null"));
        command
            .stdin(File::open(input).with_context(|| format!("cannot read {}", input.display()))?);
        if !args.show_output {
            command.stdout(Stdio::null()).stderr(Stdio::null());
        }
        let child = Child::spawn(&mut command)?;
        let (mut tree, mut memory) = (Tree::new(child.pid), vec![(0.0, 0.0)]);
        let usage = child.wait(args.interval, || {
            let sample = tree.sample();
            if sample.memory != 0 {
                memory.push((child.started.elapsed().as_secs_f64(), sample.memory as f64));
            }
        })?;
        ensure!(
            usage.exit == Exit::SUCCESS,
            "on {} the program {}; --show-output shows what it printed",
            self.name,
            usage.exit
        );
        let wall = usage.wall.as_secs_f64();
        memory.retain(|point| point.0 < wall);
        // The kernel's figure catches a peak between samples, and the samples add processes up.
        let peak = memory.iter().fold(usage.peak as f64, |peak, point| point.1.max(peak));
        memory.push((wall, memory[1..].last().map_or(peak, |point| point.1)));
        let area = memory.windows(2).map(|w| (w[1].0 - w[0].0) * (w[0].1 + w[1].1) / 2.0).sum();
        Ok(Run { figures: [wall, usage.cpu.as_secs_f64(), peak, area], memory })
    }

    /// The memory curve of the run with the median wall time.
    fn curve(&self) -> Series {
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_by(|a, b| a.figures[0].total_cmp(&b.figures[0]));
        Series { name: self.name.clone(), points: runs[runs.len() / 2].memory.clone() }
    }
}

pub fn run(args: &Args) -> Result<Exit> {
    let open = |name: &String| Allocator::new(name).with_context(|| format!("--with {name}"));
    let mut allocators = args.with.iter().map(open).collect::<Result<Vec<_>>>()?;
    ensure!(allocators.len() >= 2, "give --with at least twice");
    preload::check_program(&args.command[0])?;
    let svg = args.svg.as_deref().map(Output::open).transpose()?;
    let csv = args.csv.as_deref().map(Output::open).transpose()?;

    let measured = measure_all(&mut allocators, args);
    if let Some(signal) = os::interrupted() {
        return Ok(Exit::Signal(signal));
    }
    measured?;
    if allocators.iter().any(|allocator| allocator.curve().points.len() < 7) {
        text::warn("the runs gave few samples, so memory over time is rough; shorten --interval");
    }
    if let Some(svg) = svg {
        let series = allocators.iter().map(Allocator::curve).collect();
        let panel = Panel { title: "Resident memory in the median run", unit: Unit::Bytes, series };
        svg.write(chart::draw(&chart::command_line(&args.command), &[panel])?)?;
    }
    if let Some(csv) = csv {
        csv.write(samples_as_csv(&allocators))?;
    }
    write_table(&allocators, io::stdout().lock())?;
    Ok(Exit::SUCCESS)
}

fn measure_all(allocators: &mut [Allocator], args: &Args) -> Result<()> {
    let (count, rounds) = (allocators.len(), usize::from(args.rounds));
    let bar = ProgressBar::new((count * (rounds + 1)) as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} runs, {eta} left: {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    for round in 0..=rounds {
        // Each round starts one further on, so that no allocator always runs first.
        for turn in (0..count).take_while(|_| os::interrupted().is_none()) {
            let allocator = &mut allocators[(round + turn) % count];
            bar.set_message(allocator.name.clone());
            let run = allocator.measure(args)?;
            allocator.runs.extend((round != 0).then_some(run));
            bar.inc(1);
        }
    }
    Ok(())
}

/// The least, the median and the greatest.
fn spread(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values: Vec<_> = values.filter(|value| value.is_finite()).collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some([values[0], values[last / 2].midpoint(values[last.div_ceil(2)]), values[last]])
}

fn write_table(allocators: &[Allocator], mut out: impl Write) -> io::Result<()> {
    let baseline = &allocators[0];
    let width = allocators.iter().map(|a| a.name.chars().count()).max().unwrap_or(0);
    let rounds = text::count(baseline.runs.len() as u64, "round");
    writeln!(
        out,
        "Medians of {rounds}; ratios to {} in the same round (least-greatest)",
        baseline.name
    )?;
    for (i, (heading, unit, scale)) in FIGURES.into_iter().enumerate() {
        writeln!(out, "\n{heading}")?;
        for allocator in allocators {
            let values = allocator.runs.iter().map(|run| run.figures[i]);
            let ratios = values.clone().zip(&baseline.runs).map(|(v, run)| v / run.figures[i]);
            let ratio = spread(ratios).map_or("-".into(), |[low, median, high]| {
                format!("{median:.2}x ({low:.2}-{high:.2})")
            });
            let median = spread(values).unwrap_or_default()[1] / scale;
            writeln!(out, "  {:width$} {median:>10.3} {unit:<6} {ratio}", allocator.name)?;
        }
    }
    Ok(())
}

fn samples_as_csv(allocators: &[Allocator]) -> String {
    let mut csv = String::from("allocator,round,seconds,resident_bytes\n");
    for allocator in allocators {
        let name = text::csv_field(&allocator.name);
        for (round, run) in (1..).zip(&allocator.runs) {
            for (time, bytes) in &run.memory {
                csv += &format!("{name},{round},{time:.6},{bytes}\n");
            }
        }
    }
    csv
}
