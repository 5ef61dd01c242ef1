//! `slimguard trim`.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use slimguard::beacon::Word;

use super::process::{Allocator, Process};
use super::{Family, Targets, new_number};
use crate::os::Exit;
use crate::text;

/// How long a process has to answer by itself, before each try at waking it.
const TURN: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(10);
/// The library empties the cache of an idle thread once it has asked for it half a second ago.
const CACHE_NOTICE: Duration = Duration::from_millis(550);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard trim --pid 1234
  slimguard trim --pid 1234 --children")]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
}

pub fn run(args: &Args) -> Result<Exit> {
    let trimmed = Family::new(&args.targets).each(|process| {
        process.check_changeable()?;
        let _reserved = process.reserve("pagemap", "trimming")?;
        let mut released = round(&process)?;
        if Process::status_of(&process.folder, "Threads").is_some_and(|count| count != "1") {
            sleep(CACHE_NOTICE);
            released += round(&process)?;
        }
        let [shown, after] = [released, process.anonymous_bytes()?].map(text::bytes);
        Ok((
            released,
            format!(
                "pid {}: gave back {shown}; {after} of anonymous memory is left\n",
                process.pid
            ),
        ))
    })?;
    let mut lines = String::from_iter(trimmed.iter().map(|(_, line)| &**line));
    if trimmed.len() > 1 {
        let total = text::bytes(trimmed.iter().fold(0, |sum, it| it.0.saturating_add(sum)));
        lines += &format!("{} processes gave back {total}\n", trimmed.len());
    }
    io::stdout().write_all(lines.as_bytes())?;
    Ok(Exit::SUCCESS)
}

/// Has each allocator trim, and gives the bytes by which the kernel saw the process shrink.
fn round(process: &Process) -> Result<u64> {
    let before = process.anonymous_bytes()?;
    process.allocators.iter().try_for_each(|allocator| trim(process, allocator))?;
    Ok(before.saturating_sub(process.anonymous_bytes()?))
}

fn trim(process: &Process, allocator: &Allocator) -> Result<()> {
    let (number, start) = (new_number(), Instant::now());
    process.set(allocator, Word::WantedTrim, number)?;
    let mut obstacle = None;
    for attempt in 0.. {
        process.ring(allocator)?;
        let rung = Instant::now();
        while rung.elapsed() < TURN * (1 << attempt.min(5)) {
            if process.get(allocator, Word::Trimmed)? == number {
                return Ok(());
            }
            sleep(Duration::from_millis(1));
        }
        if start.elapsed() > PATIENCE {
            break;
        }
        obstacle = wake(process, allocator, attempt).err();
    }
    let why = obstacle.map_or("its allocator is busy".into(), |error| error.to_string());
    bail!("pid {} has not trimmed yet, since {why}; it will when it next allocates", process.pid)
}

#[cfg(target_arch = "x86_64")]
use super::knock::wake;

#[cfg(not(target_arch = "x86_64"))]
fn wake(_: &Process, _: &Allocator, _attempt: usize) -> Result<()> {
    bail!("it is idle, and can be woken only on x86-64")
}
