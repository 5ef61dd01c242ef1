//! One process, and assertions on how it ended.

use super::{emulated, library, setting, skip};
use std::ffi::OsStr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

/// The exit status of a fixture that lacks something it needs, such as a privilege.
const SKIPPED: i32 = 77;

/// A process that is yet to run.
pub struct Run {
    command: Command,
    preloads: Vec<String>,
}

/// Prepares to run a program of the target, with nothing preloaded.
pub fn program(path: impl AsRef<OsStr>) -> Run {
    let runner = setting("RUNNER").unwrap_or_default();
    let mut words = runner.split_whitespace().map(OsStr::new).chain([path.as_ref()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env_remove("SLIMGUARD_OPTIONS").env_remove("LD_PRELOAD");
    Run { command, preloads: Vec::new() }
}

/// Prepares to run a program with the library preloaded.
pub fn preloaded(path: impl AsRef<OsStr>) -> Run {
    program(path).preload(library())
}

impl Run {
    /// Adds an argument.
    pub fn arg(mut self, argument: impl ToString) -> Self {
        self.command.arg(argument.to_string());
        self
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets `SLIMGUARD_OPTIONS`.
    pub fn options(self, options: impl AsRef<OsStr>) -> Self {
        self.env("SLIMGUARD_OPTIONS", options)
    }

    /// Sets the working directory.
    pub fn folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Appends a library to `LD_PRELOAD`.
    pub fn preload(mut self, library: impl AsRef<Path>) -> Self {
        self.preloads.push(library.as_ref().to_str().unwrap().into());
        self
    }

    /// Runs the process to its end. One that hangs is ended by `SIGALRM`.
    pub fn run(mut self) -> Outcome {
        let preloads = self.preloads.join(":");
        match (preloads.is_empty(), emulated()) {
            (true, _) => &mut self.command,
            (false, true) => self.command.env("QEMU_SET_ENV", format!("LD_PRELOAD={preloads}")),
            (false, false) => self.command.env("LD_PRELOAD", preloads),
        };
        let prepare = || {
            // SAFETY: both calls only read their arguments.
            unsafe {
                libc::alarm(240);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            }
            Ok(())
        };
        // SAFETY: `prepare` makes two system calls, and neither locks nor allocates.
        unsafe { self.command.pre_exec(prepare) };
        self.command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let command = format!("{:?}", self.command);
        let child = self.command.spawn().unwrap_or_else(|error| panic!("{command}: {error}"));
        let pid = child.id();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, mut stderr) = (text(&output.stdout), text(&output.stderr));
        if emulated() {
            stderr.truncate(stderr.find("qemu: uncaught target signal").unwrap_or(stderr.len()));
        }
        Outcome { command, pid, status: output.status, stdout, stderr }
    }
}

/// How a process ended. A failed assertion shows its command line and all that it printed.
pub struct Outcome {
    command: String,
    pub pid: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts anything about this process.
    #[track_caller]
    pub fn check(&self, holds: bool, expected: &str) -> &Self {
        let Self { command, status, stdout, stderr, .. } = self;
        assert!(
            holds,
            "expected {expected}\n{command}\n{status}\n[stdout]\n{stdout}[stderr]\n{stderr}"
        );
        self
    }

    /// It exited with 0.
    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        self.check(self.status.success(), "exit status 0")
    }

    /// It exited with 0, and neither the allocator nor the loader said anything.
    #[track_caller]
    pub fn clean(&self) -> &Self {
        self.succeeded().never_says("slimguard:").never_says("LD_PRELOAD")
    }

    /// As [`Self::clean`], unless the fixture said that it can't run here.
    #[track_caller]
    pub fn clean_or_skipped(&self) {
        if !self.skipped() {
            self.clean();
        }
    }

    /// Whether the fixture said that it can't run here. If so, passes its reason on.
    pub fn skipped(&self) -> bool {
        let skipped = self.status.code() == Some(SKIPPED);
        if skipped {
            skip(self.stderr.trim());
        }
        skipped
    }

    /// It was ended by `signal`.
    #[track_caller]
    pub fn killed_by(&self, signal: i32) -> &Self {
        self.check(self.status.signal() == Some(signal), &format!("signal {signal}"))
    }

    /// It made exactly one report, of this kind.
    #[track_caller]
    pub fn reported(&self, kind: &str) -> &Self {
        self.says(&format!("slimguard: {kind} (")).check(self.messages().len() == 1, "one report")
    }

    /// It made exactly one report, of this kind, and ended in `SIGABRT`.
    #[track_caller]
    pub fn aborted_with(&self, kind: &str) -> &Self {
        self.reported(kind).killed_by(libc::SIGABRT)
    }

    /// Its standard error holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.check(self.stderr.contains(text), &format!("{text:?} on standard error"))
    }

    /// Its standard error does not hold `text`.
    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        self.check(!self.stderr.contains(text), &format!("no {text:?} on standard error"))
    }

    /// The first line of each of the allocator's messages.
    pub fn messages(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| line.starts_with("slimguard:")).collect()
    }

    /// The number that a clean run printed.
    #[track_caller]
    pub fn number(&self) -> u64 {
        let number = self.stdout.trim().parse();
        self.clean().check(number.is_ok(), "a number on standard output");
        number.unwrap()
    }
}
