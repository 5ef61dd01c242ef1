//! The roots of all the allocator's state.
//!
//! What never changes is on a page of the library's that is read-only after start-up. The rest is
//! in one metadata mapping, and so at a random address between guard pages.

use core::mem::transmute;
use core::sync::atomic::{self, AtomicBool, AtomicU8, AtomicU64};

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use super::callbacks::{Callbacks, HeapFloor, Process};
use super::cell::{Link, Zeroable};
use super::hash::Keys;
use super::host;
use super::lock::Lock;
use super::memory::{self, Access};
use super::{ClockFunction, metadata, process};
use crate::sync::{Acquire, AtomicPtr, AtomicUsize, Relaxed, Release};

/// Whether `memset`, `memmove` and `memcmp` may be the C library's checked ones.
pub(super) const HAS_CHECKED_COPIES: bool = cfg!(feature = "_capi");

/// It fills the largest page that the processor may have.
#[repr(C)]
#[cfg_attr(target_arch = "x86_64", repr(align(4096)))]
#[cfg_attr(not(target_arch = "x86_64"), repr(align(65536)))]
struct Roots {
    /// These five are written before `hidden`, and only read after it. The keys are the canaries'.
    keys: Keys,
    has_aes: AtomicBool,
    single_threaded: atomic::AtomicPtr<AtomicU8>,
    clock: atomic::AtomicPtr<()>,
    /// libc's own `memset`, `memmove` and `memcmp`, where this library exports checked ones.
    unchecked: [atomic::AtomicPtr<()>; 3],
    hidden: AtomicPtr<u8>,
    /// The page map of regions. It is never null, so that a lookup need not ask whether anything has started.
    regions: AtomicPtr<u8>,
}

/// Stands for the page map of regions until start-up, and stays zero.
static NO_REGIONS: [atomic::AtomicUsize; part::REGION_MAP.1 / 8] =
    [const { atomic::AtomicUsize::new(0) }; part::REGION_MAP.1 / 8];

/// Stands for libc's flag where there is none.
static MAY_HAVE_THREADS: AtomicU8 = AtomicU8::new(0);

static ROOTS: Roots = Roots {
    keys: Keys([const { AtomicU64::new(0) }; 22]),
    has_aes: AtomicBool::new(false),
    single_threaded: atomic::AtomicPtr::new((&raw const MAY_HAVE_THREADS).cast_mut()),
    clock: atomic::AtomicPtr::new(core::ptr::null_mut()),
    unchecked: [
        atomic::AtomicPtr::new(libc::memset as _),
        atomic::AtomicPtr::new(libc::memmove as _),
        atomic::AtomicPtr::new(libc::memcmp as _),
    ],
    hidden: AtomicPtr::new(core::ptr::null_mut()),
    regions: AtomicPtr::new((&raw const NO_REGIONS).cast_mut().cast()),
};
static STARTING: Lock<()> = Lock::new(());

/// The pieces of the hidden mapping, each as its offset and length.
pub(super) mod part {
    pub(in crate::sys) const BEACON: (usize, usize) = (0, 384);
    pub(in crate::sys) const DRAWS: (usize, usize) = (384, 192);
    pub(in crate::sys) const PROCESS: (usize, usize) = (576, 64);
    pub(in crate::sys) const STORE: (usize, usize) = (640, 320);
    pub(in crate::sys) const THREADS: (usize, usize) = (960, 576);
    pub(in crate::sys) const CELLS: (usize, usize) = (1536, 64);
    pub(in crate::sys) const PLACEMENT: (usize, usize) = (1600, 2624);
    pub(in crate::sys) const REGION_MAP: (usize, usize) = (4224, 64 << 10);
    pub(in crate::sys) const LARGE_INDEX: (usize, usize) = (69 << 10, 65 << 10);
    pub(super) const END: usize = 134 << 10;
}

/// A type whose one value is in the hidden mapping.
///
/// # Safety
/// No other type has the same part.
pub(super) unsafe trait Rooted: Zeroable + Sync + Sized + 'static {
    const PART: (usize, usize);
}

/// What all random generators come from.
pub(super) struct Draws {
    pub(super) keys: Keys,
    /// How many there have been.
    pub(super) generators: AtomicUsize,
}

// SAFETY: it holds numbers.
unsafe impl Zeroable for Draws {}
// SAFETY: the part is its own.
unsafe impl Rooted for Draws {
    const PART: (usize, usize) = part::DRAWS;
}
// SAFETY: likewise.
unsafe impl Rooted for Link<Process> {
    const PART: (usize, usize) = part::PROCESS;
}

/// `None` before start-up.
pub(super) fn get<T: Rooted>() -> Option<&'static T> {
    const { assert!(size_of::<T>() <= T::PART.1 && T::PART.0 % align_of::<T>() == 0) };
    let hidden = ROOTS.hidden.load(Acquire);
    // SAFETY: the mapping is never unmapped, and this part started as zeros and holds only a `T`.
    (!hidden.is_null()).then(|| unsafe { &*hidden.add(T::PART.0).cast::<T>() })
}

/// `None` means that there is no memory to start.
pub(super) fn get_or_start<T: Rooted>() -> Option<&'static T> {
    get().or_else(|| start().and_then(|()| get()))
}

