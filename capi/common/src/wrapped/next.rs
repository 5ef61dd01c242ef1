//! The table of the functions that the wrappers pass their calls on to.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};

use allocator::raw;

use super::fallbacks;
use super::list::{Id, NAMES};

/// `check_copies`, in the form that each call reads. The fields are zero until the library's constructor has run, and calls then take the longer way.
#[repr(C)]
pub(crate) struct CopySettings {
    /// A copy of fewer bytes needs no check of its source, and may skip libc.
    pub(crate) quick_below: AtomicUsize,
    /// Where the part of the main stack starts that is always mapped.
    pub(crate) first_stack: AtomicUsize,
    pub(crate) level: AtomicU8,
}

/// The table fills the largest page that the processor may have, which is read-only after start-up.
#[repr(C)]
#[cfg_attr(target_arch = "x86_64", repr(align(4096)))]
#[cfg_attr(not(target_arch = "x86_64"), repr(align(65536)))]
pub(crate) struct Table {
    pub(crate) copies: CopySettings,
    next: [AtomicUsize; NAMES.len()],
    /// Whether that is another library's function, which expects to see every call.
    is_wrapped: [AtomicBool; NAMES.len()],
    /// libc's own [`PRINTERS`].
    printers: [AtomicUsize; 2],
}

pub(crate) static TABLE: Table = Table {
    copies: CopySettings {
        quick_below: AtomicUsize::new(0),
        first_stack: AtomicUsize::new(0),
        level: AtomicU8::new(0),
    },
    next: [const { AtomicUsize::new(0) }; NAMES.len()],
    is_wrapped: [const { AtomicBool::new(false) }; NAMES.len()],
    printers: [const { AtomicUsize::new(0) }; 2],
};

/// What every checked form of `sprintf` is made of. Another library's `vsnprintf` would not have got its call.
const PRINTERS: [&str; 2] = ["vsnprintf", "__vsnprintf_chk"];

const EMPTY: u8 = 0;
const FILLING: u8 = 1;
const FULL: u8 = 2;
static STATE: AtomicU8 = AtomicU8::new(EMPTY);

/// The function that takes a call from ours, if it is already known.
#[inline(always)]
pub(crate) fn known_next(id: usize) -> Option<usize> {
    Some(TABLE.next[id].load(Relaxed)).filter(|&address| address != 0)
}

/// The function that takes a call from ours.
///
/// # Safety
/// `F` is the type of a pointer to that function, or an address.
#[inline(always)]
pub(crate) unsafe fn next<F: Copy>(id: usize) -> F {
    // SAFETY: as the caller promised.
    unsafe { core::mem::transmute_copy(&known_next(id).unwrap_or_else(|| find(id))) }
}

/// libc's own `vsnprintf`, or its fortified form.
pub(crate) fn printer(is_fortified: bool) -> Option<usize> {
    let which = usize::from(is_fortified);
    let known = Some(TABLE.printers[which].load(Relaxed)).filter(|&address| address != 0);
    known.or_else(|| raw::libc_definition(PRINTERS[which]))
}

pub(crate) fn is_wrapped(id: usize) -> bool {
    fill();
    TABLE.is_wrapped[id].load(Relaxed)
}

/// Another library's constructor may call before ours has run, and filling the table makes copies itself.
#[cold]
#[inline(never)]
fn find(id: usize) -> usize {
    fill();
    let found = known_next(id).or_else(|| fallbacks::before_start(id));
    found.or_else(|| raw::next_definition(NAMES[id])).unwrap_or_else(|| {
        raw::log(format_args!("libc has no {}", NAMES[id]));
        // SAFETY: it has no preconditions.
        unsafe { libc::abort() }
    })
}

fn is_relocated() -> bool {
    static POINTER: AtomicPtr<AtomicU8> = AtomicPtr::new((&raw const STATE).cast_mut());
    core::ptr::eq(core::hint::black_box(&POINTER).load(Relaxed), &STATE)
}

fn fill() {
    if STATE.load(Acquire) != EMPTY
        || !is_relocated()
        || STATE.compare_exchange(EMPTY, FILLING, Relaxed, Relaxed).is_err()
    {
        return;
    }
    for (id, found) in raw::next_definitions(&NAMES).into_iter().enumerate() {
        TABLE.is_wrapped[id].store(found.is_some_and(|it| !it.is_libcs), Relaxed);
        let address = found.map(|it| it.address).or_else(|| fallbacks::for_missing(id));
        TABLE.next[id].store(address.unwrap_or(0), Relaxed);
    }
    for (printer, name) in TABLE.printers.iter().zip(PRINTERS) {
        printer.store(raw::libc_definition(name).unwrap_or(0), Relaxed);
    }
    // Our `memcpy` also stands for glibc's oldest version, which allows overlap.
    let [memcpy, memmove] = [Id::memcpy as usize, Id::memmove as usize];
    if !is_wrapped(memcpy) && !is_wrapped(memmove) {
        TABLE.next[memcpy].store(TABLE.next[memmove].load(Relaxed), Relaxed);
    }
    STATE.store(FULL, Release);
}

/// Completes the table, once the heap has its options, and makes it read-only.
pub(crate) fn seal(set_copies: fn(&CopySettings)) {
    fill();
    // A thread that an earlier constructor started may be filling it.
    while STATE.load(Acquire) != FULL {
        core::hint::spin_loop();
    }
    set_copies(&TABLE.copies);
    // SAFETY: the table's pages hold nothing else, and nothing writes to them again.
    unsafe { raw::make_read_only(&TABLE) };
}
