//! Each thread's state, and what threads have in common.

use core::cell::{Cell, RefCell};

use super::arenas::MAX_ARENAS;
use super::cache::{Cache, Surroundings};
use super::observer::Handle;
use super::registry::Registry;
use super::state::HeapState;
use crate::mode::Mode;
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::Random;

static DETOUR: AtomicU64 = AtomicU64::new(Mode::DETOUR.0);

/// The state of the whole process.
pub(crate) struct Process {
    pub(crate) heaps: Registry,
    /// Whether the default heap has not been used, and has options only by default.
    pub(super) awaits_options: AtomicBool,
    /// The threads that have a state: in all, and in each arena.
    threads: AtomicUsize,
    arena_loads: [AtomicU32; MAX_ARENAS],
    /// Whether any thread was ever given an arena but the first. A thread can come by a block of
    /// another arena only after the store that says so.
    has_several_arenas: AtomicBool,
}

impl Process {
    pub(super) fn new(heaps: Registry, awaits_options: bool) -> Self {
        let (threads, arena_loads) =
            (AtomicUsize::new(0), [const { AtomicU32::new(0) }; MAX_ARENAS]);
        Self {
            heaps,
            awaits_options: AtomicBool::new(awaits_options),
            threads,
            arena_loads,
            has_several_arenas: AtomicBool::new(false),
        }
    }

    pub(super) fn note_several_arenas(&self) {
        self.has_several_arenas.store(true, Relaxed);
    }

    /// Forgets the threads that a fork left behind. Their caches may have been half changed, so the
    /// slots in them stay out of use.
    pub(super) fn forget_threads_but(&self, thread: Option<&Thread>) {
        self.threads.store(thread.is_some().into(), Relaxed);
        let is_own = |arena| thread.is_some_and(|thread| thread.arena == arena);
        self.arena_loads
            .iter()
            .enumerate()
            .for_each(|(arena, load)| load.store(is_own(arena).into(), Relaxed));
    }
}

#[repr(C)]
pub(crate) struct Thread {
    /// The default heap's mode, or [`DETOUR`] while another heap is current.
    mode: Cell<&'static AtomicU64>,
    /// The bytes until the default heap's next sample. It is huge while none are counted.
    pub(super) until_sample: Cell<usize>,
    pub(super) heap: &'static HeapState,
    /// A call that finds it in use has interrupted another, and does without.
    pub(super) cache: RefCell<Cache>,
    pub(super) process: &'static Process,
    pub(super) arena: usize,
    current: Cell<Handle>,
    /// The class and base of the last slot that it freed past its cache.
    pub(super) last_freed: Cell<(usize, usize)>,
    random: RefCell<Random>,
}

impl Thread {
    /// A state in the arena that has the fewest.
    pub(super) fn new(process: &'static Process) -> Option<Self> {
        let (heap, random) = (process.heaps.default, RefCell::new(Random::new()?));
        let loads = process.arena_loads.iter().enumerate().take(heap.arena_count());
        let (arena, load) = loads.min_by_key(|(_, load)| load.load(Relaxed))?;
        load.fetch_add(1, Relaxed);
        process.threads.fetch_add(1, Relaxed);
        if arena != 0 {
            process.note_several_arenas();
        }
        Some(Self {
            mode: Cell::new(&heap.copies.mode),
            until_sample: Cell::new(usize::MAX),
            heap,
            cache: RefCell::new(Cache::new()),
            process,
            arena,
            current: Cell::new(Handle::DEFAULT),
            last_freed: Cell::new((0, 0)),
            random,
        })
    }

    pub(super) fn end(&self) {
        self.with_cache(Cache::empty);
        self.heap.after_free();
        self.process.threads.fetch_sub(1, Relaxed);
        self.process.arena_loads.get(self.arena).map(|load| load.fetch_sub(1, Relaxed));
    }

    /// Gives a forked child draws of its own.
    pub(super) fn start_afresh(&self) {
        if let (Ok(mut random), Some(new)) = (self.random.try_borrow_mut(), Random::new()) {
            *random = new;
        }
        self.until_sample.set(usize::MAX);
        self.with_cache(|cache, around| cache.shed(false, around));
    }

    /// What decides which copy of the steps this thread's plain calls take.
    #[inline(always)]
    pub(super) fn mode(&self) -> Mode {
        Mode(self.mode.get().load(Relaxed))
    }

    /// The heap that this thread's plain calls allocate in.
    pub(super) fn current(&self) -> Handle {
        self.current.get()
    }

    /// Changes the current heap, and returns the one before.
    pub(super) fn set_current(&self, heap: Handle) -> Handle {
        self.mode.set(if heap == Handle::DEFAULT { &self.heap.copies.mode } else { &DETOUR });
        self.current.replace(heap)
    }

    /// `None` means that the cache is in use.
    #[inline]
    pub(super) fn with_cache<T>(
        &self,
        work: impl FnOnce(&mut Cache, &mut Surroundings) -> T,
    ) -> Option<T> {
        let (mut cache, mut random) =
            (self.cache.try_borrow_mut().ok()?, self.random.try_borrow_mut().ok()?);
        let mut around = Surroundings {
            heap: self.heap,
            arena: self.arena,
            threads: self.process.threads.load(Relaxed),
            has_several_arenas: self.process.has_several_arenas.load(Relaxed),
            random: &mut random,
        };
        Some(work(&mut cache, &mut around))
    }
}

/// Runs `work` with the thread's generator, or a new one. `None` means that there is neither.
#[inline(always)]
pub(super) fn with_random<T>(
    thread: Option<&Thread>,
    work: impl FnOnce(&mut Random) -> T,
) -> Option<T> {
    let (mut own, mut spare) =
        (thread.and_then(|thread| thread.random.try_borrow_mut().ok()), None);
    Some(work(match &mut own {
        Some(own) => own,
        None => spare.insert(Random::new()?),
    }))
}
