//! The gate that a call passes before it takes any lock, and that a fork closes.
//!
//! A fork holds all our locks from its handler on, but libc takes more of its own after that. The holder
//! of one of those may be about to allocate, and must not wait for the fork to end. So the fork lets the
//! calls in progress finish first, and a later call waits here, where it can give up and be
//! [served aside](crate::heap::aside).
//!
//! The gate protects no data. A call that gets past it anyway only waits at the locks.

use super::host::current_thread;
use super::lock::{self, AnyLock, Lock};
use super::roots;
use crate::sync::{AtomicUsize, Relaxed, Release, SeqCst};

/// How long a call waits for a fork, in nanoseconds.
const CALL_WAITS: i64 = 1_000_000;
/// A fork looks at a call in progress this often, for about a second. One that takes longer has been left
/// by `longjmp`, or is in the program's fault callback.
const FORK_NAPS: (usize, i64) = (if cfg!(loom) { 1 } else { 10_000 }, 50_000);

/// Set in the place of a call that waits for the gate to open.
const WAITING: usize = 1;

/// Zero, or the thread whose call has it. Each fills a cache line.
#[repr(align(64))]
struct Place(AtomicUsize);

const PLACE_BITS: u32 = if cfg!(loom) { 1 } else { 6 };
static PLACES: [Place; 1 << PLACE_BITS] = [const { Place(AtomicUsize::new(0)) }; 1 << PLACE_BITS];
/// The thread that has closed the gate, or zero.
static CLOSER: AtomicUsize = AtomicUsize::new(0);
/// Parked from a fork's first handler to its last.
static FORKING: Lock<()> = Lock::new(());
/// How many more forks signal handlers have begun on the thread that has `FORKING`.
static NESTED: AtomicUsize = AtomicUsize::new(0);

/// Shows a fork that a call is in progress.
pub(crate) struct Pass(Option<&'static AtomicUsize>);

impl Drop for Pass {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(place) = self.0 {
            place.store(0, Release);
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
    let home = me.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - PLACE_BITS);
    let place = &PLACES[home].0;
    let is_mine = place.compare_exchange(0, me, SeqCst, Relaxed).is_ok();
    if is_mine && !is_closed() {
        return Some(Pass(Some(place)));
    }
    enter_slowly(Pass(is_mine.then_some(place)), home)
}

#[cold]
fn enter_slowly(mut pass: Pass, home: usize) -> Option<Pass> {
    let me = current_thread();
    let mut others = (1..PLACES.len()).map(|step| &PLACES[(home + step) % PLACES.len()].0);
    pass.0 =
        pass.0.or_else(|| others.find(|it| it.compare_exchange(0, me, SeqCst, Relaxed).is_ok()));
    while is_closed() && CLOSER.load(Relaxed) != me {
        let Some(place) = pass.0 else {
            lock::sleep(&CLOSER, CLOSER.load(Relaxed), CALL_WAITS);
            return (!is_closed()).then_some(pass);
        };
        place.store(me | WAITING, SeqCst);
        if is_closed() {
            lock::sleep(place, me | WAITING, CALL_WAITS);
            // A call that `open` has let in goes first, even if the next fork has closed the gate.
            let gives_up = place.compare_exchange(me | WAITING, me, SeqCst, SeqCst).is_ok();
            return (!gives_up).then_some(pass);
        }
        place.store(me, SeqCst);
    }
    Some(pass)
}

pub(crate) fn is_closed() -> bool {
    CLOSER.load(SeqCst) != 0
}

fn is_forking_here() -> bool {
    FORKING.is_parked_here() || FORKING.is_held_here()
}

/// Begins a fork, and returns whether it is to take the locks. It must not if a signal handler began it
/// during another fork, or while this thread `holds_a_lock` that other threads may be waiting for.
pub(crate) fn begin_fork(holds_a_lock: bool) -> bool {
    if is_forking_here() {
        NESTED.fetch_add(1, Relaxed);
        return false;
    }
    if holds_a_lock && !roots::is_single_threaded() {
        return false;
    }
    FORKING.park();
    let me = current_thread();
    CLOSER.store(me, SeqCst);
    PLACES.iter().for_each(|place| wait_for_call(&place.0, me));
    true
}

fn wait_for_call(place: &AtomicUsize, me: usize) {
    let (naps, nanoseconds) = FORK_NAPS;
    for _ in 0..naps {
        let caller = place.load(SeqCst);
        if caller == 0 || caller == me || caller & WAITING != 0 {
            return;
        }
        lock::sleep(place, caller, nanoseconds);
    }
    place.store(0, Relaxed);
}

/// Ends a fork. If that took the locks, `release` runs before the gate opens, and the result is true.
pub(crate) fn end_fork(in_child: bool, release: impl FnOnce()) -> bool {
    let unnest = |depth: usize| depth.checked_sub(1);
    if !is_forking_here() || NESTED.fetch_update(Relaxed, Relaxed, unnest).is_ok() {
        return false;
    }
    release();
    CLOSER.store(0, SeqCst);
    for Place(place) in PLACES.iter().filter(|place| place.0.load(SeqCst) != 0) {
        let admit = |caller: usize| (caller & WAITING != 0).then_some(caller & !WAITING);
        if in_child {
            place.store(0, Relaxed);
        } else if place.fetch_update(SeqCst, SeqCst, admit).is_ok() {
            lock::wake_one(place);
        }
    }
    FORKING.unpark();
    true
}
