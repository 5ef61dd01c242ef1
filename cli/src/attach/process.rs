//! A process's memory, and the allocators in it.
//!
//! `/proc/PID/mem` is bound to the address space that it was opened for. So after an `exec`, or once the pid
//! is another's, reads and writes fail and reach nothing else.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{Flock, FlockArg};
use nix::sys::resource::{Resource, getrlimit};
use slimguard::beacon::{MAGIC, VERSION, WORDS, Word};

use super::maps::Maps;

/// The mapping that a beacon starts is within these bounds, whatever the size of a page.
const BEACON_MAPPING: std::ops::Range<u64> = 128 << 10..1 << 20;
/// A program may have the crate, plugins with their own, and the C library.
const MOST_ALLOCATORS: usize = 64;
/// The descriptors that are kept free for reading `/proc`, where a failure would pass for the end of a process.
const SPARE_FILES: u64 = 16;

/// Why a process can't be looked into.
#[derive(Debug)]
pub enum Refusal {
    Ended(i32),
    Forbidden(i32),
    Unserved(i32),
    OwnMalloc(i32),
    /// The library is loaded, and has no beacon.
    Silent(i32),
    Version(i32, u64),
    Damaged(i32),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(pid) => write!(
                f,
                "pid {pid} has ended or run another program, or never existed; find the service's pid again"
            ),
            Self::Forbidden(pid) => write!(
                f,
                "you may not trace pid {pid}; run this as root, or as its user with kernel.yama.ptrace_scope=0"
            ),
            Self::Unserved(pid) => write!(
                f,
                "pid {pid} is not served by slimguard, or has a version too old to ask; restart it with this version preloaded or linked, or if it only starts the service, look at its --children"
            ),
            Self::OwnMalloc(pid) => write!(
                f,
                "pid {pid} is not served by slimguard, since it has a malloc of its own; build it for the system allocator"
            ),
            Self::Silent(pid) => write!(
                f,
                "pid {pid} has a version of slimguard too old to ask, or /etc/slimguard.conf hands it back; restart it on this version"
            ),
            Self::Version(pid, version) => write!(
                f,
                "pid {pid} runs a version of slimguard that this command can't read (interface {version}, not {VERSION}); use the command of that version"
            ),
            Self::Damaged(pid) => write!(
                f,
                "the allocator's state in pid {pid} makes no sense; try again, and restart the process if it stays so"
            ),
        }
    }
}

impl std::error::Error for Refusal {}

/// A line of the `status` in a folder of `/proc`.
pub fn status(folder: &Path, key: &str) -> Option<String> {
    let text = String::from_utf8_lossy(&fs::read(folder.join("status")).ok()?).into_owned();
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().into()))
}

pub struct Process {
    pub pid: i32,
    /// The folder in `/proc` of one of its threads. The first may have ended.
    pub folder: PathBuf,
    memory: File,
    pub maps: Maps,
    /// There is at least one.
    pub allocators: Vec<Allocator>,
}

/// One instance of slimguard, with its beacon as it was when we found it.
#[derive(Clone)]
pub struct Allocator {
    address: u64,
    words: Vec<u64>,
}

impl std::ops::Index<Word> for Allocator {
    type Output = u64;
    fn index(&self, word: Word) -> &u64 {
        &self.words[word as usize]
    }
}

impl Process {
    pub fn open(pid: i32) -> Result<Self> {
        let refusal = |error: io::Error| match error.kind() {
            io::ErrorKind::PermissionDenied => Refusal::Forbidden(pid).into(),
            _ if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
                Refusal::Ended(pid).into()
            }
            _ => anyhow::Error::new(error).context(format!("cannot open pid {pid}")),
        };
        let mut folders = fs::read_dir(format!("/proc/{pid}/task"))
            .map_err(refusal)?
            .flatten()
            .map(|task| task.path());
        let has_memory = |folder: &PathBuf| {
            fs::read(folder.join("statm")).is_ok_and(|sizes| !sizes.starts_with(b"0 "))
        };
        let folder = folders.find(has_memory).ok_or(Refusal::Ended(pid))?;
        let memory =
            File::options().read(true).write(true).open(folder.join("mem")).map_err(refusal)?;
        let (most, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        ensure!(
            memory.as_raw_fd() as u64 + SPARE_FILES < most,
            "processes are left out, since only {most} files may be open; raise that with `ulimit -Hn`"
        );
        let maps = Maps::parse(&fs::read(folder.join("maps")).map_err(refusal)?);
        let mut process = Self { pid, folder, memory, maps, allocators: Vec::new() };
        process.allocators = process.find_allocators()?;
        Ok(process)
    }

    fn find_allocators(&self) -> Result<Vec<Allocator>> {
        let candidates = self
            .maps
            .guarded()
            .filter(|it| BEACON_MAPPING.contains(&(it.range.end - it.range.start)));
        let read = |address| Some(Allocator { address, words: self.words(address, WORDS).ok()? });
        let beacons = candidates.filter_map(|mapping| read(mapping.range.start));
        let mut found = Vec::from_iter(
            beacons
                .filter(|it| it[Word::Magic] == MAGIC as u64 && it[Word::Own] == it.address)
                .take(MOST_ALLOCATORS),
        );
        if let Some(other) = found.iter().find(|it| it[Word::Version] != VERSION as u64) {
            bail!(Refusal::Version(self.pid, other[Word::Version]));
        }
        let has_beacon = !found.is_empty();
        found.retain(|allocator| !self.is_set(allocator[Word::IsUnserved]));
        match () {
            () if !found.is_empty() => Ok(found),
            () if self.has_ended() => bail!(Refusal::Ended(self.pid)),
            () if has_beacon => bail!(Refusal::OwnMalloc(self.pid)),
            () if self.maps.0.iter().any(|it| it.path.contains("/libslimguard")) => {
                bail!(Refusal::Silent(self.pid))
            }
            () => bail!(Refusal::Unserved(self.pid)),
        }
    }

