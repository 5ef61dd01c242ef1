//! The system calls that a thread may be taken from. They only wait, so none is left half done.

use std::fs;
use std::path::Path;

use libc::*;

use crate::attach::process::Process;

/// What the thread sees of having been stopped, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Nothing,
    /// `EINTR` if it waits on a socket that has a timeout.
    Unknown,
    Interruption,
}

pub struct Wait {
    pub call: c_long,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
}

impl Wait {
    /// The call that the thread with this folder is in.
    pub fn of(thread: &Path) -> Option<Self> {
        let line = fs::read_to_string(thread.join("syscall")).ok()?;
        let mut words = line.split(' ');
        let call = words.next()?.parse().ok()?;
        let numbers =
            words.map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let [arguments @ .., stack_pointer] = *Vec::from_iter(numbers).first_chunk::<7>()?;
        Some(Self { call, arguments, stack_pointer })
    }

    /// `None` if the thread must be left alone.
    #[allow(non_upper_case_globals, reason = "they are libc's names")]
    pub fn effect(&self) -> Option<Effect> {
        // A thread that waits for a stream to fill would get less than it asked for.
        let waits_for_all = |at: usize| self.arguments[at] as i32 & MSG_WAITALL != 0;
        match self.call {
            SYS_rt_sigsuspend | SYS_pause | SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6
            | SYS_futex | SYS_wait4 | SYS_waitid | SYS_nanosleep | SYS_clock_nanosleep
            | SYS_restart_syscall | SYS_msgrcv => Some(Effect::Nothing),
            _ if self.is_endless_epoll() => Some(Effect::Nothing),
            SYS_recvfrom if waits_for_all(3) => None,
            SYS_recvmsg if waits_for_all(2) => None,
            SYS_accept | SYS_accept4 | SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg => {
                Some(Effect::Unknown)
            }
            SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_io_uring_enter
            | SYS_rt_sigtimedwait | SYS_semop | SYS_semtimedop => Some(Effect::Interruption),
            _ => None,
        }
    }

    /// The kernel ends such a call with `EINTR`, though it could be made again.
    pub fn is_endless_epoll(&self) -> bool {
        [SYS_epoll_wait, SYS_epoll_pwait].contains(&self.call) && (self.arguments[3] as i32) < 0
    }

    /// Whether to make the call anew would end it over a second late, since its timeout is long and counts from the call.
    #[allow(non_upper_case_globals, reason = "they are libc's names")]
    pub fn would_be_late(&self, process: &Process) -> bool {
        let is_long =
            |time| time != 0 && !process.words(time, 2).is_ok_and(|time| time[..] <= [1, 0][..]);
        match (self.call, self.arguments) {
            (SYS_poll, [_, _, milliseconds, ..]) => milliseconds as i32 > 1000,
            (SYS_futex, [_, operation, _, time, ..]) => {
                operation as i32 & FUTEX_CMD_MASK == FUTEX_WAIT && is_long(time)
            }
            // The kernel writes what is left of the time.
            (SYS_nanosleep, [time, left, ..]) | (SYS_clock_nanosleep, [_, 0, time, left, ..]) => {
                time != left && is_long(time)
            }
            _ => false,
        }
    }
}
