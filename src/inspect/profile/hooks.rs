//! What the heap tells the profiler, and when that leads to a file.
//!
//! Turns are taken in this order, after any lock of the heap's: `SAVING`, then `RECORDING`.

use core::fmt::Write;

use super::error::Error;
use super::format::Snapshot;
use super::samples::{Sample, Samples};
use super::stream::Stream;
use super::turn::Turn;
use super::{file, sampling, stream};
use crate::beacon::event;
use crate::inspect::stack;
use crate::inspect::view::{Event, Handle};
use crate::log::{Escaped, Message};
use crate::os::signal;
use crate::startup;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::{Errno, Lock};

/// The least growth of the peak that leads to a file, so that start-up doesn't write dozens.
const LEAST_GROWTH: u64 = 8 << 20;

static RECORDING: Turn = Turn::new();
static SAVING: Turn = Turn::new();
/// Only ever tried, with `RECORDING`. That fails if this thread was interrupted while using it.
static STATE: Lock<State> =
    Lock::new(State { samples: Samples::new(), saved_peak: 0, stream: None });

/// The longest mean interval of any sample, or zero before the first.
static INTERVAL: AtomicUsize = AtomicUsize::new(0);
/// Samples and releases that could not be recorded.
static LOST: AtomicU64 = AtomicU64::new(0);
/// A signal asked for a file while its thread was inside the profiler.
static SAVE_IS_WAITING: AtomicBool = AtomicBool::new(false);
/// The samples is still the parent's. Most children call `exec` before they need their own.
static IS_INHERITED: AtomicBool = AtomicBool::new(false);
static IS_HELD_FOR_FORK: AtomicBool = AtomicBool::new(false);
/// The last file has been written. Another could be cut off by the end of the process.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);

struct State {
    samples: Samples,
    /// The peak when its growth last led to a file.
    saved_peak: u64,
    stream: Option<Stream>,
}

fn with_state<T>(work: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
    let _turn = RECORDING.take()?;
    let mut state = STATE.try_lock()?;
    if IS_INHERITED.load(Relaxed) {
        IS_INHERITED.store(false, Relaxed);
        state.samples.restart();
        state.saved_peak = state.samples.peak_bytes();
    }
    work(&mut state)
}

pub(super) fn with_stream(work: impl FnOnce(&mut Option<Stream>)) {
    with_state(|state| {
        work(&mut state.stream);
        Some(())
    });
    save_if_waiting();
}

/// Changes the state, which `change` may find worth a file.
#[inline(never)]
fn record(change: &dyn Fn(&mut State) -> Option<bool>) {
    match with_state(change) {
        None => _ = LOST.fetch_add(1, Relaxed),
        Some(true) => SAVE_IS_WAITING.store(true, Relaxed),
        Some(false) => {}
    }
    save_if_waiting();
}

/// A block was sampled, in a heap whose mean interval is `mean`.
#[cold]
pub(crate) fn sampled(event: &Event, mean: usize) {
    let stack = stack::intern(event.call.caller, stack::MAX_DEPTH as u8);
    let weight = sampling::weight(event.size, mean);
    let sample = Sample { stack, heap: event.heap.0 as u32, weight };
    let percent = startup::process().map_or(0, |options| u64::from(options.profile_growth));
    INTERVAL.fetch_max(mean, Relaxed);
    record(&|State { samples, saved_peak, .. }| {
        samples.add(event.address, sample)?;
        let step = (*saved_peak / 100).saturating_mul(percent).max(LEAST_GROWTH);
        let has_grown = percent != 0 && samples.peak_bytes() - *saved_peak >= step;
        if has_grown {
            *saved_peak = samples.peak_bytes();
        }
        Some(has_grown)
    });
}

/// A sampled block is being freed or resized.
#[cold]
pub(crate) fn released(address: usize) {
    record(&|state| {
        state.samples.release(address);
        state.stream.iter_mut().for_each(|stream| stream.add(event::RELEASED, &[address]));
        Some(false)
    });
}

