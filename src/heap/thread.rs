//! Each thread's state, and what threads have in common.

use core::cell::Cell;

use super::arenas::MAX_ARENAS;
use super::cache::Cache;
use super::observer::Handle;
use super::registry::{Entered, Registry};
use super::routes::WideRoutes;
use super::state::HeapState;
use crate::fault::Fault;
use crate::mode::Mode;
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::callbacks::ThreadState;
use crate::sys::{Borrowed, Exclusive, Random, roots};

/// In milliseconds.
pub(super) const SECOND: u64 = 1000;

/// The state of the whole process.
pub(crate) struct Process {
    pub(crate) heaps: Registry,
    /// Whether the default heap has not been used, and has options only by default.
    pub(super) awaits_options: AtomicBool,
    /// The threads that have a state: in all, and in each arena.
    threads: AtomicUsize,
    arena_loads: [AtomicU32; MAX_ARENAS],
    pub(super) wide_routes: WideRoutes,
    /// The time, in milliseconds, at which all that is free ages next.
    pub(super) next_second: AtomicU64,
}

impl Process {
    pub(super) fn new(heaps: Registry, awaits_options: bool) -> Self {
        Self {
            heaps,
            awaits_options: AtomicBool::new(awaits_options),
            threads: AtomicUsize::new(0),
            arena_loads: [const { AtomicU32::new(0) }; MAX_ARENAS],
            wide_routes: WideRoutes::new(),
            next_second: AtomicU64::new(roots::milliseconds() + SECOND),
        }
    }

    /// Holds a heap, or gives the fault of its having been destroyed.
    #[inline(always)]
    pub(crate) fn enter(&self, heap: Handle, thread: Option<&Thread>) -> Result<Entered, Fault> {
        self.heaps.enter(heap, thread.map_or(0, |thread| thread.arena)).ok_or_else(|| heap.fault())
    }

    /// Forgets the threads that a fork left behind. Their caches may have been half changed, so the
    /// slots in them stay out of use.
    pub(super) fn forget_threads_but(&self, thread: Option<&Thread>) {
        self.threads.store(thread.is_some().into(), Relaxed);
        self.arena_loads.iter().for_each(|load| load.store(0, Relaxed));
        thread.inspect(|thread| self.arena_loads[thread.arena].store(1, Relaxed));
    }
}

pub(crate) type Thread = ThreadState<Cache, PrivateState>;

/// The part of a thread's state that no other thread sees.
#[repr(C)]
pub(crate) struct PrivateState {
    /// The bytes until the default heap's next sample. It is huge while none are counted, and
    /// negative once the call in progress is to make the sample.
    pub(super) until_sample: Cell<isize>,
    pub(super) heap: &'static HeapState,
    pub(super) process: &'static Process,
    pub(super) arena: usize,
    current: Cell<Handle>,
    pub(super) random: Random,
    /// Random bits that are yet to be used, below a single set bit that marks their end.
    spare_bits: Cell<u64>,
    /// While this is not zero, the thread's new blocks are no leaks.
    pub(crate) keeps_blocks: Cell<u32>,
}

impl Thread {
    /// A new thread's state. It joins the arena that has the fewest threads.
    #[inline(always)]
    pub(super) fn new(process: &'static Process, random: Random) -> Self {
        let heap = process.heaps.default;
        let loads = process.arena_loads.iter().enumerate().take(heap.arena_count());
        let least = loads.min_by_key(|(_, load)| load.load(Relaxed));
        let arena =
            least.inspect(|(_, load)| _ = load.fetch_add(1, Relaxed)).map_or(0, |(arena, _)| arena);
        process.threads.fetch_add(1, Relaxed);
        let own = PrivateState {
            until_sample: Cell::new(isize::MAX),
            heap,
            process,
            arena,
            current: Cell::new(Handle::DEFAULT),
            random,
            spare_bits: Cell::new(0),
            keeps_blocks: Cell::new(0),
        };
        let cache = Exclusive::new(Cache::new(heap, &process.threads));
        Self { cache, own }
    }

    pub(super) fn end(&self) {
        self.with_cache(Cache::empty);
        self.heap.after_free();
        self.process.threads.fetch_sub(1, Relaxed);
        self.process.arena_loads.get(self.arena).map(|load| load.fetch_sub(1, Relaxed));
    }

    /// Gives a forked child draws of its own.
    pub(super) fn reset_in_child(&self) {
        self.spare_bits.set(0);
        self.until_sample.set(isize::MAX);
        self.with_cache(|cache| cache.flush(false));
    }

    /// A number of fewer than 32 random bits.
    #[inline(always)]
    pub(super) fn random_bits(&self, count: u32) -> usize {
        let mut spare = self.spare_bits.get();
        if spare >> count == 0 {
            spare = self.more_bits();
        }
        self.spare_bits.set(spare >> count);
        (spare - (spare >> count << count)) as usize
    }

    #[cold]
    #[inline(never)]
    fn more_bits(&self) -> u64 {
        self.random.word() | 1 << 63
    }

    /// Counts a small block towards the next sample, and returns whether it is that.
    pub(super) fn count_down(&self, size: usize) -> bool {
        self.until_sample.set(self.until_sample.get().wrapping_sub_unsigned(size));
        self.until_sample.get() < 0
    }

    /// What [`count_down`](Self::count_down) would return.
    pub(super) fn is_sample_due(&self, size: usize) -> bool {
        self.until_sample.get() < size as isize
    }

    /// Copies the default heap's mode into the cache, where the cached path reads it. While another heap is
    /// current, the cache gets a mode that sends every call to the general path.
    pub(super) fn copy_mode(&self) {
        let is_default = self.current() == Handle::DEFAULT;
        self.cache.set_mode(|| if is_default { self.heap.mode() } else { Mode::GENERAL_ONLY });
    }

    /// Empties the cache, if it has been asked for.
    #[inline(always)]
    pub(super) fn answer(&self) {
        if self.cache.answer() {
            self.give_up_cache();
        }
    }

    /// Borrows the cache without emptying it, even if it has been asked for.
    pub(super) fn keep_cache(&self) -> Option<Borrowed<'_, Cache>> {
        if self.cache.answer() {
            self.copy_mode();
        }
        self.cache.borrow()
    }

    #[cold]
    fn give_up_cache(&self) {
        self.copy_mode();
        self.cache.borrow().into_iter().for_each(|mut cache| cache.empty());
    }

    /// The heap that this thread's plain calls allocate in.
    pub(super) fn current(&self) -> Handle {
        self.current.get()
    }

    /// Changes the current heap, and returns the one before.
    pub(super) fn set_current(&self, heap: Handle) -> Handle {
        let before = self.current.replace(heap);
        self.copy_mode();
        before
    }

    /// Runs `work` on the cache. `None` means that a signal interrupted a call that is using it.
    pub(super) fn with_cache<T>(&self, work: impl FnOnce(&mut Cache) -> T) -> Option<T> {
        self.answer();
        Some(work(&mut *self.cache.borrow()?))
    }
}

#[cfg(test)]
mod tests;
