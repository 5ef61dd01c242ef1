//! `slimguard trim`.

use std::fs::File;
use std::io::{self, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nix::fcntl::Flock;
use slimguard::beacon::Word;

use super::process::{Process, status};
use super::tracing::Waker;
use super::{Family, Targets, new_number};
use crate::os::Exit;
use crate::text;

/// The milliseconds that processes have to answer, before each try at waking them and before we give up.
const TURNS: [u64; 7] = [50, 100, 200, 400, 800, 1600, 3200];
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
    let mut family = Family::new(&args.targets);
    let mut all = family.each(Trimming::new)?;
    round(all.iter_mut().collect());
    let has_threads =
        |it: &Trimming| status(&it.process.folder, "Threads").is_some_and(|count| count != "1");
    let threaded =
        Vec::from_iter(all.iter_mut().filter(|it| it.failure.is_none() && has_threads(it)));
    if !threaded.is_empty() {
        sleep(CACHE_NOTICE);
        round(threaded);
    }
    let done = family.sift(
        all.into_iter().map(|mut it| (it.process.pid, it.failure.take().map_or(Ok(it), Err))),
    )?;
    let mut lines = String::from_iter(done.iter().map(|it| {
        let [released, left] = [it.released, it.anonymous_bytes].map(text::bytes);
        format!(
            "pid {}: gave back {released}; {left} of anonymous memory is left\n",
            it.process.pid
        )
    }));
    if done.len() > 1 {
        let total = text::bytes(done.iter().map(|it| it.released).sum());
        lines += &format!("{} processes gave back {total}\n", done.len());
    }
    io::stdout().write_all(lines.as_bytes())?;
    Ok(Exit::SUCCESS)
}

/// Has all of these trim once.
fn round(mut waiting: Vec<&mut Trimming>) {
    let number = new_number();
    waiting.retain_mut(|it| it.goes_on(|it| it.ask(number).map(|()| true)));
    for (turn, milliseconds) in TURNS.into_iter().enumerate() {
        if turn != 0 {
            waiting.retain_mut(|it| it.goes_on(|it| it.wake(number).map(|()| true)));
        }
        let start = Instant::now();
        while !waiting.is_empty() && start.elapsed().as_millis() < milliseconds.into() {
            sleep(Duration::from_millis(1));
            waiting.retain_mut(|it| it.goes_on(|it| it.is_pending(number)));
        }
    }
    for Trimming { process, obstacle, failure, .. } in waiting {
        let why = obstacle.as_deref().unwrap_or("its allocator is busy, or can map no memory");
        *failure = Some(anyhow!(
            "pid {} has not trimmed yet: {why}; it will when it next allocates",
            process.pid
        ));
    }
}

struct Trimming {
    process: Process,
    _reserved: Flock<File>,
    waker: Waker,
    /// As it was before the request, or after the answer.
    anonymous_bytes: u64,
    released: u64,
    /// Why it was not woken at the last try.
    obstacle: Option<String>,
    failure: Option<anyhow::Error>,
}

impl Trimming {
    fn new(process: Process) -> Result<Self> {
        let _reserved = process.reserve("pagemap", "trimming")?;
        process.check_changeable()?;
        Ok(Self {
            _reserved,
            process,
            waker: Waker::default(),
            anonymous_bytes: 0,
            released: 0,
            obstacle: None,
            failure: None,
        })
    }

    /// Takes a step, which says whether there is more to wait for, and keeps its error.
    fn goes_on(&mut self, step: impl FnOnce(&mut Self) -> Result<bool>) -> bool {
        step(self).map_err(|error| self.failure = Some(error)).unwrap_or(false)
    }

    fn ask(&mut self, number: u64) -> Result<()> {
        self.anonymous_bytes = self.process.anonymous_bytes()?;
        self.process.allocators.iter().try_for_each(|allocator| {
            self.process.set(allocator, Word::WantedTrim, number)?;
            self.process.ring(allocator)
        })
    }

    /// The place of the first allocator that has not answered.
    fn unanswered(&self, number: u64) -> Result<Option<usize>> {
        let answers = self.process.allocators.iter().map(|it| self.process.get(it, Word::Trimmed));
        Ok(answers.collect::<Result<Vec<_>>>()?.iter().position(|&answer| answer != number))
    }

    fn is_pending(&mut self, number: u64) -> Result<bool> {
        let is_pending = self.unanswered(number)?.is_some();
        if !is_pending {
            let before =
                std::mem::replace(&mut self.anonymous_bytes, self.process.anonymous_bytes()?);
            self.released += before.saturating_sub(self.anonymous_bytes);
        }
        Ok(is_pending)
    }

    fn wake(&mut self, number: u64) -> Result<()> {
        let Some(at) = self.unanswered(number)? else { return Ok(()) };
        let allocator = &self.process.allocators[at];
        self.obstacle =
            self.waker.wake(&self.process, allocator).err().map(|error| error.to_string());
        // Two threads may have come for an earlier ring at once.
        self.process.ring(allocator)
    }
}
