//! `stats`, `profile` and `trim` on a running process, which is `fixtures/service.c`.

mod profile;
mod refusals;
mod safety;
mod stats;
#[cfg(target_arch = "x86_64")]
mod waking;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use slimguard::beacon::{MAGIC, Word};

use crate::skips::{installed, skip};
use crate::{Folder, Output, output};

const MIB: u64 = 1 << 20;

/// A file of a folder that has an installation in `p`, and `service`, `static-service` and `meddle.so`.
fn built(name: &str) -> String {
    const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/attach");
    static ONCE: OnceLock<()> = OnceLock::new();
    ONCE.get_or_init(|| {
        let (folder, fixtures) =
            (Folder::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures"));
        output(folder.command("install --prefix").arg(Path::new(BUILT).join("p"))).exits(0);
        for (source, words) in [
            ("service.c", "-o service -Lp/lib -lslimguard -Wl,-rpath,$ORIGIN/p/lib"),
            ("service.c", "-o static-service p/lib/libslimguard.a"),
            ("meddle.c", "-o meddle.so -shared -fPIC"),
        ] {
            let mut compiler =
                folder.program("cc", "-g -O0 -fno-builtin -w -Ip/include -Wl,--build-id");
            compiler.arg(fixtures.join(source)).args(words.split(' ')).args(["-pthread", "-ldl"]);
            output(compiler.current_dir(BUILT)).exits(0);
        }
    });
    format!("{BUILT}/{name}")
}

#[track_caller]
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// If we may not, says that the test is skipped.
fn may_read_filters() -> bool {
    let is_unfiltered = fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0");
    let is_admin = || {
        Folder::new()
            .program("unshare", "--mount true")
            .output()
            .is_ok_and(|it| it.status.success())
    };
    let may = cfg!(target_arch = "x86_64") && is_unfiltered && is_admin();
    if !may {
        skip("needs the right to read a seccomp filter");
    }
    may
}

/// A command that runs its arguments in new namespaces, unless the test has to be skipped.
fn unshare(folder: &Folder) -> Option<Command> {
    let command = || {
        folder.program(
            "unshare",
            "--user --map-root-user --mount --pid --fork --kill-child --mount-proc",
        )
    };
    let works = installed("unshare").then(|| output(command().arg("true")).status.success())?;
    if !works {
        skip("needs a user namespace");
    }
    works.then(command)
}

/// A child that is killed if its test fails.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    fn finish(mut self) -> Output {
        let out = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        let err = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        Output { status: self.0.wait().unwrap(), out, err }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Service {
    folder: Folder,
    running: Running,
    lines: Lines<BufReader<ChildStdout>>,
    pid: u32,
    /// What it printed before it was first ready.
    printed: String,
}

impl Service {
    fn start(steps: &str) -> Self {
        Self::with(|folder| folder.program(&built("service"), steps))
    }

    fn with_options(options: &str, steps: &str) -> Self {
        Self::with(|folder| {
            let mut command = folder.program(&built("service"), steps);
            command.env("SLIMGUARD_OPTIONS", options);
            command
        })
    }

    fn with(command: impl FnOnce(&Folder) -> Command) -> Self {
        let folder = Folder::new();
        let mut running = Running::start(&mut command(&folder));
        let (pid, lines) =
            (running.0.id(), BufReader::new(running.0.stdout.take().unwrap()).lines());
        let mut service = Self { folder, running, lines, pid, printed: String::new() };
        service.ready();
        service
    }

    /// Waits for a step to start, and gives the pid that it printed.
    fn ready(&mut self) -> u32 {
        loop {
            let line = self.lines.next().expect("the service has ended").unwrap();
            match line.strip_prefix("ready ") {
                Some(pid) => return pid.parse().unwrap(),
                None => self.printed += &line,
            }
        }
    }

    fn asleep(self) -> Self {
        until("it sleeps", || self.status("State").starts_with('S'));
        self
    }

    fn status(&self, key: &str) -> String {
        let text = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
            .unwrap()
            .trim()
            .into()
    }

    fn command(&self, words: &str) -> Command {
        self.folder.command(&format!("{words} --pid {}", self.pid))
    }

    fn ask(&self, words: &str) -> Output {
        output(&mut self.command(words))
    }

    /// The process's part of `stats`.
    fn stats(&self) -> serde_json::Value {
        self.ask("stats --format json").exits(0).json()["processes"][0].take()
    }

    /// Ends its last step, and gives what it then printed. It must exit well.
    #[track_caller]
    fn end(mut self) -> String {
        // One signal could come just before a wait begins.
        until("it ends", || {
            signal(self.pid, Signal::SIGUSR1);
            self.running.0.try_wait().unwrap().is_some()
        });
        assert!(self.running.0.wait().unwrap().success(), "{:?}", self.running.0.wait());
        self.lines.map(Result::unwrap).collect()
    }
}

/// A process's beacon, found without the command.
struct Beacon {
    memory: File,
    address: u64,
}

impl Beacon {
    fn of(pid: u32) -> Self {
        let memory =
            File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).unwrap();
        let mut beacon = Self { memory, address: 0 };
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let mut starts = maps
            .lines()
            .map(|line| u64::from_str_radix(line.split('-').next().unwrap(), 16).unwrap());
        beacon.address = starts.find(|&start| beacon.read(start) == Some(MAGIC as u64)).unwrap();
        beacon
    }

    fn read(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_ne_bytes(bytes))
    }

    fn write(&self, address: u64, value: u64) {
        self.memory.write_all_at(&value.to_ne_bytes(), address).unwrap();
    }

    fn place(&self, word: Word) -> u64 {
        self.address + 8 * word as u64
    }

    fn get(&self, word: Word) -> u64 {
        self.read(self.place(word)).unwrap()
    }

    fn is_sampling(&self) -> bool {
        self.get(Word::Sampling) != 0
    }

    /// Waits until the stream has had a few hundred events.
    fn await_samples(&self) {
        until("it samples", || {
            self.is_sampling() && self.get(Word::Written) > self.get(Word::Inherited) + 2000
        });
    }
}

#[test]
fn a_busy_process_trims_by_itself() {
    let mut service = Service::start("workers load");
    service.ready();
    let said = service.ask("trim --children").exits(0).out;
    assert!(
        said.matches("gave back").count() >= 3 && said.contains("processes gave back"),
        "{said}"
    );
}

#[test]
fn the_recipe_for_growing_memory_works() {
    let (_, section) =
        include_str!("../../../../docs/deploying.md").split_once("\n## Memory is growing").unwrap();
    let recipe = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    assert!(recipe.contains("--duration 5m"));
    let service = Service::start("grow");
    let programs = Path::new(env!("CARGO_BIN_EXE_slimguard")).parent().unwrap();
    let mut shell = service.folder.program("sh", "-ec");
    shell.arg(format!("PATH=$PROGRAMS:$PATH\n{}", recipe.replace("5m", "1s")));
    let out =
        output(shell.env("PROGRAMS", programs).env("pid", service.pid.to_string())).exits(0).out;
    for text in ["of anonymous memory\n", "  hoard at ", "gave back"] {
        assert!(out.contains(text), "no {text:?} in {out}");
    }
    assert!(service.folder.read("growth.svg").contains("hoard"));
    service.end();
}