/// All blocks of a named heap are gone.
pub(crate) fn heap_cleared(heap: Handle) {
    if INTERVAL.load(Relaxed) != 0 || stream::is_open() {
        record(&|state| {
            state
                .stream
                .iter_mut()
                .for_each(|stream| stream.add(event::CLEARED, &[heap.0 as u32 as usize]));
            state.samples.release_heap(heap.0 as u32);
            Some(false)
        });
    }
}

pub(super) fn snapshot() -> Result<Snapshot, Errno> {
    let sites = with_state(|state| Some(state.samples.sites())).ok_or(Errno(libc::EBUSY))?;
    let interval = match INTERVAL.load(Relaxed) {
        0 => startup::process().map_or(1, |options| options.profile_interval),
        interval => interval,
    };
    Ok(Snapshot { sites: sites.ok_or(Errno(libc::ENOMEM))?, interval, lost: LOST.load(Relaxed) })
}

/// Writes the file. The turn keeps an older profile from replacing a newer one.
pub(super) fn save() -> Result<(), Error> {
    let turn = SAVING.take().filter(|turn| turn.is_outermost());
    let _turn = turn.ok_or(Error(Errno(libc::EBUSY)))?;
    file::save(snapshot).map_err(Error)
}

/// Whether a signal handler may wait for locks whose holders may be waiting for the profiler.
pub(in crate::inspect) fn this_thread_holds_no_lock() -> bool {
    !RECORDING.is_mine() && !SAVING.is_mine()
}

/// To be called after each turn, for the sake of a signal that came during it.
pub(super) fn save_if_waiting() {
    while SAVE_IS_WAITING.load(Relaxed)
        && this_thread_holds_no_lock()
        && SAVE_IS_WAITING.swap(false, Relaxed)
    {
        if let Some(_turn) = SAVING.take().filter(|_| !HAS_ENDED.load(Relaxed)) {
            save_or_complain();
        }
    }
}

/// A full disk gets one line, and not one for each attempt.
#[inline(never)]
fn save_or_complain() {
    let Some(template) = file::template() else { return };
    let result = file::save(snapshot);
    if let (false, Err(error)) = (HAS_COMPLAINED.swap(result.is_err(), Relaxed), result) {
        let path = Escaped(template);
        let _ = writeln!(Message::new(), "slimguard: \"{path}\": {}", Error(error));
    }
}

fn started_on() -> bool {
    startup::process().is_some_and(|options| options.profile)
}

pub(in crate::inspect) fn started() {
    file::start(started_on());
    if let Some(signal @ 1..) = startup::process().map(|options| options.profile_signal) {
        signal::watch_request(signal.into(), |_| {
            SAVE_IS_WAITING.store(true, Relaxed);
            save_if_waiting();
        });
    }
}

/// If a handler interrupted this thread in the middle of a file, this one takes its place.
pub(in crate::inspect) fn exiting() {
    if (started_on() || INTERVAL.load(Relaxed) != 0)
        && let Some(_turn) = SAVING.take()
    {
        HAS_ENDED.store(true, Relaxed);
        save_or_complain();
    }
}

/// This thread can still record, as other libraries' fork handlers may need.
pub(in crate::inspect) fn before_fork() {
    let turn = RECORDING.take();
    IS_HELD_FOR_FORK.store(turn.as_ref().is_some_and(|turn| turn.is_outermost()), Relaxed);
    core::mem::forget(turn);
}

pub(in crate::inspect) fn after_fork(in_child: bool) {
    if RECORDING.is_mine() && IS_HELD_FOR_FORK.swap(false, Relaxed) {
        RECORDING.end();
    }
    if in_child {
        // A thread that was writing the parent's file doesn't exist here.
        SAVING.end();
        SAVE_IS_WAITING.store(false, Relaxed);
        IS_INHERITED.store(true, Relaxed);
    }
    save_if_waiting();
}
