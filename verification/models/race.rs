//! The part of a model in which threads run at once. Before and after it, loom is not involved.
//!
//! loom's atomics have to exist before the threads do, and an atomic that no thread writes needs
//! none. So the addresses that get written are learnt: an execution that writes a new one notes it
//! and runs to its end unwatched, and the exploration is repeated until that no longer happens.
//!
//! Every write is a read-modify-write to loom, so writes to one atomic take effect in the order in
//! which they run. Loads may see older values, as far as their orderings allow.

use core::cell::RefCell;
use core::sync::atomic::Ordering::{self, Relaxed};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::vec::Vec;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;
use loom::thread::{self, JoinHandle, Thread};

use super::process;

/// Stands for all the bytes of all blocks.
const BYTES: usize = 0;

/// What loom knows of one atomic.
#[derive(Default)]
struct Location {
    /// Each access first fails to exchange this. loom compares an access only with the last one
    /// before it, so among plain loads it would overlook another thread's.
    turn: AtomicUsize,
    /// A position in `values`.
    version: AtomicUsize,
    /// Empty until the first write.
    values: RefCell<Vec<u64>>,
    /// The data, if the atomic is a lock's.
    guarded: UnsafeCell<()>,
}

#[derive(Default)]
struct Race {
    known: BTreeSet<usize>,
    discovered: BTreeSet<usize>,
    is_on: bool,
    /// Empty when the race is not being watched.
    locations: BTreeMap<usize, Rc<Location>>,
    sleepers: Vec<(usize, Thread)>,
}

// loom runs all its threads on one of the system's, and switches between them inside its own
// functions. So this must not be borrowed during a call to one.
std::thread_local!(static RACE: RefCell<Race> = RefCell::default());

fn location(address: usize) -> Option<Rc<Location>> {
    RACE.with_borrow(|race| race.locations.get(&address).cloned())
}

/// Returns whether the last exploration wrote to atomics that it was not modelling.
pub(super) fn learn() -> bool {
    RACE.with_borrow_mut(|race| {
        let before = race.known.len();
        race.known.append(&mut race.discovered);
        race.known.len() > before
    })
}

pub(super) fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

/// Runs `work` on threads 0 to `N` at once, and returns what each of them does.
pub(super) fn race<const N: usize, T: Send + 'static>(
    work: impl Fn(usize) -> T + Copy + Send + 'static,
) -> [T; N] {
    let known = RACE.with_borrow(|race| race.known.clone());
    let locations = known.into_iter().chain([BYTES]).map(|at| (at, Rc::default())).collect();
    RACE.with_borrow_mut(|race| (race.is_on, race.locations) = (true, locations));
    let threads = core::array::from_fn(|n| spawn(move || process::as_thread(n, || work(n))));
    let results = threads.map(|thread| thread.join().unwrap());
    RACE.with_borrow_mut(|race| (race.is_on, race.locations) = (false, BTreeMap::new()));
    results
}

/// Lets other threads run before an access to `address`.
pub(super) fn take_turn(address: usize) {
    if let Some(location) = location(address) {
        let _ = location.turn.compare_exchange(1, 1, Relaxed, Relaxed);
    }
}

/// Lets other threads run before the bytes of a block or a slot are read or written.
pub(crate) fn touch_bytes() {
    take_turn(BYTES);
}

/// The value that a load sees, or `None` for the one in place.
pub(super) fn load(address: usize, order: Ordering) -> Option<u64> {
    take_turn(address);
    let version = location(address)?.version.load(order);
    location(address)?.values.borrow().get(version).copied()
}

/// Completes an access in the turn that it has taken.
fn at_once(access: impl FnOnce()) {
    loom::stop_exploring();
    access();
    loom::explore();
}

pub(super) fn wrote(address: usize, old: u64, new: u64, order: Ordering) {
    // No load could tell this write from the one before it.
    if old == new && order == Relaxed {
        return;
    }
    let Some(location) = location(address) else {
        return RACE.with_borrow_mut(|race| {
            if race.is_on && !race.known.contains(&address) {
                race.discovered.insert(address);
                race.locations.clear();
            }
        });
    };
    at_once(|| _ = location.version.fetch_add(1, order));
    let mut values = location.values.borrow_mut();
    if values.is_empty() {
        values.push(old);
    }
    values.push(new);
}

pub(super) fn read_newest(address: usize, order: Ordering) {
    if let Some(location) = location(address) {
        at_once(|| _ = location.version.compare_exchange(usize::MAX, 0, order, order));
    }
}

pub(crate) fn fence(order: Ordering) {
    if location(BYTES).is_some() {
        loom::sync::atomic::fence(order);
    }
}

/// Notes a use of the data under the lock at `word`. loom fails unless the last use happened before.
pub(crate) fn use_guarded<T>(word: *mut u32, data: *mut T) {
    process::remember(data.addr(), size_of::<T>());
    if let Some(location) = location(word.addr()) {
        location.guarded.with_mut(|_| ());
    }
}

/// `FUTEX_WAIT`. loom fails if every thread is left asleep.
pub(super) fn sleep(word: usize, expected: u32) {
    take_turn(word);
    // SAFETY: the caller gave the address of its lock, and no other thread is running.
    if unsafe { (word as *const u32).read() } == expected {
        let sleeper = (word, thread::current());
        RACE.with_borrow_mut(|race| race.sleepers.push(sleeper));
        thread::park();
    }
}

/// `FUTEX_WAKE`, for one thread.
pub(super) fn wake(word: usize) {
    take_turn(word);
    let sleeper = RACE.with_borrow_mut(|race| {
        let position = race.sleepers.iter().position(|(at, _)| *at == word)?;
        Some(race.sleepers.remove(position).1)
    });
    sleeper.inspect(Thread::unpark);
}