/// As [`get`] for the page map of regions, but it gives an empty one before start-up.
#[inline(always)]
pub(super) fn region_map<T: Rooted>() -> &'static T {
    const {
        assert!(
            T::PART.0 == part::REGION_MAP.0
                && size_of::<T>() <= part::REGION_MAP.1
                && align_of::<T>() <= 8
        )
    };
    // SAFETY: it points to that part of the hidden mapping, or to as many zeros.
    unsafe { &*ROOTS.regions.load(Acquire).cast() }
}

/// The heap floor's state, once it has been set.
pub(crate) fn process() -> Option<&'static Process> {
    get::<Link<Process>>()?.get()
}

pub(crate) fn set_process(process: &'static Process) {
    get_or_start::<Link<Process>>().inspect(|link| link.set(Some(process)));
}

/// The keys of the canaries. They are set before any block exists.
pub(super) fn keys() -> &'static Keys {
    &ROOTS.keys
}

/// libc's own `memset`, which doesn't ask for a live block.
#[inline(always)]
pub(super) fn unchecked_memset() -> unsafe extern "C" fn(*mut u8, i32, usize) -> *mut u8 {
    // SAFETY: it is always a function of that name.
    unsafe { transmute(ROOTS.unchecked[0].load(Relaxed)) }
}

/// libc's own `memmove`, which doesn't ask for a live block.
#[inline(always)]
pub(super) fn unchecked_memmove() -> unsafe extern "C" fn(*mut u8, *const u8, usize) -> *mut u8 {
    // SAFETY: it is always a function of that name.
    unsafe { transmute(ROOTS.unchecked[1].load(Relaxed)) }
}

/// libc's own `memcmp`, which doesn't ask for a live block.
#[inline(always)]
pub(super) fn unchecked_memcmp() -> unsafe extern "C" fn(*const u8, *const u8, usize) -> i32 {
    // SAFETY: it is always a function of that name.
    unsafe { transmute(ROOTS.unchecked[2].load(Relaxed)) }
}

/// Whether the processor has AES. It is false if there is no memory to start.
pub(crate) fn has_aes() -> bool {
    get_or_start::<Draws>().is_some() && ROOTS.has_aes.load(Relaxed)
}

/// Whether the process is known to have no other thread, so that nothing can race with this one.
#[inline(always)]
pub(super) fn is_single_threaded() -> bool {
    // SAFETY: it always points to a static.
    unsafe { &*ROOTS.single_threaded.load(Relaxed) }.load(Relaxed) != 0
}

/// The time, to within some milliseconds. It never takes a system call, and where it would, or before
/// start-up, it stands still at zero.
#[inline(always)]
pub(crate) fn milliseconds() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it is null or such a function, which writes only the time.
    unsafe {
        let clock: Option<ClockFunction> = transmute(ROOTS.clock.load(Relaxed));
        clock.map(|read| read(libc::CLOCK_MONOTONIC_COARSE, &mut now));
    }
    (now.tv_sec as u64).wrapping_mul(1000).wrapping_add(u64::from(now.tv_nsec as u32) / 1_000_000)
}

/// A random address in the middle of the address space, at a multiple of `step`. The ends are left
/// to programs that want low addresses, and to `mmap`.
pub(super) fn random_address(word: u64, step: usize) -> usize {
    let steps = process::stack_top().min(1 << 48) / step;
    ((steps / 8).max(1) + ((u128::from(word) * (steps * 3 / 4) as u128) >> 64) as usize) * step
}

/// The kernel is asked for randomness only here, because a sandbox may forbid it later.
#[cold]
fn start() -> Option<()> {
    let _starting = STARTING.lock_unless_held()?;
    if !ROOTS.hidden.load(Acquire).is_null() {
        return Some(());
    }
    let (mut random, page) = (ChaCha8Rng::from_seed(process::random_seed()), process::page_size());
    metadata::start_at(random_address(random.next_u64(), page));
    let hidden = metadata::map_metadata(part::END)?;
    ROOTS.keys.replace(&mut random);
    // SAFETY: that part is zeroed, and holds nothing else.
    unsafe { hidden.add(part::DRAWS.0).cast::<Draws>().as_ref() }.keys.replace(&mut random);
    ROOTS.has_aes.store(host::has_aes(), Relaxed);
    let flag = process::single_threaded_flag().unwrap_or(&MAY_HAVE_THREADS);
    ROOTS.single_threaded.store(core::ptr::from_ref(flag).cast_mut(), Relaxed);
    ROOTS.clock.store(host::clock().map_or(core::ptr::null_mut(), |f| f as _), Relaxed);
    for (root, name) in ROOTS.unchecked.iter().zip(["memset", "memmove", "memcmp"]) {
        if HAS_CHECKED_COPIES && let Some(address) = HeapFloor::libc_function(name) {
            root.store(address as _, Relaxed);
        }
    }
    ROOTS.regions.store(hidden.as_ptr().wrapping_add(part::REGION_MAP.0), Release);
    ROOTS.hidden.store(hidden.as_ptr(), Release);
    // SAFETY: nothing writes to it again.
    unsafe { make_read_only(&ROOTS) };
    Some(())
}

/// Makes a static read-only, if it fills whole pages and the system allows.
///
/// # Safety
/// Nothing writes to it again.
pub unsafe fn make_read_only<T>(value: &'static T) {
    let (start, len) = (core::ptr::from_ref(value).addr(), size_of::<T>());
    if (start | len).is_multiple_of(process::page_size()) {
        // SAFETY: the pages hold nothing else.
        unsafe { memory::protect(start, len, Access::Read) };
    }
}
