//! The list of heaps: creating, finding, resetting and destroying them.

use core::ops::Deref;

use super::thread::Thread;
use super::{DEFAULT, GATES, HeapState, Name, process};
use crate::large;
use crate::options::Options;
use crate::sync::{Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::{Guard, Link, Lock, PackedVec, store};

/// The most heaps that can exist at once, with the default one.
pub(crate) const MAX_HEAPS: usize = 1 << 14;
/// The heap of a large block whose own heap was destroyed.
pub(crate) const DESTROYED: u32 = u32::MAX;

/// The numbers of destroyed heaps, to use again.
pub(super) static REGISTRY: Lock<PackedVec<u32>> = Lock::new(PackedVec::new());
/// Heap 1 comes first.
static NAMED: [Link<HeapState>; MAX_HEAPS - 1] = [const { Link::new() }; MAX_HEAPS - 1];
static NAMED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Names a heap without pointing to it, so that a stale or wild one is harmless. It has the heap's
/// number in its low half and its generation in the high half, which makes the default heap zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(crate) u64);

impl Handle {
    pub(crate) const DEFAULT: Self = Self(0);

    /// The heap that has this number now, which may have been destroyed.
    pub(crate) fn of(id: u32) -> Self {
        let generation = state(id).map_or(0, |heap| heap.generation.load(Relaxed));
        Self(u64::from(generation) << 32 | u64::from(id))
    }
}

#[inline]
pub(crate) fn state(id: u32) -> Option<&'static HeapState> {
    match (id as usize).checked_sub(1) {
        None => Some(&DEFAULT),
        Some(position) => NAMED.get(position)?.get(),
    }
}

/// The state of every heap, destroyed ones too.
pub(super) fn states() -> impl Iterator<Item = &'static HeapState> {
    (0..=NAMED_COUNT.load(Acquire) as u32).filter_map(state)
}

/// Visits the handle of each heap that exists, with no lock held.
pub(crate) fn for_each(visit: impl FnMut(Handle)) {
    let exists = |heap: &&HeapState| heap.id == 0 || heap.generation.load(Relaxed) % 2 == 1;
    states().filter(exists).map(|heap| Handle::of(heap.id)).for_each(visit);
}

/// A heap that can't be destroyed or reset for as long as this exists. A thread has one at a time.
pub(crate) struct Entered {
    heap: &'static HeapState,
    pub(super) arena: usize,
    _gate: Option<Guard<'static, ()>>,
    /// Dropped after the gate.
    _exit: Exit,
}

/// The end of a slow path.
struct Exit;

impl Drop for Exit {
    #[inline(always)]
    fn drop(&mut self) {
        super::watch::offer_to_work();
    }
}

impl Deref for Entered {
    type Target = HeapState;
    #[inline(always)]
    fn deref(&self) -> &HeapState {
        self.heap
    }
}

impl Entered {
    pub(crate) fn handle(&self) -> Handle {
        Handle::of(self.heap.id)
    }

    /// Lets go of the heap. Its state stays readable, for a report.
    pub(crate) fn leave(self) -> &'static HeapState {
        self.heap
    }
}

/// `None` means that the heap was destroyed.
#[inline(always)]
pub(crate) fn enter(handle: Handle, thread: Option<&Thread>) -> Option<Entered> {
    let arena = thread.map_or(0, Thread::arena);
    if handle == Handle::DEFAULT {
        return Some(Entered { heap: &DEFAULT, arena, _gate: None, _exit: Exit });
    }
    enter_named(handle, arena)
}

fn enter_named(handle: Handle, arena: usize) -> Option<Entered> {
    let heap = state(handle.0 as u32)?;
    let gate = heap.gates[arena % GATES].0.lock();
    is_current(heap, handle).then(|| Entered {
        heap,
        arena: arena % heap.arena_count(),
        _gate: Some(gate),
        _exit: Exit,
    })
}

fn is_current(heap: &HeapState, handle: Handle) -> bool {
    let generation = heap.generation.load(Relaxed);
    generation % 2 == 1 && u64::from(generation) == handle.0 >> 32
}

fn close_gates(heap: &HeapState) -> [Guard<'_, ()>; GATES] {
    heap.gates.each_ref().map(|gate| gate.0.lock())
}

/// `None` means that there is no memory, or there are too many heaps. The process has started.
pub(crate) fn create(name: Name, options: &Options) -> Option<Handle> {
    let mut unused = REGISTRY.lock();
    let heap = match unused.pop() {
        Some(id) => state(id)?,
        None => add_state(&mut unused)?,
    };
    let _gates = close_gates(heap);
    heap.open(name, options, process::cpus());
    heap.generation.fetch_add(1, Relaxed);
    Some(Handle::of(heap.id))
}

fn add_state(unused: &mut PackedVec<u32>) -> Option<&'static HeapState> {
    let count = NAMED_COUNT.load(Relaxed);
    let link = NAMED.get(count)?;
    // Then destroying a heap needs no memory.
    unused.reserve(count + 1)?;
    let heap = store::keep(HeapState::new(count as u32 + 1))?;
    heap.gates.iter().for_each(|gate| gate.0.join_fork());
    heap.settings.join_fork();
    heap.growth.join_fork();
    link.set(Some(heap));
    NAMED_COUNT.store(count + 1, Release);
    Some(heap)
}

/// Frees every block of a named heap, and with `destroy`, ends it. Returns whether it existed.
///
/// # Safety
/// Nothing will use the heap's blocks again.
pub(crate) unsafe fn clear(handle: Handle, destroy: bool) -> bool {
    let Some(heap) = state(handle.0 as u32) else { return false };
    let mut unused = REGISTRY.lock();
    let _gates = close_gates(heap);
    if !is_current(heap, handle) {
        return false;
    }
    for cell in heap.cells() {
        if let Some(mut bin) = cell.bin.lock().take() {
            // SAFETY: the caller is done with the blocks, and the bin is dropped.
            unsafe { bin.shelf.unmap_regions(true, heap.terms()) };
        }
    }
    // SAFETY: the caller is done with the blocks.
    unsafe { large::free_all(heap.id, heap.mode(), DESTROYED) };
    heap.routes.iter().for_each(|route| route.store(0, Relaxed));
    heap.charged.store(0, Relaxed);
    heap.ledger.reset();
    crate::inspect::profile::heap_cleared(handle);
    if destroy {
        heap.generation.fetch_add(1, Relaxed);
        let _ = unused.push(heap.id);
    }
    true
}
