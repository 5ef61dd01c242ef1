//! The C interface of slimguard. It only translates: null, overflow, alignment rules and `errno`.
//!
//! The documentation of each `slimguard_*` item becomes its comment in `slimguard.h`.
#![no_std]
#![deny(missing_docs, clippy::undocumented_unsafe_blocks)]

// Tests and benchmarks build every crate to unwind, which takes std.
#[cfg(panic = "unwind")]
extern crate std;

#[macro_use]
mod stub;

/// cbindgen:ignore
mod extras;
mod fault;
mod heap;
mod leaks;
/// cbindgen:ignore
mod malloc;
/// cbindgen:ignore
#[cfg(native_asm)]
mod operators;
mod profile;
mod query;
/// cbindgen:ignore
mod runtime;
mod stats;
/// cbindgen:ignore
mod stream;
/// cbindgen:ignore
mod system;
mod trace;

use core::ffi::{c_int, c_void};

/// What `malloc` guarantees: the alignment of `max_align_t`.
const MALLOC_ALIGN: usize = 16;

/// Sets `errno` and gives null.
#[cold]
#[inline(never)]
fn fail<T>(errno: c_int) -> *mut T {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = errno };
    core::ptr::null_mut()
}

/// The result of an allocation, as C expects it.
#[inline(always)]
fn or_enomem(block: *mut u8) -> *mut c_void {
    if block.is_null() { fail(libc::ENOMEM) } else { block.cast() }
}
