//! `slimguard stats`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::census::Census;
use super::formats::Format;
use super::process::Process;
use super::{Family, Targets, rest};
use crate::os::{self, Exit};
use crate::{library, text};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard stats --pid 1234
  slimguard stats --pid 1234 --children --format json
  slimguard stats --pid 1234 --format prometheus --every 15s --output /var/lib/node_exporter/app.prom")]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// The form of the figures
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Repeat at this interval, such as 15s, until the process ends or Ctrl-C is pressed
    #[arg(long, value_name = "TIME", value_parser = text::interval)]
    every: Option<Duration>,
    /// Write to this file, which is replaced whole each time
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit> {
    if let Some(path) = &args.output {
        // Renaming would replace a device or a link, and not write to it.
        ensure!(
            path.symlink_metadata().map_or(true, |it| it.is_file()),
            "{} is not a regular file",
            path.display()
        );
        let has_folder = std::path::absolute(path)?.parent().is_some_and(|folder| folder.is_dir());
        ensure!(has_folder, "there is no folder for {}", path.display());
    }
    if args.every.is_some() {
        os::catch_signals();
    }
    let mut family = Family::new(&args.targets);
    let mut has_written = false;
    loop {
        let start = Instant::now();
        let processes = family.each(census).inspect_err(|_| {
            // The collector would go on serving the last figures as if they were new.
            let stale =
                args.output.as_ref().filter(|_| has_written && args.format == Format::Prometheus);
            stale.inspect(|path| _ = fs::remove_file(path));
        });
        let text = args.format.write(&processes?);
        // A census stops short when a signal comes.
        if os::interrupted().is_some() {
            return Ok(Exit::SUCCESS);
        }
        match &args.output {
            Some(path) => library::replace(&std::path::absolute(path)?, text.as_bytes(), 0o644)
                .with_context(|| {
                    format!("cannot replace {}; its folder must be writable", path.display())
                })?,
            None => io::stdout().write_all(text.as_bytes())?,
        }
        has_written = true;
        if !args.every.is_some_and(|every| rest(every.saturating_sub(start.elapsed()))) {
            return Ok(Exit::SUCCESS);
        }
    }
}

/// A process that destroys a heap or runs a new program while it is read gets two more tries.
fn census(process: Process) -> Result<Census> {
    let pid = process.pid;
    let again = |_| Process::open(pid).and_then(Census::take);
    Census::take(process).or_else(again).or_else(again)
}
