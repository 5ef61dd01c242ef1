//! `slimguard profile --pid`: has processes sample their blocks for a while, and reads the events as they come.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use slimguard::beacon::{LEASE, LONGEST_EVENT, STREAM_WORDS, Word, event};

use super::modules::Modules;
use super::process::{Allocator, Process, Refusal};
use super::{Family, Targets, new_number, rest, started};
use crate::profile::reader::{Amount, ONE_BLOCK, Profile};
use crate::profile::tally::Tally;
use crate::symbols::Search;
use crate::{os, text};

const POLL: Duration = Duration::from_millis(10);
/// How often leases are renewed, and a tree is looked at for new members.
const RENEWAL: Duration = Duration::from_millis(LEASE / 12);
/// What a hostile process can make us keep.
const MOST_SAMPLES: usize = 1 << 24;
const MOST_STACKS: usize = 1 << 20;

/// The result, and where its symbols are.
pub struct Sampled {
    pub profile: Profile,
    pub search: Search,
    /// Keeps the paths in `search` alive.
    _files: Vec<File>,
}

pub fn sample(
    pid: i32,
    children: bool,
    duration: Option<Duration>,
    interval: u64,
) -> Result<Sampled> {
    os::catch_signals();
    let (mut family, number) = (Family::new(&Targets { pid, children }), new_number());
    // Each program is asked once, since that may take stopping its threads.
    let mut asked = HashSet::new();
    let mut start = |process: Process| {
        let is_new =
            asked.insert((process.pid, started(process.pid), process.allocators[0][Word::Own]));
        ensure!(is_new, Refusal::Ended(process.pid));
        Watched::start(process, number, interval)
    };
    let mut watched =
        BTreeMap::from_iter(family.each(&mut start)?.into_iter().map(|it| (it.process.pid, it)));
    let (search, _files) = symbols_of(watched.get(&family.root).or(watched.values().next()));
    let (began, mut renewed, mut ended, mut goes_on) =
        (Instant::now(), Instant::now(), Vec::new(), true);
    while goes_on && !watched.is_empty() {
        goes_on = rest(POLL) && duration.is_none_or(|duration| began.elapsed() < duration);
        let renews = renewed.elapsed() > RENEWAL;
        if children && (renews || !goes_on) {
            for pid in family
                .pids()
                .into_iter()
                .filter(|pid| !watched.contains_key(pid))
                .collect::<Vec<_>>()
            {
                match Family::open(family.root, pid).and_then(&mut start) {
                    Ok(new) => _ = watched.insert(pid, new),
                    Err(error) => family.warn(&error),
                }
            }
        }
        renewed = if renews { Instant::now() } else { renewed };
        let mut failed = Vec::new();
        for (&pid, each) in &mut watched {
            failed.extend(each.follow(renews).err().map(|error| (pid, error)));
        }
        for (pid, error) in failed {
            let Some(each) = watched.remove(&pid) else { continue };
            // A worker's blocks end with it. Those of the last process to go are what the user wants to see.
            let is_over = each.process.has_ended() && !watched.is_empty();
            if !is_over {
                text::warn(format_args!("{error:#}; its profile is up to then"));
            }
            ended.push(each.finish(is_over));
        }
    }
    let profiles = watched.into_values().map(|each| each.finish(false)).chain(ended);
    Ok(Sampled { profile: Profile::merge(profiles), search, _files })
}

/// A process's own view of the files, and its executable, which both outlast it while they are open.
fn symbols_of(watched: Option<&Watched>) -> (Search, Vec<File>) {
    let [root, program] =
        ["root", "exe"].map(|name| File::open(watched?.process.folder.join(name)).ok());
    let path = |file: &Option<File>| {
        file.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()).into())
    };
    (Search::of_process(path(&root), path(&program)), root.into_iter().chain(program).collect())
}

/// A process that samples for us. Dropping it ends that.
struct Watched {
    process: Process,
    _reserved: nix::fcntl::Flock<File>,
    number: u64,
    /// For each allocator, how many words of its stream we have had, once it has one.
    positions: Vec<Option<u64>>,
    modules: Modules,
    tally: Tally,
    /// The tally's index for each stack, by its return addresses.
    stacks: HashMap<Vec<u64>, usize>,
    /// The allocator and the heap of each live sample.
    heaps: HashMap<u64, (usize, u64)>,
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as u64)
}

impl Watched {
    fn start(process: Process, number: u64, interval: u64) -> Result<Self> {
        let _reserved = process.reserve("mem", "profiling")?;
        process.check_changeable()?;
        let has_clock = process.allocators.iter().all(|allocator| allocator[Word::HasClock] != 0);
        ensure!(
            has_clock,
            "pid {} has no vDSO, so it couldn't end a sampling by itself; start it with profile=on",
            process.pid
        );
        let program =
            process.folder.join("exe").read_link().unwrap_or_default().to_string_lossy().into();
        let tally = Tally::new(Profile {
            pid: process.pid as u64,
            started: now(),
            interval,
            program,
            ..Profile::default()
        });
        let (positions, modules) = (vec![None; process.allocators.len()], Modules::new(&process));
        let (stacks, heaps) = Default::default();
        let watched = Self { process, _reserved, number, positions, modules, tally, stacks, heaps };
        for allocator in &watched.process.allocators {
            let request = [
                (Word::Interval, interval),
                (Word::Lease, new_number()),
                (Word::WantedSampling, number),
            ];
            request
                .into_iter()
                .try_for_each(|(word, value)| watched.process.set(allocator, word, value))?;
            watched.process.ring(allocator)?;
        }
        Ok(watched)
    }

