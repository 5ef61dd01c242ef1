//! Hands a program back to the allocator that it would have had, if `/etc/slimguard.conf` says so.
//!
//! The first call decides, since it can come before any constructor. No second thread exists then,
//! because making one allocates. Later calls that a narrow slot serves pay nothing.

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

use super::malloc::MALLOC_ALIGN;
use super::raw::{self, Call, Function, Pending};
use super::stub::Caller;

const SERVING: u8 = 0;
const UNDECIDED: u8 = 1;
const HANDED_BACK: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(UNDECIDED);
static IS_DISPLACED: AtomicBool = AtomicBool::new(false);

macro_rules! family {
    ($($name:ident)*) => {
        /// A function of glibc's allocator, or of jemalloc, that this library displaces.
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types, dead_code, reason = "some are only names in `FAMILY`")]
        pub(crate) enum Name { $($name,)* }

        pub(crate) const FAMILY: [&str; [$(Name::$name),*].len()] = [$(stringify!($name)),*];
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
pub(crate) fn is_serving() -> bool {
    next(Name::malloc).is_none()
}

/// Whether [`is_serving`] is already known to hold.
#[inline(always)]
pub(crate) fn is_surely_serving() -> bool {
    STATE.load(Relaxed) == SERVING
}

/// Whether the program has a `free` and `realloc` of its own, or an earlier library's. It may lack
/// the functions that glibc builds on those, and ours must then be built on them too.
#[inline(always)]
pub(crate) fn is_displaced() -> bool {
    if STATE.load(Relaxed) == UNDECIDED {
        decide();
    }
    IS_DISPLACED.load(Relaxed)
}

/// The function that takes the calls of `name`, if the program is handed back.
#[cold]
#[inline(never)]
pub(crate) fn next(name: Name) -> Option<usize> {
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
    IS_DISPLACED.store(raw::is_defined_earlier("free"), Relaxed);
    if raw::read_config() {
        let table = raw::next_definitions(&FAMILY).map(|next| next.map_or(0, |next| next.address));
        // SAFETY: there is no other thread.
        if raw::with_own_data_writable(|| unsafe { NEXT.0.get().write_volatile(table) }) {
            raw::forgo_caches();
            STATE.store(HANDED_BACK, Relaxed);
        } else {
            raw::log(format_args!("can't hand this program back: mprotect was refused"));
        }
    }
}

/// Returns what the displaced function returns, if the program is handed back. A block of a named
/// heap is slimguard's even then.
macro_rules! hand_back {
    ($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $(, unless ours $block:ident)?) => {
        if !super::hand_back::is_surely_serving()
            && let Some(next) = super::hand_back::next(super::hand_back::Name::$name)
            $(&& !super::hand_back::is_ours($block))?
        {
            type Next = unsafe extern "C" fn($($type),*) $(-> $result)?;
            // SAFETY: it is a function of this name, and so has this signature and our contract.
            return unsafe { core::mem::transmute::<usize, Next>(next)($($argument),*) };
        }
    };
}

#[cold]
#[inline(never)]
pub(crate) fn is_ours(block: *mut c_void) -> bool {
    allocator::query::is_ours(block)
}

// The threads of a program that is handed back have empty lists, so the first half of each call has
// no need to ask.

/// Allocates from whichever allocator serves the program. `function` is a closure so that each entry
/// point gets a second half of its own, in which that is a constant.
#[inline(always)]
pub(crate) fn allocate(size: usize, caller: Caller, function: impl Fn() -> Function) -> *mut u8 {
    #[inline(never)]
    fn other(size: usize, caller: Caller, function: impl Fn() -> Function) -> *mut u8 {
        allocate_other(size, MALLOC_ALIGN, caller.of(function()))
    }
    match raw::allocate_narrow(size, MALLOC_ALIGN, caller.of(function())) {
        Some(block) => block.as_ptr(),
        None => other(size, caller, function),
    }
}

/// The same, with an alignment that is a power of two.
#[inline(never)]
pub(crate) fn allocate_aligned(size: usize, align: usize, call: Call) -> *mut u8 {
    let align = align.max(MALLOC_ALIGN);
    raw::allocate_narrow(size, align, call)
        .map_or_else(|| allocate_other(size, align, call), NonNull::as_ptr)
}

#[inline(always)]
fn allocate_other(size: usize, align: usize, call: Call) -> *mut u8 {
    match is_surely_serving() {
        true => raw::allocate_other(size, align, call),
        false => allocate_unsure(size, align, call),
    }
}

#[cold]
#[inline(never)]
fn allocate_unsure(size: usize, align: usize, call: Call) -> *mut u8 {
    let count = 1;
    match call.function {
        Function::Calloc => hand_back!(calloc(count: usize, size: usize) -> *mut u8),
        _ if align <= MALLOC_ALIGN => hand_back!(malloc(size: usize) -> *mut u8),
        _ => hand_back!(memalign(align: usize, size: usize) -> *mut u8),
    }
    raw::allocate_other(size, align, call)
}

/// Frees a block in whichever allocator serves the program, or does nothing for null.
///
/// # Safety
/// If `block` is a live block, nothing uses it afterwards.
#[inline(always)]
pub(crate) unsafe fn free(
    block: *mut c_void,
    size: Option<usize>,
    caller: Caller,
    function: impl Fn() -> Function,
) {
    #[inline(never)]
    fn other(
        pending: Pending,
        size: Option<usize>,
        caller: Caller,
        function: impl Fn() -> Function,
    ) {
        match is_surely_serving() {
            true => raw::free_other(pending, size, caller.of(function())),
            false => free_unsure(pending, caller.of(function()), size),
        }
    }
    // SAFETY: the contract is the same.
    if let Err(pending) = unsafe { raw::free_narrow(block.cast(), size, caller.of(function())) } {
        other(pending, size, caller, function);
    }
}

#[cold]
#[inline(never)]
fn free_unsure(pending: Pending, call: Call, size: Option<usize>) {
    let block = core::ptr::with_exposed_provenance_mut(pending.address());
    hand_back!(free(block: *mut c_void), unless ours block);
    raw::free_other(pending, size, call);
}
