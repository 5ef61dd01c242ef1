//! Takes events from the heap to the lanes, and from there to the history and the file.
//!
//! Locks are taken in this order, after any of the heap's: a lane, then the sink.

use super::event::Event;
use super::file::File;
use super::history::RecentEvents;
use super::lane::{BUFFER_BYTES, Lane};
use super::path::{self, Path};
use super::{clock, format};
use crate::HeapId;
use crate::call::Function;
use crate::inspect::Stack;
use crate::inspect::stack::{self, StackId};
use crate::inspect::view;
use crate::os::identity;
use crate::os::window::{ForkFlag, Window};
use crate::startup;
use crate::sync::{Acquire, AtomicBool, AtomicU32, AtomicU64, Relaxed, Release};
use crate::sys::{AnyLock, Lock, SetOnce};

static LANES: [Shared; 16] = [const { Shared { lane: Lock::new(Lane::new()) } }; 16];
static SINK: Lock<Sink> = Lock::new(Sink { pid: 0, file: None, history: RecentEvents::new() });

/// Set once this process has started its own trace. A child finds it clear even if it was made
/// without the fork handlers, and so never writes to buffers that are part of its parent's file.
static STARTED: ForkFlag = ForkFlag::new();
/// The `trace_file` option, made absolute before the program can change its directory.
static TEMPLATE: SetOnce<Path> = SetOnce::new();
/// How many files this process and its ancestors have started. Stacks and heaps are marked with
/// the number when they are written, so without a file all of them count as written.
static FILE_NUMBER: AtomicU32 = AtomicU32::new(0);
/// The file number and id of heaps that were written. A heap that is displaced is written again.
static HEAPS: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
/// Once the process is exiting, there is no later moment to empty the lanes.
static ENDED: AtomicBool = AtomicBool::new(false);
static DROPPED: AtomicU64 = AtomicU64::new(0);
/// The part of `DROPPED` that never reached a lane, and that the file has not been told of.
static REFUSED: AtomicU64 = AtomicU64::new(0);

#[repr(align(128))]
struct Shared {
    lane: Lock<Lane>,
}

struct Sink {
    pid: u32,
    file: Option<File>,
    history: RecentEvents,
}

impl Sink {
    fn take(&mut self, records: &[u8], events: u64) {
        let displaced = self.history.keep(records, events);
        let lost = self.file.as_mut().map_or(displaced, |file| {
            file.note_dropped(REFUSED.swap(0, Relaxed));
            if file.events(records, events) { 0 } else { events }
        });
        DROPPED.fetch_add(lost, Relaxed);
    }
}

pub(in crate::inspect) fn record(call: &view::Event) {
    if !STARTED.get() {
        if !holds_no_lock() {
            return refuse();
        }
        start();
    }
    let function = call.call.function;
    // The heap is told the alignment of `malloc` too, which the program did not ask for.
    let is_rust =
        matches!(function, Function::RustAlloc | Function::RustAllocZeroed | Function::RustRealloc);
    let asked = function == Function::Aligned || is_rust || call.align > 16;
    let event = Event {
        time: 0,
        thread: identity::thread_id(),
        heap: HeapId(call.heap),
        function,
        alignment: if asked { call.align.max(1) } else { 1 },
        address: call.address,
        old_address: call.old_address,
        size: call.size,
        stack: Stack(call.stack),
    };
    let shared = &LANES[event.thread as usize % LANES.len()];
    // A signal handler, or a library that wraps a function of libc's, came back into `malloc`.
    if shared.lane.is_held_here() || SINK.is_held_here() {
        return refuse();
    }
    let file = FILE_NUMBER.load(Relaxed);
    if stack::mark(event.stack.0).is_some_and(|mark| mark.load(Acquire) != file) {
        write_stack(event.stack.0, file);
    }
    let id = format::heap_id(event.heap);
    let written = &HEAPS[id as usize % HEAPS.len()];
    let heap = u64::from(file) << 32 | u64::from(id);
    if file != 0 && written.load(Acquire) != heap && write_heap(event.heap).is_some() {
        written.store(heap, Release);
    }

    let mut lane = shared.lane.lock();
    if !lane.has_room() {
        drain(&mut lane);
        lane.provide(|| with_file(File::buffer).or_else(|| Window::private(BUFFER_BYTES)));
    }
    if lane.push(event).is_none() {
        refuse();
    }
    if ENDED.load(Relaxed) {
        drain(&mut lane);
    }
}

