//! glibc's additions to the `malloc` family. They describe all of slimguard's heaps together.
#![allow(missing_docs, reason = "glibc's manual describes them")]

use core::ffi::c_int;

use super::stream::Stream;
use crate::inspect::stats::{self, glibc};
use crate::raw;
use crate::sys::fail;

/// `struct mallinfo` and `struct mallinfo2`, which differ in the type of their fields.
#[repr(C)]
pub struct Mallinfo<T> {
    arena: T,
    ordblks: T,
    smblks: T,
    hblks: T,
    hblkhd: T,
    usmblks: T,
    fsmblks: T,
    uordblks: T,
    fordblks: T,
    keepcost: T,
}

/// As in glibc, slots in a thread's cache count as used, and large blocks are apart from the
/// "arena". The fields about glibc's own lists are zero.
pub(super) fn describe<T>(field: impl Fn(usize) -> T) -> Mallinfo<T> {
    let totals = stats::totals();
    let arena = totals.resident_bytes.saturating_sub(totals.large_bytes).max(totals.small_bytes);
    Mallinfo {
        arena: field(arena),
        ordblks: field(0),
        smblks: field(0),
        hblks: field(totals.large_blocks),
        hblkhd: field(totals.large_bytes),
        usmblks: field(0),
        fsmblks: field(0),
        uordblks: field(totals.small_bytes),
        fordblks: field(arena - totals.small_bytes),
        keepcost: field(0),
    }
}

pub fn mallinfo2() -> Mallinfo<usize> {
    hand_back!(mallinfo2() -> Mallinfo<usize>);
    describe(|figure| figure)
}

/// Figures wrap around as glibc's do, since programs subtract them or read them as unsigned.
pub fn mallinfo() -> Mallinfo<c_int> {
    hand_back!(mallinfo() -> Mallinfo<c_int>);
    describe(|figure| figure as c_int)
}

/// There is no top of the heap to leave `pad` bytes at.
pub fn malloc_trim(pad: usize) -> c_int {
    hand_back!(malloc_trim(pad: usize) -> c_int);
    c_int::from(raw::trim() > 0)
}

pub fn malloc_stats() {
    hand_back!(malloc_stats());
    glibc::log_stats();
}

/// # Safety
/// `stream` is null or open for writing.
pub unsafe fn malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int {
    hand_back!(malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int);
    // SAFETY: the contract is the same.
    match unsafe { Stream::new(stream) } {
        Some(mut stream) if options == 0 => {
            glibc::write_malloc_info(&mut stream).map_or(-1, |()| 0)
        }
        _ => {
            fail::<()>(libc::EINVAL);
            -1
        }
    }
}

pub fn mallopt(parameter: c_int, value: c_int) -> c_int {
    hand_back!(mallopt(parameter: c_int, value: c_int) -> c_int);
    set_option(parameter, value)
}

/// Accepts every setting, and applies one. A negative `M_TRIM_THRESHOLD`, which glibc reads as a huge
/// one, is `release=off`. The others tune glibc's mechanisms, and a program's tuning must not weaken a
/// defence.
pub(super) fn set_option(parameter: c_int, value: c_int) -> c_int {
    const M_TRIM_THRESHOLD: c_int = -1;
    if parameter == M_TRIM_THRESHOLD {
        raw::pause_release(value < 0);
    }
    1
}
