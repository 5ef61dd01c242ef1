//! The code of both C libraries. It exports the `malloc` family of the crate `slimguard`, and adds C++'s
//! operators, the checked copies and the functions of `slimguard.h`. The packages `slimguard-capi` and
//! `slimguard-archive` make it into the shared library and the archive, each by one macro of `products`.
//!
//! The documentation of each `slimguard_*` item becomes its comment in `slimguard.h`.
#![no_std]
#![deny(missing_docs, clippy::undocumented_unsafe_blocks)]

// Tests and benchmarks build every crate to unwind, which takes std.
#[cfg(panic = "unwind")]
extern crate std;

#[doc(hidden)]
pub use allocator;

/// cbindgen:ignore
#[cfg(has_wrappers)]
mod character;
/// cbindgen:ignore
#[cfg(has_wrappers)]
#[doc(hidden)]
pub mod checking;
/// cbindgen:ignore
#[cfg(has_wrappers)]
#[doc(hidden)]
pub mod copies;
mod fault;
/// cbindgen:ignore
#[cfg(native_asm)]
mod fork;
mod heap;
/// cbindgen:ignore
mod jemalloc;
mod leaks;
/// cbindgen:ignore
#[doc(hidden)]
pub mod lsan;
/// cbindgen:ignore
mod malloc_family {
    allocator::export_malloc_family!(".weak");
}
/// cbindgen:ignore
#[cfg(native_asm)]
mod operators;
/// cbindgen:ignore
#[cfg(not(native_asm))]
#[doc(hidden)]
pub mod portable_new;
/// cbindgen:ignore
mod products;
mod profile;
mod query;
/// cbindgen:ignore
mod runtime;
/// cbindgen:ignore
#[cfg(has_wrappers)]
#[doc(hidden)]
pub mod signals;
mod stats;
mod trace;
/// cbindgen:ignore
#[cfg(has_wrappers)]
#[doc(hidden)]
pub mod wrapped;
