//! The list of heaps: creating, finding, resetting and destroying them.

use core::ops::Deref;

use super::observer::{Handle, Inspector, Observer};
use super::state::{GATES, HeapState, Name};
use crate::options::Options;
use crate::sync::{Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::{self, Abandoned, AnyLock, Link, Lock, LockGuard, PackedVec, store};

/// The most heaps that can exist at once, with the default one.
pub(crate) const MAX_HEAPS: usize = 1 << 15;

pub(crate) struct Registry {
    pub(super) default: &'static HeapState,
    /// The CPUs that the process could use when it started.
    pub(super) cpus: usize,
    /// By number. It is made with the first named heap.
    pub(super) named: Link<[Link<HeapState>; MAX_HEAPS]>,
    pub(super) named_count: AtomicUsize,
    /// The numbers of destroyed heaps, to use again.
    pub(super) unused: Lock<PackedVec<u32>>,
}

/// A heap that can't be destroyed or reset for as long as this exists. A thread has one at a time.
pub(crate) struct Entered {
    pub(super) heap: &'static HeapState,
    pub(super) arena: usize,
    _gate: Option<LockGuard<'static, ()>>,
}

impl Deref for Entered {
    type Target = HeapState;
    fn deref(&self) -> &HeapState {
        self.heap
    }
}

impl Entered {
    /// Lets go of the heap. Its state stays readable, for a report.
    pub(super) fn leave(self) -> &'static HeapState {
        self.heap
    }
}

fn is_current(heap: &HeapState, handle: Handle) -> bool {
    heap.generation.load(Relaxed) % 2 == 1 && heap.handle() == handle
}

fn close_gates(heap: &HeapState) -> [LockGuard<'_, ()>; GATES] {
    heap.gates.each_ref().map(|gate| gate.0.lock())
}

impl Registry {
    pub(super) fn new(default: &'static HeapState, cpus: usize) -> Self {
        let unused = Lock::new(PackedVec::new());
        Self { default, cpus, named: Link::new(), named_count: AtomicUsize::new(0), unused }
    }

    pub(crate) fn state(&self, id: u32) -> Option<&'static HeapState> {
        if id == 0 { Some(self.default) } else { self.named.get()?.get(id as usize)?.get() }
    }

    /// The state of every heap, destroyed ones too.
    fn states(&self) -> impl Iterator<Item = &'static HeapState> {
        (0..=self.named_count.load(Acquire) as u32).filter_map(|id| self.state(id))
    }

    /// The heaps that exist.
    pub(crate) fn handles(&self) -> impl Iterator<Item = Handle> {
        let exists = |heap: &&HeapState| heap.id == 0 || heap.generation.load(Relaxed) % 2 == 1;
        self.states().filter(exists).map(HeapState::handle)
    }

    pub(super) fn for_each_lock(&self, visit: &mut dyn FnMut(&dyn AnyLock)) {
        visit(&self.unused);
        self.states().for_each(|heap| heap.for_each_lock(visit));
        self.default.large.locks().into_iter().for_each(visit);
    }

    /// A heap that exists now, without holding it.
    pub(super) fn peek(&self, handle: Handle) -> Option<&'static HeapState> {
        self.state(handle.0 as u32)
            .filter(|heap| handle == Handle::DEFAULT || is_current(heap, handle))
    }

    /// `arena` is the thread's in the default heap. `None` means that the heap was destroyed.
    #[inline(always)]
    pub(super) fn enter(&self, handle: Handle, arena: usize) -> Option<Entered> {
        if handle == Handle::DEFAULT {
            return Some(Entered { heap: self.default, arena, _gate: None });
        }
        let heap = self.state(handle.0 as u32)?;
        // If a signal interrupted this thread inside the gate, that hold serves this call too.
        let gate = heap.gates[arena % GATES].0.lock_unless_held();
        let arena = arena % heap.arena_count();
        is_current(heap, handle).then_some(Entered { heap, arena, _gate: gate })
    }

    /// `None` means that there is no memory, or there are too many heaps.
    pub(crate) fn create(&self, name: Name, options: &Options) -> Option<Handle> {
        let mut unused = self.unused.lock_unless_held()?;
        let heap = match unused.pop() {
            Some(id) => self.state(id)?,
            None => self.add_state(&mut unused)?,
        };
        let _gates = close_gates(heap);
        heap.open(name, options, self.cpus);
        heap.generation.fetch_add(1, Relaxed);
        Some(heap.handle())
    }

    fn add_state(&self, unused: &mut LockGuard<PackedVec<u32>>) -> Option<&'static HeapState> {
        let id = self.named_count.load(Relaxed) + 1;
        let link = store::get_or_zeroed(&self.named)?.get(id)?;
        // Then destroying a heap needs no memory.
        unused.reserve(id)?;
        let heap = HeapState::new(id as u32, self.default.large)?;
        heap.for_each_lock(&mut |lock| unused.extend_fork_to(lock));
        link.set(Some(heap));
        self.named_count.store(id, Release);
        Some(heap)
    }

    /// Frees every block of a named heap, and with `destroy`, ends it. Returns whether it existed.
    ///
    /// `finish_calls` runs first, to do any frees of the heap's blocks that a fork has postponed.
    pub(crate) fn clear(
        &self,
        handle: Handle,
        abandoned: &Abandoned,
        destroy: bool,
        finish_calls: fn(),
    ) -> bool {
        let Some(heap) = self.state(handle.0 as u32) else { return false };
        let is_interrupted = heap.gates.iter().any(|gate| gate.0.is_held_here());
        if !is_interrupted {
            finish_calls();
        }
        let Some(mut unused) = self.unused.lock_unless_held().filter(|_| !is_interrupted) else {
            // A signal handler is ending the process, so the blocks may as well stay.
            return true;
        };
        let _gates = close_gates(heap);
        if !is_current(heap, handle) {
            return false;
        }
        let bins = heap.arenas.cells(None).filter_map(|cell| cell.lock().take());
        bins.for_each(|bin| bin.abandon(abandoned));
        if heap.ledger.large_peak() > 0 {
            let owned = sys::large::entries().filter_map(|entry| entry.abandon(abandoned));
            owned.for_each(|large| heap.large.free(large));
        }
        heap.forget_routes();
        heap.charged.store(0, Relaxed);
        heap.ledger.reset();
        Inspector::heap_cleared(handle);
        if destroy {
            heap.generation.fetch_add(1, Relaxed);
            let _ = unused.push(heap.id);
        }
        true
    }
}

#[cfg(test)]
mod tests;
