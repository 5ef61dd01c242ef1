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

use loom::sync::atomic::AtomicUsize;
use loom::thread::{self, JoinHandle, Thread};

use super::process;

/// Stands for all the bytes of all blocks.
pub(super) const BYTES: usize = 0;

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
}

/// A lock spins many times. After two loads, the rest see what the second did.
struct Spin {
    address: usize,
    loads: usize,
    seen: Option<u64>,
}

#[derive(Default)]
struct Race {
    known: BTreeSet<usize>,
    discovered: BTreeSet<usize>,
    is_on: bool,
    is_paused: bool,
    /// Loads of locks' words see older values only in the lock's own models.
    examines_lock: bool,
    /// How many more loads may see an older value, if the model bounds that.
    stale_loads_left: Option<usize>,
    /// Empty when the race is not being watched.
    locations: BTreeMap<usize, Rc<Location>>,
    sleepers: Vec<(usize, Thread)>,
    /// By thread, while it has done nothing but load an atomic that it failed to exchange.
    spins: BTreeMap<usize, Spin>,
}

// loom runs all its threads on one of the system's, and switches between them inside its own
// functions. So this must not be borrowed during a call to one.
std::thread_local!(static RACE: RefCell<Race> = RefCell::default());

fn location(address: usize) -> Option<Rc<Location>> {
    RACE.with_borrow(|race| race.locations.get(&address).filter(|_| !race.is_paused).cloned())
}

/// Runs `work` with no other thread in between, and unseen by the model.
pub(crate) fn unwatched<T>(work: impl FnOnce() -> T) -> T {
    let was_paused = RACE.with_borrow_mut(|race| core::mem::replace(&mut race.is_paused, true));
    let result = work();
    RACE.with_borrow_mut(|race| race.is_paused = was_paused);
    result
}

pub(super) fn is_paused() -> bool {
    RACE.with_borrow(|race| race.is_paused)
}

pub(super) fn examine_lock() {
    RACE.with_borrow_mut(|race| race.examines_lock = true);
}

/// Lets only `most` loads of the next race see an older value than the newest.
pub(super) fn bound_stale_loads(most: usize) {
    RACE.with_borrow_mut(|race| race.stale_loads_left = Some(most));
}

pub(crate) fn is_modelled(address: usize) -> bool {
    location(address).is_some()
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
    RACE.with_borrow_mut(|race| race.spins.clear());
    let threads = core::array::from_fn(|n| spawn(move || process::as_thread(n, || work(n))));
    let results = threads.map(|thread| thread.join().unwrap());
    RACE.with_borrow_mut(|race| (race.is_on, race.locations) = (false, BTreeMap::new()));
    results
}

/// Lets other threads run before an access to `address`.
pub(crate) fn take_turn(address: usize) {
    if let Some(location) = location(address) {
        RACE.with_borrow_mut(|race| race.spins.remove(&process::current_thread()));
        let _ = location.turn.compare_exchange(1, 1, Relaxed, Relaxed);
    }
}

/// Lets other threads run before the bytes of a block or a slot are read or written.
pub(crate) fn touch_bytes() {
    take_turn(BYTES);
}

/// The value that a load sees, or `None` for the one in place.
#[track_caller]
pub(crate) fn load(address: usize, order: Ordering) -> Option<u64> {
    location(address)?;
    let thread = process::current_thread();
    let spin = RACE.with_borrow_mut(|race| race.spins.remove(&thread));
    let spin = spin.filter(|spin| spin.address == address && order == Relaxed);
    let seen = match spin {
        Some(Spin { loads: 2.., seen, .. }) => seen,
        _ => load_in_turn(address, order),
    };
    if let Some(spin) = spin {
        let spin = Spin { loads: spin.loads + 1, seen, ..spin };
        RACE.with_borrow_mut(|race| race.spins.insert(thread, spin));
    }
    seen
}

#[track_caller]
fn load_in_turn(address: usize, order: Ordering) -> Option<u64> {
    let is_lock = core::panic::Location::caller().file().ends_with("sys/lock.rs");
    take_turn(address);
    let location = location(address)?;
    let version = match RACE
        .with_borrow(|race| race.stale_loads_left == Some(0) || is_lock && !race.examines_lock)
    {
        true => location.newest(order),
        false => location.version.load(order),
    };
    let values = location.values.borrow();
    if version + 1 < values.len() {
        RACE.with_borrow_mut(|race| {
            race.stale_loads_left.iter_mut().for_each(|left| *left = left.saturating_sub(1))
        });
    }
    values.get(version).copied()
}

impl Location {
    fn newest(&self, order: Ordering) -> usize {
        at_once(|| self.version.compare_exchange(usize::MAX, 0, order, order)).unwrap_err()
    }
}

/// Completes an access in the turn that it has taken.
fn at_once<T>(access: impl FnOnce() -> T) -> T {
    loom::stop_exploring();
    let result = access();
    loom::explore();
    result
}

#[track_caller]
pub(crate) fn wrote(address: usize, old: u64, new: u64, order: Ordering) {
    // No load could tell this write from the one before it.
    if old == new && order == Relaxed || is_paused() {
        return;
    }
    let Some(location) = location(address) else {
        // Diagnostics only count faults here.
        let writer = core::panic::Location::caller().file();
        return RACE.with_borrow_mut(|race| {
            if race.is_on && !race.known.contains(&address) && !writer.contains("src/inspect/") {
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

pub(crate) fn read_newest(address: usize, order: Ordering) {
    if let Some(location) = location(address) {
        location.newest(order);
        let spin = Spin { address, loads: 0, seen: None };
        RACE.with_borrow_mut(|race| race.spins.insert(process::current_thread(), spin));
    }
}

pub(crate) fn fence(order: Ordering) {
    if location(BYTES).is_some() {
        loom::sync::atomic::fence(order);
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
