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

#[macro_use]
mod stub;
/// cbindgen:ignore
#[macro_use]
mod hand_back;

/// cbindgen:ignore
#[cfg(target_env = "gnu")]
mod aliases;
/// cbindgen:ignore
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod copies;
/// cbindgen:ignore
#[cfg(target_env = "gnu")]
mod deepbind;
/// cbindgen:ignore
mod errno;
/// cbindgen:ignore
mod extras;
mod fault;
/// cbindgen:ignore
#[cfg(native_asm)]
mod fork;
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

// The crate `slimguard` compiles the files that replace libc's functions too, for its feature
// `override`. They therefore reach each other, and `raw`, through `super`.
use allocator::raw;
use errno::fail;
use malloc::MALLOC_ALIGN;
