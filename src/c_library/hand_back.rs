//! Hands a program back to the allocator that it would have had, if `/etc/slimguard.conf` says so.
//!
//! The first call decides, since it can come before any constructor. No second thread exists then,
//! because making one allocates. Later calls that a narrow slot serves pay nothing.

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

use crate::heap::CACHES_ARE_DISABLED;
use crate::loader::{lookup, pages};
use crate::{raw, startup};

const SERVING: u8 = 0;
const UNDECIDED: u8 = 1;
const HANDED_BACK: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(UNDECIDED);
static IS_DISPLACED: AtomicBool = AtomicBool::new(false);

macro_rules! family {
    ($($name:ident)*) => {
        /// A function of glibc's allocator, or of jemalloc, that this library displaces.
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types, missing_docs, reason = "each is named as its function")]
        pub enum Name { $($name,)* }

        pub(super) const FAMILY: [&str; [$(Name::$name),*].len()] = [$(stringify!($name)),*];
    };
}

family! {
    malloc free calloc realloc memalign malloc_usable_size
    aligned_alloc posix_memalign valloc pvalloc reallocarray cfree free_sized free_aligned_sized
    mallinfo mallinfo2 malloc_trim malloc_stats malloc_info mallopt
    __libc_malloc __libc_free __libc_calloc __libc_realloc __libc_memalign __libc_valloc
    __libc_pvalloc __libc_mallinfo __libc_mallopt
    mallocx rallocx xallocx sallocx dallocx sdallocx nallocx
}

struct Table(UnsafeCell<[usize; FAMILY.len()]>);

// SAFETY: it is written once, before the process has a second thread.
unsafe impl Sync for Table {}

/// The displaced functions, or zeros. It is read-only, or it would be the target that
/// `__free_hook` was.
#[unsafe(link_section = ".data.rel.ro.slimguard_next")]
static NEXT: Table = Table(UnsafeCell::new([0; FAMILY.len()]));

/// Whether this program's `malloc` is slimguard's.
pub fn is_serving() -> bool {
    next(Name::malloc).is_none()
}

/// Whether [`is_serving`] is already known to hold.
#[inline(always)]
pub fn is_surely_serving() -> bool {
    STATE.load(Relaxed) == SERVING
}

/// Whether the program has a `free` and `realloc` of its own, or an earlier library's. It may lack
/// the functions that glibc builds on those, and ours must then be built on them too.
#[inline(always)]
pub fn is_displaced() -> bool {
    if STATE.load(Relaxed) == UNDECIDED {
        decide();
    }
    IS_DISPLACED.load(Relaxed)
}

/// The function that takes the calls of `name`, if the program is handed back.
#[cold]
#[inline(never)]
pub fn next(name: Name) -> Option<usize> {
    if STATE.load(Relaxed) == UNDECIDED {
        decide();
    }
    // SAFETY: the table is not being written.
    Some(unsafe { (*NEXT.0.get())[name as usize] }).filter(|&address| address != 0)
}

#[cold]
#[inline(never)]
fn decide() {
    // A library that wraps a function of libc's may allocate meanwhile.
    STATE.store(SERVING, Relaxed);
    IS_DISPLACED.store(lookup::is_defined_earlier("free"), Relaxed);
    if startup::read_config() {
        let table =
            lookup::next_definitions(&FAMILY).map(|next| next.map_or(0, |next| next.address));
        // SAFETY: there is no other thread.
        if pages::with_own_data_writable(|| unsafe { NEXT.0.get().write_volatile(table) }) {
            CACHES_ARE_DISABLED.store(true, Relaxed);
            STATE.store(HANDED_BACK, Relaxed);
        } else {
            raw::log(format_args!("can't hand this program back: mprotect was refused"));
        }
    }
}

/// Returns what the displaced function returns, if the program is handed back. A block of a named
/// heap is slimguard's even then.
#[macro_export]
#[doc(hidden)]
macro_rules! hand_back {
    ($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $(, unless ours $block:ident)?) => {
        if !$crate::c_library::hand_back::is_surely_serving()
            && let Some(next) = $crate::c_library::hand_back::next($crate::c_library::hand_back::Name::$name)
            $(&& !$crate::c_library::hand_back::is_ours($block))?
        {
            type Next = unsafe extern "C" fn($($type),*) $(-> $result)?;
            // SAFETY: it is a function of this name, and so has this signature and our contract.
            return unsafe { core::mem::transmute::<usize, Next>(next)($($argument),*) };
        }
    };
}

/// Whether a block lies in memory of slimguard's.
#[cold]
#[inline(never)]
pub fn is_ours(block: *mut c_void) -> bool {
    crate::query::is_ours(block)
}
