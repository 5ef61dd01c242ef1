//! Each thread's state, and what threads have in common.

use core::cell::{Cell, RefCell};

use super::arenas::MAX_ARENAS;
use super::cache::{Cache, Surroundings};
use super::observer::Handle;
use super::registry::Registry;
use super::routes::WideRoutes;
use super::state::HeapState;
use crate::mode::Mode;
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::{Exclusive, Random};

static GENERAL_ONLY: AtomicU64 = AtomicU64::new(Mode::GENERAL_ONLY.0);

/// The state of the whole process.
pub(crate) struct Process {
    pub(crate) heaps: Registry,
    /// Whether the default heap has not been used, and has options only by default.
    pub(super) awaits_options: AtomicBool,
    /// The threads that have a state: in all, and in each arena.
    threads: AtomicUsize,
    arena_loads: [AtomicU32; MAX_ARENAS],
    pub(super) wide_routes: WideRoutes,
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
            wide_routes: WideRoutes::new(),
        }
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
    /// A call that finds this or `random` in use has interrupted another, and does without.
    pub(super) cache: Exclusive<Cache>,
    /// The default heap's mode, or [`GENERAL_ONLY`] while another heap is current.
    mode: Cell<&'static AtomicU64>,
    /// The bytes until the default heap's next sample. It is huge while none are counted, and
    /// negative once the call in progress is to make the sample.
    pub(super) until_sample: Cell<isize>,
    pub(super) heap: &'static HeapState,
    pub(super) process: &'static Process,
    pub(super) arena: usize,
    current: Cell<Handle>,
    /// The class and base of the last slot that it freed past its cache.
    pub(super) last_freed: Cell<(usize, usize)>,
    pub(super) random: RefCell<Random>,
    /// Random bits that are yet to be used, below a single set bit that marks their end.
    spare_bits: Cell<u64>,
}

impl Thread {
    /// A state in the arena that has the fewest.
    pub(super) fn new(process: &'static Process) -> Option<Self> {
        let (heap, random) = (process.heaps.default, RefCell::new(Random::new()?));
        let loads = process.arena_loads.iter().enumerate().take(heap.arena_count());
        let (arena, load) = loads.min_by_key(|(_, load)| load.load(Relaxed))?;
        load.fetch_add(1, Relaxed);
        process.threads.fetch_add(1, Relaxed);
        Some(Self {
            mode: Cell::new(&heap.copies.mode),
            until_sample: Cell::new(isize::MAX),
            heap,
            cache: Exclusive::new(Cache::new()),
            process,
            arena,
            current: Cell::new(Handle::DEFAULT),
            last_freed: Cell::new((0, 0)),
            random,
            spare_bits: Cell::new(0),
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
        self.spare_bits.set(0);
        self.until_sample.set(isize::MAX);
        self.with_cache(|cache, around| cache.shed(false, around));
    }

    /// A number of fewer than 32 random bits. `None` means that the generator is in use.
    #[inline(always)]
    pub(super) fn random_bits(&self, count: u32) -> Option<usize> {
        let mut spare = self.spare_bits.get();
        if spare >> count == 0 {
            spare = self.more_bits()?;
        }
        self.spare_bits.set(spare >> count);
        Some((spare - (spare >> count << count)) as usize)
    }

    #[cold]
    #[inline(never)]
    fn more_bits(&self) -> Option<u64> {
        Some(self.random.try_borrow_mut().ok()?.word() | 1 << 63)
    }

    /// Counts a small block towards the next sample, and returns whether it is that.
    #[inline(always)]
    pub(super) fn count_down(&self, size: usize) -> bool {
        self.until_sample.set(self.until_sample.get().wrapping_sub_unsigned(size));
        self.until_sample.get() < 0
    }

    /// What [`count_down`](Self::count_down) would return.
    #[inline(always)]
    pub(super) fn is_sample_due(&self, size: usize) -> bool {
        self.until_sample.get() < size as isize
    }

    /// What decides which path this thread's plain calls take.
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
        self.mode.set(if heap == Handle::DEFAULT { &self.heap.copies.mode } else { &GENERAL_ONLY });
        self.current.replace(heap)
    }

    /// `None` means that the cache is in use.
    #[inline(always)]
    pub(super) fn with_cache<T>(
        &self,
        work: impl FnOnce(&mut Cache, &mut Surroundings) -> T,
    ) -> Option<T> {
        let (mut cache, mut random) = (self.cache.borrow()?, self.random.try_borrow_mut().ok()?);
        let mut around = Surroundings {
            heap: self.heap,
            arena: self.arena,
            threads: self.process.threads.load(Relaxed),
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
