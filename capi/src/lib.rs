//! The C interface of slimguard. It only translates: null, overflow, alignment rules and `errno`.
//!
//! The documentation of each `slimguard_*` item becomes its comment in `slimguard.h`.
#![no_std]
#![deny(missing_docs, clippy::undocumented_unsafe_blocks)]

// Tests and benchmarks build every crate to unwind, which takes std.
#[cfg(panic = "unwind")]
extern crate std;

/// The line of assembly that lets a function of the archive give way to another of its name.
#[cfg(native_asm)]
macro_rules! weak {
    ($name:literal) => {
        concat!(".weak ", $name)
    };
}

/// The name that a function of [`wrapped`] is exported under.
#[cfg(all(has_wrappers, shared))]
macro_rules! wrapper_name {
    ($name:ident) => {
        stringify!($name)
    };
}

#[cfg(all(has_wrappers, not(shared)))]
macro_rules! wrapper_name {
    ($name:ident) => {
        concat!("slimguard_wrapper_", stringify!($name))
    };
}

#[macro_use]
mod stub;
/// cbindgen:ignore
#[macro_use]
mod hand_back;

/// cbindgen:ignore
#[cfg(target_env = "gnu")]
mod aliases;
/// cbindgen:ignore
#[cfg(has_wrappers)]
#[cfg_attr(
    not(target_env = "gnu"),
    expect(dead_code, reason = "only glibc has the fortified forms")
)]
mod copies;
/// cbindgen:ignore
mod errno;
/// cbindgen:ignore
mod extras;
mod fault;
/// cbindgen:ignore
#[cfg(native_asm)]
mod fork;
mod heap;
/// cbindgen:ignore
mod jemalloc;
mod leaks;
/// cbindgen:ignore
#[cfg(target_env = "gnu")]
mod loader;
/// cbindgen:ignore
mod malloc;
/// cbindgen:ignore
#[cfg(native_asm)]
mod operators;
/// cbindgen:ignore
#[cfg(all(shared, not(native_asm)))]
mod portable_new;
mod profile;
mod query;
/// cbindgen:ignore
mod runtime;
/// cbindgen:ignore
#[cfg(has_wrappers)]
mod signals;
mod stats;
/// cbindgen:ignore
mod stream;
/// cbindgen:ignore
mod system;
mod trace;
/// cbindgen:ignore
#[cfg(has_wrappers)]
mod wrapped;

// The crate `slimguard` compiles the files that replace libc's functions too, for its feature
// `override`. They therefore reach each other, and `raw`, through `super`.
use allocator::raw;
use errno::fail;
use malloc::MALLOC_ALIGN;