#[cold]
fn write_heap(heap: HeapId) -> Option<()> {
    let name = view::name(heap.0.0 as u32)?;
    with_file(|file| file.heap(format::heap_id(heap), name.as_str()))
}

#[cold]
fn refuse() {
    DROPPED.fetch_add(1, Relaxed);
    REFUSED.fetch_add(1, Relaxed);
}

#[cold]
fn drain(lane: &mut Lane) {
    lane.drain(|records, events| SINK.lock().take(records, events));
}

#[cold]
fn with_file<T>(work: impl FnOnce(&mut File) -> Option<T>) -> Option<T> {
    SINK.lock().file.as_mut().and_then(work)
}

#[cold]
fn write_stack(id: StackId, number: u32) {
    with_file(|file| {
        let mark = stack::mark(id).filter(|mark| mark.load(Relaxed) != number)?;
        file.stack(id).map(|()| mark.store(number, Release))
    });
}

/// Notes where the trace is to go, if that is not known yet.
#[inline(never)]
pub(in crate::inspect) fn remember_file() {
    // The lock keeps a second thread from going on while the first is still writing.
    let _sink = SINK.lock();
    let Some(template) = startup::trace_file().filter(|_| TEMPLATE.get().is_none()) else { return };
    let mut path = Path::new();
    if path::absolute(&mut path, template).is_err() {
        path = Path::new();
        let _ = path.push(template);
    }
    TEMPLATE.set(path);
}

/// Starts the trace of this process, and lets go of its parent's.
#[cold]
pub(in crate::inspect) fn start() {
    // libc, or another thread, may allocate before the process has finished starting.
    remember_file();
    let mut lanes = LANES.each_ref().map(|shared| shared.lane.lock());
    let mut sink = SINK.lock();
    identity::start();
    if STARTED.get() && sink.pid == identity::process_id() {
        return;
    }
    let forked = sink.pid != 0;
    lanes.iter_mut().for_each(|lane| **lane = Lane::new());
    (sink.pid, sink.file, sink.history) = (identity::process_id(), None, RecentEvents::new());
    DROPPED.store(0, Relaxed);
    REFUSED.store(0, Relaxed);
    STARTED.set();
    clock::start();
    sink.file = TEMPLATE.get().and_then(|template| File::create(template.get(), forked));
    FILE_NUMBER.fetch_add(sink.file.is_some().into(), Relaxed);
}

fn locks() -> impl Iterator<Item = &'static dyn AnyLock> {
    LANES.iter().map(|shared| &shared.lane as &dyn AnyLock).chain([&SINK as &dyn AnyLock])
}

pub(in crate::inspect) fn before_fork() {
    locks().for_each(AnyLock::lock_reentrant);
}

/// False in code that a signal handler has entered from inside the trace.
pub(in crate::inspect) fn holds_no_lock() -> bool {
    !locks().any(AnyLock::is_held_here)
}

pub(in crate::inspect) fn after_fork(in_child: bool) {
    locks().for_each(AnyLock::unlock_reentrant);
    if in_child && STARTED.was_ever_set() && holds_no_lock() {
        start();
    }
}

/// Whether this process has a trace of its own that it is safe to lock.
fn is_usable() -> bool {
    STARTED.get() && holds_no_lock()
}

/// Completes the file.
pub(in crate::inspect) fn finish() {
    if is_usable() && SINK.lock().file.is_some() {
        ENDED.store(true, Relaxed);
        LANES.iter().for_each(|shared| drain(&mut shared.lane.lock()));
        with_file(|file| {
            file.note_dropped(REFUSED.swap(0, Relaxed));
            file.end();
            Some(())
        });
    }
}

/// Shows `visit` the events in memory, in no order. It must not allocate.
pub(super) fn read(mut visit: impl FnMut(Event) -> Option<()>) -> Option<()> {
    if !is_usable() {
        return Some(());
    }
    let lanes = LANES.each_ref().map(|shared| shared.lane.lock());
    let sink = SINK.lock();
    let mut parts = sink.history.parts().chain(lanes.iter().map(|lane| lane.records()));
    parts.try_for_each(|records| format::decode(records, &mut visit))
}

pub(super) fn clear() {
    if is_usable() {
        LANES.iter().for_each(|shared| drain(&mut shared.lane.lock()));
        SINK.lock().history = RecentEvents::new();
        DROPPED.store(0, Relaxed);
    }
}

pub(super) fn dropped() -> u64 {
    DROPPED.load(Relaxed)
}