    /// Takes the events that have come.
    fn follow(&mut self, renews: bool) -> Result<()> {
        for (index, allocator) in self.process.allocators.clone().iter().enumerate() {
            let is_wanted = self.process.get(allocator, Word::WantedSampling)? == self.number;
            ensure!(
                is_wanted,
                "pid {} has stopped sampling, since this command was held up or the process was locked",
                self.process.pid
            );
            if renews {
                self.process.set(allocator, Word::Lease, new_number())?;
            }
            match self.process.get(allocator, Word::Sampling)? == self.number {
                true => self.read_stream(index, allocator)?,
                // Two threads may have come for an earlier ring at once.
                false if renews => self.process.ring(allocator)?,
                false => {}
            }
        }
        Ok(())
    }

    fn read_stream(&mut self, index: usize, allocator: &Allocator) -> Result<()> {
        const RING: u64 = STREAM_WORDS as u64;
        let (process, get) = (&self.process, |word| self.process.get(allocator, word));
        // The kernel may copy a word in parts, so one that is changing is read until it stands.
        let written = || {
            (0..100)
                .map(|_| Ok((get(Word::Written)?, get(Word::Written)?)))
                .find(|pair: &Result<_>| !matches!(pair, Ok((a, b)) if a != b))
        };
        let written = || written().unwrap_or_else(|| Err(process.damaged())).map(|pair| pair.0);
        let (start, end) =
            (self.positions[index].map_or_else(|| get(Word::Inherited), Ok)?, written()?);
        let (stream, count, first) =
            (get(Word::Stream)?, end.wrapping_sub(start).min(RING), start % RING);
        let before_turn = count.min(RING - first);
        let mut words = process.words(stream.wrapping_add(8 * first), before_turn as usize)?;
        words.extend(process.words(stream, (count - before_turn) as usize)?);
        let is_intact = written()?.wrapping_sub(start) <= RING - LONGEST_EVENT as u64
            && get(Word::Sampling)? == self.number;
        self.positions[index] = Some(end);
        if !is_intact {
            self.tally.profile.lost = self
                .tally
                .profile
                .lost
                .saturating_add(end.wrapping_sub(start).div_ceil(LONGEST_EVENT as u64));
            return Ok(());
        }
        let mut rest = &words[..];
        while let [kind, len, after @ ..] = rest {
            let fields = after.get(..*len as usize).filter(|fields| fields.len() < LONGEST_EVENT);
            let fields = fields.ok_or_else(|| self.process.damaged())?;
            self.take_event(index, *kind as usize, fields);
            rest = &after[fields.len()..];
        }
        Ok(())
    }

    fn take_event(&mut self, allocator: usize, kind: usize, fields: &[u64]) {
        match (kind, fields) {
            (event::SAMPLED, &[address, size, heap, mean, ref frames @ ..])
                if self.heaps.len() < MOST_SAMPLES && self.stacks.len() < MOST_STACKS =>
            {
                let stack = *self.stacks.entry(frames.into()).or_insert_with(|| {
                    self.tally.add_stack(
                        frames
                            .iter()
                            .map(|&address| self.modules.frame(&self.process, address))
                            .collect(),
                    )
                });
                self.tally.profile.interval = self.tally.profile.interval.max(mean);
                self.tally.allocate(address, weight(size, mean), stack);
                self.heaps.insert(address, (allocator, heap));
            }
            (event::RELEASED, &[address]) => {
                self.heaps.remove(&address);
                self.tally.free(address);
            }
            (event::CLEARED, &[heap]) => self.release(|owner| owner == (allocator, heap)),
            _ => self.tally.profile.lost = self.tally.profile.lost.saturating_add(1),
        }
    }

    fn release(&mut self, is_gone: impl Fn((usize, u64)) -> bool) {
        self.heaps
            .extract_if(|_, owner| is_gone(*owner))
            .for_each(|(address, _)| self.tally.free(address));
    }

    fn finish(mut self, is_over: bool) -> Profile {
        self.release(|_| is_over);
        Profile { time: now(), ..std::mem::take(&mut self.tally).finish() }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        for allocator in &self.process.allocators {
            if self
                .process
                .get(allocator, Word::WantedSampling)
                .is_ok_and(|wanted| wanted == self.number)
            {
                let _ = self
                    .process
                    .set(allocator, Word::WantedSampling, 0)
                    .and_then(|()| self.process.ring(allocator));
            }
        }
    }
}

/// What one sampled block stands for, as `docs/profiling.md` explains.
fn weight(size: u64, mean: u64) -> Amount {
    let chance = if mean <= 1 { 1.0 } else { -(-(size.max(1) as f64) / mean as f64).exp_m1() };
    Amount {
        bytes: (size as f64 / chance).round() as u64,
        blocks: (ONE_BLOCK as f64 / chance).round() as u64,
    }
}
