//! Sends a thread that waits in a system call to the library's knock, for a trim. The library's
//! `inspect/remote/knock.rs` has the other half.
//!
//! The tracing is done by a thread of ours that then ends, which lets the tracee go just as our death would.
//! No stop is ever collected, so a signal that the tracee was about to get is still delivered.

use std::fs;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use libc::user_regs_struct as Registers;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use slimguard::beacon::{Signals, Word};

use super::process::{Allocator, Process};

/// The calls that a thread may be taken from, best first. They only wait, so none is left half done.
const WAITS: [&[i64]; 3] = {
    use libc::*;
    [
        &[
            SYS_rt_sigsuspend,
            SYS_ppoll,
            SYS_pselect6,
            SYS_select,
            SYS_pause,
            SYS_accept,
            SYS_accept4,
            SYS_wait4,
            SYS_waitid,
        ],
        &[SYS_futex, SYS_poll, SYS_nanosleep, SYS_clock_nanosleep, SYS_restart_syscall],
        &[
            SYS_epoll_wait,
            SYS_epoll_pwait,
            SYS_epoll_pwait2,
            SYS_io_uring_enter,
            SYS_rt_sigtimedwait,
            SYS_read,
            SYS_readv,
            SYS_recvfrom,
            SYS_recvmsg,
            SYS_msgrcv,
            SYS_semop,
            SYS_semtimedop,
        ],
    ]
};

/// What the kernel leaves in `rax`, negated, for a call that it has ended and for those that it means to restart.
const EINTR: i64 = libc::EINTR as i64;
const ERESTARTSYS: i64 = 512;
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// Several times the stack that an unoptimised trim takes.
const ROOM: u64 = 48 << 10;

/// Tries one thread; `attempt` chooses among those that suit. The error says why none was sent.
pub fn wake(process: &Process, allocator: &Allocator, attempt: usize) -> Result<()> {
    let is_code = process.maps.at(allocator[Word::Knock]).is_some_and(|it| it.access.contains('x'));
    ensure!(
        is_code && is_x86_feature_detected!("xsave"),
        "it is idle, and this build or processor can't wake it"
    );
    let tasks =
        fs::read_dir(format!("/proc/{}/task", process.pid))?.flatten().map(|task| task.path());
    let is_sandboxed = process.is_set(allocator[Word::IsSandboxed]);
    let mut ranked = Vec::from_iter(
        tasks.filter_map(|folder| Some((rank(process, &folder, is_sandboxed)?, folder))),
    );
    ranked.sort();
    let (_, folder) = ranked
        .get(attempt % ranked.len().max(1))
        .context("none of its threads waits where it can safely be woken")?;
    let thread = Pid::from_raw(folder.file_name().unwrap_or_default().to_string_lossy().parse()?);
    let traced =
        thread::scope(|scope| scope.spawn(|| send(process, allocator, thread, folder)).join());
    traced.map_err(|_| anyhow!("tracing failed"))?
}

fn is_filtered(folder: &Path) -> bool {
    Process::status_of(folder, "Seccomp").is_some_and(|mode| mode != "0")
}

/// A system call, and its arguments.
struct Wait(i64, [u64; 6]);

impl Wait {
    /// The one that the thread with this folder is in.
    fn of(folder: &Path) -> Option<Self> {
        let line = fs::read_to_string(folder.join("syscall")).ok()?;
        let mut words = line.split(' ');
        let call = words.next()?.parse().ok()?;
        let arguments =
            words.map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Some(Self(call, *Vec::from_iter(arguments).first_chunk()?))
    }

    /// Its place in [`WAITS`]. A thread that waits for a stream to fill would get less than it asked for.
    fn rank(&self) -> Option<usize> {
        let flags = match *self {
            Self(libc::SYS_recvfrom, [_, _, _, flags, ..])
            | Self(libc::SYS_recvmsg, [_, _, flags, ..]) => flags as i32,
            _ => 0,
        };
        WAITS
            .iter()
            .position(|calls| calls.contains(&self.0))
            .filter(|_| flags & libc::MSG_WAITALL == 0)
    }

