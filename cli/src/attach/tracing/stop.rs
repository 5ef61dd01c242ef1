//! Stops a thread for a moment.
//!
//! The tracer is a process that then exits, which lets the thread go just as its death at any step would. No stop is
//! ever collected, so a signal that the thread was about to get is still delivered.

use std::fmt;
use std::fs::DirEntry;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::user_regs_struct as Registers;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use slimguard::beacon::Word;

use super::filters::{Allowed, Filters};
use super::kernel;
use super::waits::{Effect, Wait};
use crate::attach::process::{Process, status};

/// What the kernel leaves in `rax`, negated, for a call that it has ended and for those that it means to restart.
const EINTR: i64 = libc::EINTR as i64;
pub const ERESTARTSYS: i64 = 512;
pub const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;

const SYSCALL: [u8; 2] = [0x0f, 0x05];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    Moving = 1,
    Untraceable,
    HiddenFilter,
    Filter,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Moving => "its threads don't come to rest",
            Self::Untraceable => "a debugger or a policy keeps us from stopping a thread",
            Self::HiddenFilter => {
                "it has a seccomp filter, which only root can check, from outside any container"
            }
            Self::Filter => "its seccomp filter may forbid the calls that this takes",
        })
    }
}

impl std::error::Error for Obstacle {}

impl From<Errno> for Obstacle {
    fn from(_: Errno) -> Self {
        Self::Moving
    }
}

pub struct Thread {
    pub id: Pid,
    pub folder: PathBuf,
    /// The call that it was asleep in when we looked.
    pub wait: Wait,
    pub effect: Effect,
}

pub struct Stopped {
    pub registers: Registers,
    /// The call that it was stopped in, if that only waits.
    pub wait: Option<Wait>,
    pub allowed: Allowed,
}

impl Thread {
    /// The threads that can be stopped without harm. One that runs may be in a long `write`, which a stop would cut short.
    pub fn all(process: &Process) -> Vec<Self> {
        let is_sandboxed =
            process.allocators.iter().any(|it| process.is_set(it[Word::IsSandboxed]));
        let thread = |task: DirEntry| {
            let (id, folder) =
                (Pid::from_raw(task.file_name().to_str()?.parse().ok()?), task.path());
            let wait = Wait::of(&folder)
                .filter(|_| status(&folder, "State").is_some_and(|it| it.starts_with('S')))?;
            // Containers and systemd always allow `restart_syscall`, but a program's own filter may not.
            let is_late = is_sandboxed
                && wait.would_be_late(process)
                && Filters::of(&folder) == Filters::Readable;
            Some(Self { id, folder, effect: wait.effect().filter(|_| !is_late)?, wait })
        };
        let tasks = std::fs::read_dir(format!("/proc/{}/task", process.pid));
        tasks.into_iter().flatten().flatten().filter_map(thread).collect()
    }

    /// Runs `work` in the tracer, while the thread is stopped.
    pub fn visit(
        &self,
        process: &Process,
        work: impl FnOnce(Stopped) -> Result<(), Obstacle>,
    ) -> Result<(), Obstacle> {
        use Obstacle::*;
        match kernel::apart(|| {
            self.stop(process).and_then(work).map_or_else(|obstacle| obstacle as i32, |()| 0)
        })? {
            WaitStatus::Exited(_, 0) => Ok(()),
            WaitStatus::Exited(_, code) => Err([Untraceable, HiddenFilter, Filter]
                .into_iter()
                .find(|&it| it as i32 == code)
                .unwrap_or(Moving)),
            WaitStatus::Signaled(_, Signal::SIGSYS, _) => Err(Filter),
            _ => Err(Moving),
        }
    }

    fn stop(&self, process: &Process) -> Result<Stopped, Obstacle> {
        let filters = Filters::of(&self.folder);
        match filters {
            Filters::Hidden => return Err(Obstacle::HiddenFilter),
            Filters::Shared if !kernel::rehearse() => return Err(Obstacle::Filter),
            _ => {}
        }
        ptrace::seize(self.id, ptrace::Options::empty()).map_err(|_| Obstacle::Untraceable)?;
        // It may have gone on, or its number may have passed to another process's thread.
        if Wait::of(&self.folder).is_none_or(|wait| wait.call != self.wait.call) {
            return Err(Obstacle::Moving);
        }
        ptrace::interrupt(self.id)?;
        await_stop(self.id)?;
        let old @ Registers { rdi, rsi, rdx, r10, r8, r9, rsp, .. } = ptrace::getregs(self.id)?;
        let wait = Wait {
            call: old.orig_rax as i64,
            arguments: [rdi, rsi, rdx, r10, r8, r9],
            stack_pointer: rsp,
        };
        let is_native = process.bytes(old.rip.wrapping_sub(2), 2).is_ok_and(|code| code == SYSCALL);
        let wait = Some(wait).filter(|wait| is_native && wait.effect().is_some());
        // It may have installed a filter since we looked.
        let is_known = filters != Filters::Readable && Filters::of(&self.folder) == filters;
        let allowed = if is_known { Allowed::ALL } else { Allowed::read(self.id) };
        // As the thread goes on, the kernel restarts its call or not by this code, and by the signals that have come.
        let is_made_anew =
            wait.as_ref().is_some_and(|wait| match (old.rax as i64).wrapping_neg() {
                // A filter that let the call through once will do so again.
                ERESTART_RESTARTBLOCK => !allowed.restart,
                EINTR => wait.is_endless_epoll(),
                _ => false,
            });
        let registers =
            Registers { rax: if is_made_anew { -ERESTARTNOHAND as u64 } else { old.rax }, ..old };
        ptrace::setregs(self.id, registers)?;
        Ok(Stopped { registers, wait, allowed })
    }
}

fn await_stop(thread: Pid) -> Result<(), Obstacle> {
    let flags = WaitPidFlag::WSTOPPED
        | WaitPidFlag::WEXITED
        | WaitPidFlag::WNOWAIT
        | WaitPidFlag::WNOHANG
        | WaitPidFlag::__WALL;
    let start = Instant::now();
    loop {
        match waitid(Id::Pid(thread), flags) {
            // A signal for the thread may stop it before we do.
            Ok(
                WaitStatus::PtraceEvent(_, Signal::SIGTRAP, libc::PTRACE_EVENT_STOP)
                | WaitStatus::PtraceEvent(_, _, 0),
            ) => {
                return Ok(());
            }
            Ok(WaitStatus::StillAlive) if start.elapsed() < Duration::from_secs(1) => {
                sleep(Duration::from_micros(50))
            }
            _ => return Err(Obstacle::Moving),
        }
    }
}
