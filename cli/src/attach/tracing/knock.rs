//! Sends a thread that waits in a system call to the library's knock, for a trim. The library's
//! `inspect/remote/knock.rs` has the other half.

use anyhow::{Context, Result, ensure};
use libc::user_regs_struct as Registers;
use nix::sys::ptrace;
use nix::unistd::Pid;
use slimguard::beacon::{KNOCK_ROOM, Word, ending};

use super::kernel;
use super::stop::{ERESTARTNOHAND, ERESTARTSYS, Obstacle, Stopped, Thread};
use super::waits::{Effect, Wait};
use crate::attach::process::{Allocator, Process, status};

/// Lower is better. The first thread comes last, since the kernel gives it a process's signals if it can, and some
/// programs count on that.
type Rank = (bool, Effect);

/// What has been learnt of a process's threads.
#[derive(Default)]
pub struct Waker {
    /// Those whose filters are against us.
    forbidden: Vec<Pid>,
    /// The last thread that was sent. It may still be at work, so no worse one is sent.
    sent: Option<(Pid, Rank)>,
}

impl Waker {
    /// Tries the thread that would be disturbed least. The error says why none was sent.
    pub fn wake(&mut self, process: &Process, allocator: &Allocator) -> Result<()> {
        let knock = allocator[Word::Knock];
        let is_code = process.maps.at(knock).is_some_and(|it| it.access.contains('x'));
        ensure!(
            is_code && is_x86_feature_detected!("xsave"),
            "a plugin's allocator, or the portable build, can't be woken"
        );
        let rank = |thread: Thread| {
            let rank = (thread.id.as_raw() == process.pid, thread.effect);
            let suits = self.sent.is_none_or(|(last, worst)| thread.id == last || rank <= worst);
            (suits && has_room(process, &thread.wait) && !self.forbidden.contains(&thread.id))
                .then_some((rank, thread))
        };
        let best = Thread::all(process).into_iter().filter_map(rank).min_by_key(|it| it.0);
        ensure!(best.is_some() || self.forbidden.is_empty(), Obstacle::Filter);
        let (rank, thread) =
            best.context("none of its threads waits where it can safely be woken")?;
        let result = thread.visit(process, |stopped| send(process, knock, &thread, stopped));
        match result {
            Ok(()) => self.sent = Some((thread.id, rank)),
            Err(Obstacle::Filter) => self.forbidden.push(thread.id),
            Err(_) => {}
        }
        Ok(result?)
    }
}

fn send(
    process: &Process,
    knock: u64,
    Thread { id, folder, .. }: &Thread,
    Stopped { registers, wait, allowed }: Stopped,
) -> Result<(), Obstacle> {
    if !(allowed.heap && allowed.signals && allowed.restart) {
        return Err(Obstacle::Filter);
    }
    wait.filter(|wait| has_room(process, wait)).ok_or(Obstacle::Moving)?;
    let ending = match (registers.rax as i64).wrapping_neg() {
        ERESTARTSYS => ending::UNLESS_RESTARTING,
        ERESTARTNOHAND => ending::BY_ANY_HANDLER,
        _ => 0,
    };
    // A call such as `ppoll` may block a signal that the thread otherwise lets in. That must not end the wait. It is
    // handled as the thread goes on, and so is gone by the next try.
    let bits =
        |key| status(folder, key).and_then(|bits| u64::from_str_radix(&bits, 16).ok()).unwrap_or(0);
    let mask = kernel::mask(*id)?;
    if (bits("SigPnd") | bits("ShdPnd")) & bits("SigBlk") & !mask != 0 {
        return Err(Obstacle::Moving);
    }
    let r11 = mask | ending;
    ptrace::setregs(*id, Registers { rip: knock + 2, rcx: registers.rip - 2, r11, ..registers })?;
    // Only now, since the knock is what unblocks them. A handler that ran first would not find the thread in its call.
    Ok(kernel::block_signals(*id)?)
}

fn has_room(process: &Process, wait: &Wait) -> bool {
    let lowest = wait.stack_pointer.wrapping_sub(KNOCK_ROOM);
    process.maps.at(lowest).is_some_and(|it| it.access.starts_with("rw"))
        && process.bytes(lowest, 1).is_ok()
}
