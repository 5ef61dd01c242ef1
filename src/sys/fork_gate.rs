//! The gate that a call passes before it takes any lock, and that a fork closes.
//!
//! A fork holds all our locks from its handler on, but libc takes more of its own after that. The holder
//! of one of those may be about to allocate, and must not wait for the fork to end. So the fork lets the
//! calls in progress finish first, and a later call waits here, where it can give up and be
//! [served aside](crate::heap::aside).
//!
//! The gate protects no data. A call that gets past it anyway only waits at the locks.

use super::hash::GOLDEN;
use super::host::current_thread;
use super::lock::{AnyLock, Lock};
use super::{futex, roots};
use crate::sync::{AtomicBool, AtomicUsize, Relaxed, Release, SeqCst};

/// How long a call waits for a fork, in nanoseconds, and how much longer for each call that waits. That keeps
/// those that are served aside few, however many threads there are.
const CALL_WAITS: (i64, i64) = (1_000_000, 250_000);
/// A fork looks at a call in progress this often, for about a second. One that takes longer has been left
/// by `longjmp`, or is in the program's fault callback.
const FORK_NAPS: (usize, i64) = (if cfg!(loom) { 1 } else { 10_000 }, 50_000);

/// Set in the seat of a call that waits for the gate to open.
const WAITING: usize = 1;

/// Shows one call in progress: it has the calling thread's number, or zero. Each fills a cache line.
#[repr(align(64))]
struct Seat(AtomicUsize);

const SEAT_BITS: u32 = if cfg!(loom) { 1 } else { 6 };
static SEATS: [Seat; 1 << SEAT_BITS] = [const { Seat(AtomicUsize::new(0)) }; 1 << SEAT_BITS];
/// The thread that has closed the gate, or zero.
static CLOSER: AtomicUsize = AtomicUsize::new(0);
/// Whether that fork is still waiting for calls in progress, and so not for any lock of libc's.
static IS_DRAINING: AtomicBool = AtomicBool::new(false);
/// How many calls wait.
static WAITERS: AtomicUsize = AtomicUsize::new(0);
/// Held from a fork's first handler to its last.
static FORKING: Lock<()> = Lock::new(());
/// Whether that fork has locked libc's streams.
static HAS_STREAMS: AtomicBool = AtomicBool::new(false);
/// How many more forks signal handlers have begun on the thread that has `FORKING`.
static NESTED: AtomicUsize = AtomicUsize::new(0);

/// Shows a fork that a call is in progress.
pub(crate) struct Pass(Option<&'static AtomicUsize>);

impl Drop for Pass {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(seat) = self.0 {
            seat.store(0, Release);
        }
    }
}

/// `None` means that another thread is forking, and has not finished in time.
#[inline(always)]
pub(crate) fn enter() -> Option<Pass> {
    if roots::is_single_threaded() {
        return Some(Pass(None));
    }
    let me = current_thread();
    let home = me.wrapping_mul(GOLDEN) >> (usize::BITS - SEAT_BITS);
    let seat = &SEATS[home].0;
    let is_mine = seat.compare_exchange(0, me, SeqCst, Relaxed).is_ok();
    if is_mine && !is_closed() {
        return Some(Pass(Some(seat)));
    }
    enter_slowly(Pass(is_mine.then_some(seat)), home)
}

#[cold]
fn enter_slowly(mut pass: Pass, home: usize) -> Option<Pass> {
    let me = current_thread();
    let mut others = (1..SEATS.len()).map(|step| &SEATS[(home + step) % SEATS.len()].0);
    pass.0 =
        pass.0.or_else(|| others.find(|it| it.compare_exchange(0, me, SeqCst, Relaxed).is_ok()));
    // A fork waits for a call in progress, and so for the calls that it makes.
    let own = usize::from(pass.0.is_some());
    let is_nested = || SEATS.iter().filter(|seat| seat.0.load(Relaxed) == me).count() > own;
    while is_closed() && CLOSER.load(Relaxed) != me && !is_nested() {
        let Some(seat) = pass.0 else {
            wait(&CLOSER, CLOSER.load(Relaxed));
            return (!is_closed()).then_some(pass);
        };
        seat.store(me | WAITING, SeqCst);
        if is_closed() {
            wait(seat, me | WAITING);
            // A call that `end_fork` has let in goes first, even if the next fork has closed the gate.
            let gives_up = seat.compare_exchange(me | WAITING, me, SeqCst, SeqCst).is_ok();
            return (!gives_up).then_some(pass);
        }
        seat.store(me, SeqCst);
    }
    Some(pass)
}

