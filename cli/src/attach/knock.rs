//! Sends a thread that waits in a system call to the library's knock, for a trim. The library's
//! `inspect/remote/knock.rs` has the other half.
//!
//! The tracing is done by a thread of ours that then ends, which lets the tracee go just as our death would.
//! No stop is ever collected, so a signal that the tracee was about to get is still delivered.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use libc::user_regs_struct as Registers;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use slimguard::beacon::{Ending, KNOCK_ROOM, Word};

use super::filters::{self, Filters};
use super::process::{Allocator, Process, status};
use super::waits::{Effect, Wait};

/// What the kernel leaves in `rax`, negated, for a call that it has ended and for those that it means to restart.
const EINTR: i64 = libc::EINTR as i64;
const ERESTARTSYS: i64 = 512;
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const FORBIDDEN: &str = "its seccomp filter may forbid the calls that waking it takes";

/// What has been learnt of a process's threads.
#[derive(Default)]
pub struct Waker {
    /// Those whose filters we have read, and found against us.
    forbidden: BTreeSet<PathBuf>,
    /// The last thread that was sent. It may still be at work, so no other is sent that would be disturbed more.
    sent: Option<(i32, Effect)>,
}

impl Waker {
    /// Tries the thread that would be disturbed least. The error says why none was sent.
    pub fn wake(&mut self, process: &Process, allocator: &Allocator) -> Result<()> {
        let is_code =
            process.maps.at(allocator[Word::Knock]).is_some_and(|it| it.access.contains('x'));
        ensure!(
            is_code && is_x86_feature_detected!("xsave"),
            "this build or processor can't wake it"
        );
        let tasks = fs::read_dir(format!("/proc/{}/task", process.pid))?.flatten();
        let is_sandboxed = process.is_set(allocator[Word::IsSandboxed]);
        let rank = |task: fs::DirEntry| {
            let (thread, folder) = (task.file_name().to_str()?.parse::<i32>().ok()?, task.path());
            let is_asleep = status(&folder, "State")?.starts_with('S');
            let wait = Wait::of(&folder).filter(|wait| is_asleep && has_room(process, wait))?;
            // If we die just after the stop, the kernel makes that call before we could have read the filter. Containers
            // and systemd always allow it, but a program's own filter may not.
            let is_risky =
                is_sandboxed && wait.needs_restart_syscall() && status(&folder, "Seccomp")? != "0";
            let effect = wait.effect().filter(|&effect| {
                self.sent.is_none_or(|(last, most)| thread == last || effect <= most)
            })?;
            // The kernel gives a process's signals to its first thread if it can, and some programs count on that.
            (!is_risky && !self.forbidden.contains(&folder)).then_some((
                effect,
                thread == process.pid,
                thread,
                folder,
            ))
        };
        let none = if self.forbidden.is_empty() {
            "none of its threads waits where it can safely be woken"
        } else {
            FORBIDDEN
        };
        let (effect, _, thread, folder) = tasks.filter_map(rank).min().context(none)?;
        // A thread whose filters we couldn't read is not even stopped.
        Filters::of(&folder)?;
        let thread = Pid::from_raw(thread);
        let traced =
            thread::scope(|scope| scope.spawn(|| send(process, allocator, thread, &folder)).join());
        if !traced.map_err(|_| anyhow!("tracing failed"))?? {
            self.forbidden.insert(folder);
            bail!(FORBIDDEN);
        }
        self.sent = Some((thread.as_raw(), effect));
        Ok(())
    }
}

/// Returns whether the thread's filters allowed it.
fn send(process: &Process, allocator: &Allocator, thread: Pid, folder: &Path) -> Result<bool> {
    ptrace::seize(thread, ptrace::Options::empty())
        .map_err(|_| anyhow!("a debugger or a policy keeps us from waking it"))?;
    // The number may have passed to another process's thread.
    ensure!(folder.exists(), "a thread ended");
    ptrace::interrupt(thread)?;
    await_stop(thread)?;
    let old @ Registers { rdi, rsi, rdx, r10, r8, r9, rsp, .. } = ptrace::getregs(thread)?;
    let wait = Wait {
        call: old.orig_rax as i64,
        arguments: [rdi, rsi, rdx, r10, r8, r9],
        stack_pointer: rsp,
    };
    let call = old.rip.wrapping_sub(2);
    let is_waiting =
        wait.effect().is_some() && process.bytes(call, 2).is_ok_and(|code| code == SYSCALL);
    ensure!(is_waiting, "its threads keep moving");
    let is_allowed = Filters::of(folder).is_ok_and(|filters| filters == Filters::Harmless)
        || filters::allow_knock(thread);
    // As the thread goes on, the kernel restarts its call or not by this code, and by the signals that have come.
    let code = match (old.rax as i64).wrapping_neg() {
        // A filter that let the call through once will do so again. Its timeout may start anew.
        ERESTART_RESTARTBLOCK if !is_allowed => ERESTARTNOHAND,
        EINTR if wait.is_endless_epoll() => ERESTARTNOHAND,
        code => code,
    };
    let mut new = Registers { rax: code.wrapping_neg() as u64, ..old };
    let is_loaded =
        process.get(allocator, Word::Magic).is_ok_and(|magic| magic == allocator[Word::Magic]);
    if is_allowed && is_loaded && has_room(process, &wait) {
        let ending = match code {
            ERESTARTSYS => Ending::UnlessRestarting,
            ERESTARTNOHAND => Ending::ByAnyHandler,
            _ => Ending::NotHere,
        };
        (new.rip, new.rcx, new.r11) = (allocator[Word::Knock] + 2, call, ending as u64);
    }
    ptrace::setregs(thread, new)?;
    Ok(is_allowed)
}

fn await_stop(thread: Pid) -> Result<()> {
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
            _ => bail!("its threads don't come to rest"),
        }
    }
}

fn has_room(process: &Process, wait: &Wait) -> bool {
    let lowest = wait.stack_pointer.wrapping_sub(KNOCK_ROOM);
    process.maps.at(lowest).is_some_and(|it| it.access.starts_with("rw"))
        && process.bytes(lowest, 1).is_ok()
}