    /// Whether it has exited or run another program. A read then gives no bytes, where otherwise it works or fails.
    pub fn has_ended(&self) -> bool {
        matches!(self.memory.read_at(&mut [0], 0), Ok(0))
    }

    /// Whether its parent has the same beacon, with no fork between them.
    pub fn has_parents_heap(&self) -> bool {
        let allocator = &self.allocators[0];
        let Some(memory) = status(&self.folder, "PPid")
            .and_then(|parent| File::open(format!("/proc/{parent}/mem")).ok())
        else {
            return false;
        };
        [Word::Own, Word::Forks].into_iter().all(|word| {
            let mut bytes = [0; 8];
            memory.read_exact_at(&mut bytes, allocator.address + 8 * word as u64).is_ok()
                && u64::from_ne_bytes(bytes) == allocator[word]
        })
    }

    pub fn damaged(&self) -> anyhow::Error {
        if self.has_ended() { Refusal::Ended(self.pid) } else { Refusal::Damaged(self.pid) }.into()
    }

    pub fn bytes(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.memory.read_exact_at(&mut bytes, address).map_err(|_| self.damaged())?;
        Ok(bytes)
    }

    pub fn words(&self, address: u64, count: usize) -> Result<Vec<u64>> {
        Ok(self
            .bytes(address, 8 * count)?
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_ne_bytes(word))
            .collect())
    }

    pub fn word(&self, address: u64) -> Result<u64> {
        Ok(self.words(address, 1)?[0])
    }

    pub fn is_set(&self, flag: u64) -> bool {
        self.bytes(flag, 1).is_ok_and(|byte| byte != [0])
    }

    /// A word of a beacon, as it is now.
    pub fn get(&self, allocator: &Allocator, word: Word) -> Result<u64> {
        self.word(allocator.address + 8 * word as u64)
    }

    pub fn set(&self, allocator: &Allocator, word: Word, value: u64) -> Result<()> {
        self.write(allocator.address + 8 * word as u64, value)
    }

    /// Has the allocator look at its beacon, in its next call that leaves the cached path.
    pub fn ring(&self, allocator: &Allocator) -> Result<()> {
        self.write(allocator[Word::Doorbell], 0)
    }

    /// The kernel would let us write even where the process itself can't.
    fn write(&self, address: u64, value: u64) -> Result<()> {
        let is_metadata =
            address.is_multiple_of(8) && self.maps.guarded().any(|it| it.range.contains(&address));
        let written =
            is_metadata && self.memory.write_all_at(&value.to_ne_bytes(), address).is_ok();
        if written { Ok(()) } else { Err(self.damaged()) }
    }

    /// The bytes of its anonymous memory that are resident.
    pub fn anonymous_bytes(&self) -> Result<u64> {
        let kib = status(&self.folder, "RssAnon")
            .and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
        Ok(kib.ok_or(Refusal::Ended(self.pid))? * 1024)
    }

    /// Refuses a process that must not be changed.
    pub fn check_changeable(&self) -> Result<()> {
        let pid = self.pid;
        for allocator in &self.allocators {
            let lock =
                self.word(allocator[Word::DefaultHeap].wrapping_add(allocator[Word::HeapLock]))?;
            ensure!(
                lock == 0,
                "pid {pid} has lock=on, which refuses whatever changes it; `slimguard stats` still works"
            );
        }
        let is_stopped = status(&self.folder, "State").is_some_and(|state| state.starts_with('T'));
        ensure!(
            !is_stopped,
            "pid {pid} is stopped, so it can't answer; let it go on with `kill -CONT {pid}`"
        );
        let is_strict = status(&self.folder, "Seccomp").is_some_and(|mode| mode == "1");
        ensure!(
            !is_strict,
            "pid {pid} is in seccomp's strict mode, which would kill it for this; `slimguard stats` still works"
        );
        // A filter that was there from the start has let the loader and the heap work all along.
        let is_sandboxed = self.allocators.iter().any(|it| self.is_set(it[Word::IsSandboxed]));
        if is_sandboxed { super::tracing::check_filters(self) } else { Ok(()) }
    }

    /// Keeps other commands from the same kind of work on this process, until the result is dropped or we die.
    /// Each kind locks a file of its own.
    pub fn reserve(&self, file: &str, work: &str) -> Result<Flock<File>> {
        let file = File::open(self.folder.join(file)).map_err(|_| self.damaged())?;
        let lock = Flock::lock(file, FlockArg::LockExclusiveNonblock).map_err(|(_, error)| error);
        lock.ok().with_context(|| {
            format!("another command is {work} pid {}; wait until it has ended", self.pid)
        })
    }
}
