//! Pauses the other threads of the process, so that their memory and registers can be searched.
//!
//! It borrows the signal that glibc sends to every thread for `setuid`. Programs can't block that
//! one, and already have to put up with it. Where libc has no handler for it, nothing is paused.

use core::ffi::{c_int, c_void};
use core::ops::Range;

use super::context::{self, Context};
use super::{clock, identity, probe, tasks};
use crate::sync::{AcqRel, Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::{MappedVec, futex, process, racy, syscall};

const SIGNAL: usize = 33;
/// How long to wait for a thread that is stopped by a debugger or stuck in the kernel.
const PATIENCE_NANOSECONDS: u64 = 1_000_000_000;

/// Odd while threads are to stay paused.
static ROUND: AtomicUsize = AtomicUsize::new(0);
static CLAIMED: AtomicUsize = AtomicUsize::new(0);
static ARRIVED: AtomicUsize = AtomicUsize::new(0);
/// The descriptor and the signal context of each thread that stands still.
static THREADS: [[AtomicUsize; 2]; 8192] = [const { [const { AtomicUsize::new(0) }; 2] }; 8192];
static LIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// The kernel's `struct sigaction`: a handler, and three words that we leave as libc set them.
type Action = [usize; 4];
type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// A thread that is standing still.
#[derive(Clone, Copy)]
pub(crate) struct StillThread {
    /// Its stack is in use from here up.
    pub(crate) stack_pointer: usize,
    /// Its `pthread_t`.
    pub(crate) descriptor: usize,
    registers: Saved,
}

/// Where a thread's registers are.
#[derive(Clone, Copy)]
pub(crate) enum Saved {
    /// Above its stack pointer.
    OnStack,
    /// At an address, with a length.
    At(usize, usize),
    BySignal(Context),
}

impl StillThread {
    pub(crate) fn this(stack_pointer: usize, registers: Saved) -> Self {
        Self { stack_pointer, descriptor: process::current_thread(), registers }
    }

    /// This thread, as it was before the handler that it is in.
    pub(crate) fn interrupted(context: Context) -> Self {
        Self::this(context.stack_pointer(), Saved::BySignal(context))
    }

    /// Shows `visit` where it has values, besides the stack from its stack pointer up.
    pub(crate) fn for_each_saved(&self, mut visit: impl FnMut(Range<usize>)) {
        match self.registers {
            Saved::OnStack => {}
            Saved::At(start, len) => visit(start..start + len),
            Saved::BySignal(context) => context::for_each_saved(context, visit),
        }
    }
}

/// While this lives, other threads stand still, holding whatever locks they had.
pub(crate) struct Pause {
    replaced: Option<Action>,
    /// Whether every other thread is known to be paused.
    pub(crate) complete: bool,
}

fn swap_action(new: Option<&Action>) -> Option<Action> {
    let mut old: Action = [0; 4];
    let new = new.map_or(0, |action| action.as_ptr() as usize);
    // SAFETY: both are long enough, and a new action is libc's own or passes its signals on.
    unsafe { syscall(libc::SYS_rt_sigaction, [SIGNAL, new, old.as_mut_ptr() as usize, 8, 0, 0]) }
        .ok()
        .map(|_| old)
}

unsafe extern "C" fn stand_still(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid information, and libc's handler takes the same arguments.
    unsafe {
        if (*info).si_code != libc::SI_QUEUE {
            let theirs = core::mem::transmute::<usize, Handler>(LIBC_HANDLER.load(Acquire));
            return theirs(signal, info, context);
        }
    }
    let round = ROUND.load(Acquire);
    if round % 2 == 1 {
        if let Some([descriptor, saved]) = THREADS.get(CLAIMED.fetch_add(1, Relaxed)) {
            descriptor.store(process::current_thread(), Relaxed);
            saved.store(context as usize, Release);
        }
        ARRIVED.fetch_add(1, Release);
        while ROUND.load(Acquire) == round {
            futex::sleep(&ROUND, round, 900_000_000);
        }
    }
}

/// libc's handler ignores a signal with this code, so one that arrives late does no harm.
fn send(thread: u32) {
    // SAFETY: zeros are a `siginfo_t`, which the kernel only reads.
    unsafe {
        let mut info: libc::siginfo_t = core::mem::zeroed();
        (info.si_signo, info.si_code) = (SIGNAL as c_int, libc::SI_QUEUE);
        let (process, info) = (identity::process_id() as usize, &raw const info as usize);
        let _ =
            syscall(libc::SYS_rt_tgsigqueueinfo, [process, thread as usize, SIGNAL, info, 0, 0]);
    }
}

impl Pause {
    /// Only one thread at a time may call this.
    pub(crate) fn begin() -> Self {
        let mut pause = Self { replaced: None, complete: false };
        // Cleared now and not at the end, since a late thread may write its entry after that.
        THREADS.iter().take(CLAIMED.swap(0, Relaxed)).flatten().for_each(|w| w.store(0, Relaxed));
        ARRIVED.store(0, Relaxed);
        if tasks::others(&[]).is_some_and(|threads| threads.is_empty()) {
            pause.complete = true;
        } else if cfg!(target_env = "gnu")
            && let Some(theirs) = swap_action(None).filter(|action| action[0] > libc::SIG_IGN)
        {
            LIBC_HANDLER.store(theirs[0], Release);
            ROUND.fetch_add(1, AcqRel);
            pause.replaced = Some(theirs);
            let ours = [stand_still as Handler as usize, theirs[1], theirs[2], theirs[3]];
            pause.complete = swap_action(Some(&ours)).and_then(|_| gather()).is_some();
        }
        pause
    }

    pub(crate) fn threads(&self) -> impl Iterator<Item = StillThread> + Clone {
        THREADS.iter().take(CLAIMED.load(Relaxed)).filter_map(|[descriptor, context]| {
            // SAFETY: it is null, or that of a handler which waits until this pause is dropped.
            let context = unsafe { Context::new(context.load(Acquire) as *const c_void) }?;
            Some(StillThread {
                descriptor: descriptor.load(Relaxed),
                ..StillThread::interrupted(context)
            })
        })
    }
}

/// Signals threads until none is running, since a running one can start more.
fn gather() -> Option<()> {
    let (began, mut signalled) = (clock::monotonic(), MappedVec::<u32>::new());
    while clock::monotonic() - began < PATIENCE_NANOSECONDS {
        let (arrived, threads) = (ARRIVED.load(Acquire), tasks::others(&signalled)?);
        if arrived >= threads.len() {
            return (arrived <= THREADS.len()).then_some(());
        }
        threads.iter().filter(|id| signalled.binary_search(id).is_err()).for_each(|&id| send(id));
        signalled = threads;
        clock::nap();
    }
    None
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Some(theirs) = &self.replaced {
            swap_action(Some(theirs));
            ROUND.fetch_add(1, AcqRel);
            futex::wake(&ROUND, i32::MAX);
        }
    }
}

