//! `slimguard monitor`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::chart::{self, Panel, Series, Unit};
use crate::os::{self, Child, Exit};
use crate::output::Output;
use crate::sample::{self, Sample, Tree};
use crate::{preload, text};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["pid", "command"]))]
#[command(after_help = "Examples:
  slimguard monitor --svg build.svg -- make -j8
  slimguard monitor --pid 1234 --duration 60s --svg server.svg --csv server.csv")]
pub struct Args {
    /// Watch a running process and its descendants, until they end or Ctrl-C is pressed
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// Write the chart here
    #[arg(long, value_name = "FILE", required_unless_present = "csv")]
    svg: Option<PathBuf>,
    /// Write the samples here
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// The time between samples, such as 20ms or 1s
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = text::interval)]
    interval: Duration,
    /// With --pid, stop after this long, such as 30s or 5m
    #[arg(long, value_name = "TIME", conflicts_with = "command", value_parser = text::duration)]
    duration: Option<Duration>,
    /// The program to start, and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

const COLUMNS: &str = "seconds,processes,resident_bytes,cpu_percent,disk_read_bytes_per_second,\
    disk_written_bytes_per_second,namespace_received_bytes_per_second,\
    namespace_sent_bytes_per_second";

struct Recorder {
    tree: Tree,
    started: Instant,
    previous: Option<(f64, Sample, (u64, u64))>,
    /// In the order of `COLUMNS`.
    rows: Vec<[f64; 8]>,
}

impl Recorder {
    fn new(pid: i32) -> Self {
        Self { tree: Tree::new(pid), started: Instant::now(), previous: None, rows: Vec::new() }
    }

    /// Takes a sample, or returns false if the tree has ended.
    fn record(&mut self) -> bool {
        let (now, time) = (self.tree.sample(), self.started.elapsed().as_secs_f64());
        if now.processes == 0 {
            return false;
        }
        let network = self.tree.network().or(self.previous.map(|p| p.2)).unwrap_or_default();
        let (then, old, old_network) = self.previous.unwrap_or((-1.0, now, network));
        let rate = |new: u64, old: u64| (new.saturating_sub(old) as f64 / (time - then)).round();
        let cpu = (now.cpu_seconds - old.cpu_seconds).max(0.0) / (time - then);
        self.rows.push([
            (time * 1e4).round() / 1e4,
            now.processes as f64,
            now.memory as f64,
            (cpu * 1e3).round() / 10.0,
            rate(now.read, old.read),
            rate(now.written, old.written),
            rate(network.0, old_network.0),
            rate(network.1, old_network.1),
        ]);
        self.previous = Some((time, now, network));
        true
    }

    fn csv(&self) -> String {
        let line = |row: &[f64; 8]| row.map(|value| value.to_string()).join(",") + "\n";
        format!("{COLUMNS}\n{}", self.rows.iter().map(line).collect::<String>())
    }

    fn panels(&self) -> [Panel; 4] {
        let panel = |title, unit, columns: &[(&str, usize)]| {
            let series = columns.iter().map(|&(name, column)| Series {
                name: name.to_owned(),
                points: self.rows.iter().map(|row| (row[0], row[column])).collect(),
            });
            Panel { title, unit, series: series.collect() }
        };
        let network = "Network I/O of the whole network namespace";
        [
            panel("Memory", Unit::Bytes, &[("resident", 2)]),
            panel("CPU", Unit::Percent, &[("user and system", 3)]),
            panel("Disk I/O", Unit::BytesPerSecond, &[("read", 4), ("written", 5)]),
            panel(network, Unit::BytesPerSecond, &[("received", 6), ("sent", 7)]),
        ]
    }
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut title = chart::command_line(&args.command);
    if let Some(pid) = args.pid {
        let (name, io_readable) = sample::describe(pid)?;
        title = format!("pid {pid}: {name}");
        if !io_readable {
            text::warn(format_args!("the disk I/O of process {pid} is unreadable, and shown as 0"));
        }
    }
    let svg = args.svg.as_deref().map(Output::open).transpose()?;
    let csv = args.csv.as_deref().map(Output::open).transpose()?;
    let (recorder, exit) = match args.pid {
        Some(pid) => (attach(pid, args), Exit::SUCCESS),
        None => {
            let child = Child::spawn(&mut preload::command(&args.command))?;
            let mut recorder = Recorder::new(child.pid);
            recorder.record();
            let usage = child.wait(args.interval, || _ = recorder.record())?;
            (recorder, usage.exit)
        }
    };
    if recorder.rows.len() < 2 {
        text::warn("the program ended before a second sample; try a shorter --interval");
    }
    if let Some(svg) = svg {
        svg.write(chart::draw(&title, &recorder.panels())?)?;
    }
    if let Some(csv) = csv {
        csv.write(recorder.csv())?;
    }
    Ok(exit)
}

fn attach(pid: i32, args: &Args) -> Recorder {
    os::catch_signals();
    let mut recorder = Recorder::new(pid);
    let (started, limit) = (recorder.started, args.duration.unwrap_or(Duration::MAX));
    while recorder.record() && started.elapsed() < limit && os::interrupted().is_none() {
        let next = started.elapsed().saturating_add(args.interval).min(limit);
        // In short naps, because `sleep` carries on after a signal.
        while let (Some(left), None) = (next.checked_sub(started.elapsed()), os::interrupted()) {
            std::thread::sleep(left.min(Duration::from_millis(100)));
        }
    }
    recorder
}