/// Waits for `word` to change, or for the time to pass.
fn wait(word: &AtomicUsize, value: usize) {
    let others = WAITERS.fetch_add(1, Relaxed).min(1000) as i64;
    let mut was_draining = true;
    while was_draining && word.load(SeqCst) == value {
        was_draining = IS_DRAINING.load(Relaxed) && !cfg!(loom);
        futex::sleep(word, value, CALL_WAITS.0 + others * CALL_WAITS.1);
    }
    // A forked child has forgotten the count.
    let _ = WAITERS.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
}

pub(crate) fn is_closed() -> bool {
    CLOSER.load(SeqCst) != 0
}

fn is_forking_here() -> bool {
    FORKING.is_held_reentrantly_here() || FORKING.is_held_here()
}

/// Begins a fork, and returns whether it is to take the locks. It must not if a signal handler began it
/// during another fork, or while this thread `holds_a_lock` that other threads may be waiting for.
pub(crate) fn begin_fork(holds_a_lock: bool) -> bool {
    if is_forking_here() {
        NESTED.fetch_add(1, Relaxed);
        return false;
    }
    let has_threads = !roots::is_single_threaded();
    if holds_a_lock && has_threads {
        return false;
    }
    if has_threads {
        streams::lock();
    }
    FORKING.lock_reentrant();
    HAS_STREAMS.store(has_threads, Relaxed);
    let me = current_thread();
    IS_DRAINING.store(true, Relaxed);
    CLOSER.store(me, SeqCst);
    for Seat(seat) in &SEATS {
        wait_until(seat, |caller| caller == 0 || caller == me || caller & WAITING != 0);
    }
    IS_DRAINING.store(false, Relaxed);
    true
}

/// Waits while a count of calls is not zero, for as long as a fork would for one, and then forgets them.
pub(crate) fn wait_for_zero(count: &AtomicUsize) {
    wait_until(count, |calls| calls == 0);
}

fn wait_until(word: &AtomicUsize, is_done: impl Fn(usize) -> bool) {
    let (naps, nanoseconds) = FORK_NAPS;
    for _ in 0..naps {
        let value = word.load(SeqCst);
        if is_done(value) {
            return;
        }
        futex::sleep(word, value, nanoseconds);
    }
    word.store(0, Relaxed);
}

/// Ends a fork. If that took the locks, `release` runs before the gate opens, and the result is true.
pub(crate) fn end_fork(in_child: bool, release: impl FnOnce()) -> bool {
    let unnest = |depth: usize| depth.checked_sub(1);
    if !is_forking_here() || NESTED.fetch_update(Relaxed, Relaxed, unnest).is_ok() {
        return false;
    }
    let has_streams = HAS_STREAMS.load(Relaxed);
    release();
    CLOSER.store(0, SeqCst);
    match in_child {
        true => WAITERS.store(0, Relaxed),
        false if WAITERS.load(SeqCst) != 0 => futex::wake(&CLOSER, i32::MAX),
        false => {}
    }
    for Seat(seat) in SEATS.iter().filter(|seat| seat.0.load(SeqCst) != 0) {
        let admit = |caller: usize| (caller & WAITING != 0).then_some(caller & !WAITING);
        if in_child {
            seat.store(0, Relaxed);
        } else if seat.fetch_update(SeqCst, SeqCst, admit).is_ok() {
            futex::wake(seat, 1);
        }
    }
    FORKING.unlock_reentrant();
    if has_streams {
        streams::unlock(in_child);
    }
    true
}

/// glibc's list of streams. `fflush(NULL)` holds it while it waits for each stream, whose owner may make any
/// number of calls. So a fork waits for it with the gate still open, which only spares those calls their waits.
#[cfg(all(target_env = "gnu", not(loom)))]
mod streams {
    // SAFETY: the lock is recursive, and each `lock` is followed by one `unlock` on its thread.
    unsafe extern "C" {
        #[link_name = "_IO_list_lock"]
        pub(super) safe fn lock();
        safe fn _IO_list_unlock();
        safe fn _IO_list_resetlock();
    }

    pub(super) fn unlock(in_child: bool) {
        if in_child { _IO_list_resetlock() } else { _IO_list_unlock() }
    }
}

#[cfg(not(all(target_env = "gnu", not(loom))))]
mod streams {
    pub(super) fn lock() {}
    pub(super) fn unlock(_in_child: bool) {}
}
