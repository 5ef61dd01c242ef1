//! Each thread's state, from its first call to its end.
//!
//! The thread's word is zero at first, and the address of its [`Thread`] once the fast path may
//! use that. Otherwise its top bit is set, and the rest is the address (while another heap is
//! current), a count of frees so far, or zero (after the thread's destructor).

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_void;
use core::mem::MaybeUninit;

use super::DEFAULT;
use super::arena::MAX_ARENAS;
use super::cache::Lists;
use super::process::{self, START};
use super::registry::Handle;
use crate::class::{CLASSES, Class};
use crate::options::Options;
use crate::random::Random;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::{self, Zeroable, store, tls};

const OFF_FAST_PATH: usize = 1 << 63;
const ENDED: usize = OFF_FAST_PATH;
/// A thread that only frees gets state after this many calls. libc frees a few blocks after the
/// last destructor has run, and state made then would never be taken back.
const FREES_WITHOUT_STATE: usize = 16;

/// Whether any thread was ever given an arena but the first.
static SEVERAL_ARENAS: AtomicBool = AtomicBool::new(false);

/// Belongs to one thread at a time, and is never freed.
#[repr(C)]
pub(crate) struct Thread {
    alone: Cell<*const core::sync::atomic::AtomicU8>,
    arena: Cell<usize>,
    /// The slots that its cache has moved, up to a limit. A later thread inherits half.
    pub(super) moved: Cell<usize>,
    current: Cell<Handle>,
    /// The class and base of the last slot that it freed in a named heap.
    pub(super) last_freed: Cell<(Class, usize)>,
    next_unused: Cell<Option<&'static Thread>>,
    random: UnsafeCell<MaybeUninit<Random>>,
    pub(super) lists: [Lists; CLASSES],
}

// SAFETY: its fields are numbers, pointers, optional references and `MaybeUninit`.
unsafe impl Zeroable for Thread {}

/// What the threads have in common. It is guarded by [`START`].
pub(super) struct Roster {
    unused: Option<&'static Thread>,
    /// How many threads each arena has.
    load: [u32; MAX_ARENAS],
}

// SAFETY: no thread uses the states on the `unused` chain.
unsafe impl Send for Roster {}

impl Roster {
    pub(super) const fn new() -> Self {
        Self { unused: None, load: [0; MAX_ARENAS] }
    }

    /// Gives this thread a state, in the arena that has the fewest.
    pub(super) fn enrol(&mut self) -> Option<&'static Thread> {
        let thread = self.unused.or_else(|| store::keep_zeroed::<Thread>(1)?.first())?;
        self.unused = thread.next_unused.take();
        let word = core::ptr::from_ref(thread) as usize;
        if !tls::watch_exit(word) {
            thread.next_unused.set(self.unused.replace(thread));
            tls::set(ENDED);
            return None;
        }
        let loads = self.load.iter().enumerate().take(DEFAULT.arena_count());
        let arena = loads.min_by_key(|&(_, load)| load).map_or(0, |(arena, _)| arena);
        self.load[arena] += 1;
        if arena != 0 {
            SEVERAL_ARENAS.store(true, Relaxed);
        }
        thread.arena.set(arena);
        thread.moved.set(thread.moved.get() / 2);
        thread.alone.set(sys::process::single_threaded_flag());
        thread.current.set(Handle::DEFAULT);
        thread.reseed();
        tls::set(word);
        Some(thread)
    }

    /// Forgets the threads that a fork left behind. Their caches may have been half changed, so
    /// the slots in them stay out of use.
    pub(super) fn after_fork_in_child(&mut self) {
        self.load = [0; MAX_ARENAS];
        if let Some(thread) = existing() {
            self.load[thread.arena() % MAX_ARENAS] = 1;
        }
    }
}

/// Whether all slots of the default heap are of its first arena. A thread can come by a block of
/// another only after the store that says otherwise.
#[inline]
pub(super) fn uses_one_arena() -> bool {
    !SEVERAL_ARENAS.load(Relaxed)
}

/// This thread's state, if it may take the fast path.
#[inline(always)]
pub(super) fn on_fast_path() -> Option<&'static Thread> {
    let word = tls::get();
    // SAFETY: such a word is the address that `enrol` stored, and `Thread` is not `Sync`.
    (word as isize > 0).then(|| unsafe { &*(word as *const Thread) })
}

fn decode(word: usize) -> Option<&'static Thread> {
    let address = word & !OFF_FAST_PATH;
    // SAFETY: as in `on_fast_path`.
    (address > FREES_WITHOUT_STATE).then(|| unsafe { &*(address as *const Thread) })
}

/// This thread's state, if it has one.
#[inline]
pub(crate) fn existing() -> Option<&'static Thread> {
    decode(tls::get())
}

/// This thread's state, which is made if need be. The first call in the process starts the
/// default heap with `options`. There is none while it is being made, or after the thread's end.
#[inline]
pub(crate) fn get(options: &Options) -> Option<&'static Thread> {
    let word = tls::get();
    decode(word).or_else(|| (word != ENDED).then(|| process::enter(options))?)
}

/// Like [`get`], for a call that frees.
#[inline]
pub(super) fn get_to_free(options: &Options) -> Option<&'static Thread> {
    let word = tls::get();
    let frees = word & !OFF_FAST_PATH;
    if word != ENDED && frees < FREES_WITHOUT_STATE && process::has_started() {
        tls::set(OFF_FAST_PATH | (frees + 1));
        return None;
    }
    get(options)
}

/// The destructor of the pthread key.
pub(crate) extern "C" fn on_exit(word: *mut c_void) {
    tls::set(ENDED);
    if let Some(thread) = decode(word as usize) {
        thread.empty_cache();
        let roster = &mut *START.lock();
        roster.load[thread.arena() % MAX_ARENAS] -= 1;
        thread.next_unused.set(roster.unused.replace(thread));
    }
}

/// Runs `work` with the thread's generator, or a new one.
#[inline]
pub(super) fn with_random<T>(thread: Option<&Thread>, work: impl FnOnce(&mut Random) -> T) -> T {
    match thread {
        Some(thread) => thread.with_random(work),
        None => work(&mut Random::new()),
    }
}

impl Thread {
    /// Whether the process is known to have no other thread, so that nothing can race with this one.
    #[inline(always)]
    pub(super) fn is_alone(&self) -> bool {
        // SAFETY: `enrol` stored a static reference.
        unsafe { &*self.alone.get() }.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(super) fn arena(&self) -> usize {
        self.arena.get()
    }

    /// `work` must not call the allocator.
    #[inline]
    pub(super) fn with_random<T>(&self, work: impl FnOnce(&mut Random) -> T) -> T {
        // SAFETY: `enrol` made the generator, and only this thread uses it, one call at a time.
        work(unsafe { (*self.random.get()).assume_init_mut() })
    }

    pub(super) fn reseed(&self) {
        // SAFETY: only this thread uses the generator, and it isn't now.
        unsafe { (*self.random.get()).write(Random::new()) };
    }

    /// The heap that this thread's plain calls allocate in.
    #[inline(always)]
    pub(crate) fn current(&self) -> Handle {
        self.current.get()
    }

    /// Changes the current heap, and returns the one before.
    pub(crate) fn set_current(&self, heap: Handle) -> Handle {
        let detour = if heap == Handle::DEFAULT { 0 } else { OFF_FAST_PATH };
        tls::set(core::ptr::from_ref(self) as usize | detour);
        self.current.replace(heap)
    }
}