/// If a mapping is a stack that glibc made for a thread: an address at or a little before the
/// thread's descriptor, which is near the top.
///
/// Since glibc 2.4 a descriptor has 512 bytes of thread-specific values, and right after them a
/// pointer to their start.
pub(crate) fn descriptor_atop(mapping: Range<usize>) -> Option<usize> {
    const VALUES: usize = 512;
    const BEFORE_VALUES: usize = 1024;
    const PAGE: usize = 4096;
    let top = (mapping.start / PAGE..mapping.end / PAGE).rev().take(4).map(|page| page * PAGE);
    let words = top
        .take_while(|&page| probe::is_readable(page))
        .flat_map(|page| (page..page + PAGE).step_by(8));
    // SAFETY: the word lies in a page that was just found readable.
    let candidates = words.filter(|&at| unsafe { racy::read_word(at) } == at - VALUES);
    // A free list of 512-byte objects has such a word too. A descriptor goes on with its stack's start and length.
    let is_stack = |at: usize| {
        let Some((start, len)) = probe::read_word(at).zip(probe::read_word(at + 8)) else {
            return false;
        };
        (PAGE..=mapping.start).contains(&start)
            && (at + 1..=mapping.end).contains(&start.wrapping_add(len))
    };
    let mut found = candidates.filter(|&at| (at..at + 2 * VALUES).step_by(8).any(is_stack));
    found.next().filter(|_| cfg!(target_env = "gnu")).map(|at| at - VALUES - BEFORE_VALUES)
}