    /// For a call that the kernel would go on with through `restart_syscall`: whether to make it anew instead would
    /// end it over a second late. That is so if its timeout is long, and counts from the call.
    fn would_be_late(&self, process: &Process) -> Option<bool> {
        let is_long = |timeout| !process.words(timeout, 2).is_ok_and(|time| time[..] <= [1, 0][..]);
        match *self {
            Self(libc::SYS_poll, [_, _, milliseconds, ..]) => Some(milliseconds as i32 > 1000),
            Self(libc::SYS_futex, [_, operation, _, timeout @ (1..), ..]) => Some(
                operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT && is_long(timeout),
            ),
            Self(libc::SYS_nanosleep, [time, left, ..])
            | Self(libc::SYS_clock_nanosleep, [_, 0, time, left, ..]) => {
                Some(time != left && is_long(time))
            }
            _ => None,
        }
    }
}

/// The rank of the call that a thread waits in, unless it must be left alone.
fn rank(process: &Process, folder: &Path, is_sandboxed: bool) -> Option<usize> {
    let (wait, status) =
        (Wait::of(folder)?, |key| Process::status_of(folder, key).unwrap_or_default());
    // If we die just after stopping the thread, the kernel makes `restart_syscall`. Containers and systemd allow that,
    // but a program's own filter may not.
    let is_risky = is_filtered(folder)
        && wait.would_be_late(process).is_some_and(|is_late| is_late || is_sandboxed);
    wait.rank()
        .filter(|_| status("State").starts_with('S') && status("Seccomp") != "1" && !is_risky)
}

fn send(process: &Process, allocator: &Allocator, thread: Pid, folder: &Path) -> Result<()> {
    ptrace::seize(thread, ptrace::Options::empty())
        .map_err(|_| anyhow!("it is idle, and a debugger or a policy keeps us from waking it"))?;
    // The number may have passed to another process's thread.
    ensure!(folder.exists(), "a thread ended");
    ptrace::interrupt(thread)?;
    await_stop(thread)?;
    let old @ Registers { rdi, rsi, rdx, r10, r8, r9, .. } = ptrace::getregs(thread)?;
    let (wait, is_filtered) =
        (Wait(old.orig_rax as i64, [rdi, rsi, rdx, r10, r8, r9]), is_filtered(folder));
    // As the thread goes on, the kernel restarts its call or not by this code, and by the signals that have come.
    let code = match (-(old.rax as i64), &wait) {
        // A filter that let the call through once will do so again.
        (ERESTART_RESTARTBLOCK, _) if is_filtered => ERESTARTNOHAND,
        (EINTR, Wait(libc::SYS_epoll_wait | libc::SYS_epoll_pwait, _)) if (r10 as i32) < 0 => {
            ERESTARTNOHAND
        }
        (code, _) => code,
    };
    let signals = match code {
        _ if is_filtered => Signals::Untouched,
        ERESTARTSYS => Signals::EndedUnlessRestarting,
        ERESTARTNOHAND => Signals::EndedByAny,
        _ => Signals::HeldBack,
    };
    let call = old.rip.wrapping_sub(2);
    let may_knock = wait.rank().is_some()
        && process.bytes(call, 2).is_ok_and(|code| code == SYSCALL)
        && process.get(allocator, Word::Magic).is_ok_and(|magic| magic == allocator[Word::Magic])
        && has_room(process, &old);
    let mut new = Registers { rax: -code as u64, ..old };
    if may_knock {
        (new.rip, new.rcx, new.r11) = (allocator[Word::Knock] + 2, call, signals as u64);
    }
    if wait.rank().is_some() {
        ptrace::setregs(thread, new)?;
    }
    ensure!(may_knock, "its threads keep moving, or have too little of their own stacks left");
    Ok(())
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
            Ok(WaitStatus::PtraceEvent(_, Signal::SIGTRAP, libc::PTRACE_EVENT_STOP)) => {
                return Ok(());
            }
            Ok(WaitStatus::StillAlive) if start.elapsed() < Duration::from_secs(1) => {
                sleep(Duration::from_micros(50))
            }
            _ => bail!("its threads don't come to rest"),
        }
    }
}

/// Whether a thread is on the stack that it was started on, with room to spare. A coroutine's or a signal
/// handler's may be short. libc puts a thread's descriptor atop its stack.
fn has_room(process: &Process, registers: &Registers) -> bool {
    let (pointer, descriptor) = (registers.rsp, registers.fs_base);
    process.maps.at(pointer).is_some_and(|stack| {
        let is_own = stack.path == "[stack]" || (pointer..stack.range.end).contains(&descriptor);
        is_own
            && pointer - stack.range.start >= ROOM
            && process.bytes(pointer - ROOM, ROOM as usize).is_ok()
    })
}
