//! A hardened heap allocator for 64-bit Linux.
//!
//! Make [`SlimGuard`] the global allocator, and tune it with [`Options`] or the variable
//! `SLIMGUARD_OPTIONS`. [`Heap`] gives part of a program a heap of its own, and [`query`] answers
//! questions about pointers. The repository's `docs/` has the manual.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!(
    "slimguard supports 64-bit Linux only; its README shows how to select it with `cfg`"
);

#[cfg(any(test, fuzzing))]
extern crate std;

#[cfg(not(feature = "_capi"))]
#[cfg(any(feature = "override", not(any(test, fuzzing, miri))))]
extern crate alloc;

// A module imports only from its own floor and those below. `docs/design.md` describes them.

// Floor 1: arithmetic, and plain values.
mod block;
mod call;
mod escaped;
mod fault;
mod logic;
mod mode;
mod options;
#[cfg_attr(all(test, loom), path = "testing/models/sync.rs")]
mod sync;

// Floor 2.
#[expect(unsafe_code, reason = "owns every system call and every access to mapped memory")]
mod sys;

// Floor 3: services that need no heap.
#[expect(unsafe_code, reason = "reads the loader's tables, and changes libc's")]
mod loader;
mod log;
#[expect(unsafe_code, reason = "makes the system calls that the heap itself doesn't need")]
mod os;
mod startup;

// Floor 4.
mod heap;

// Floor 5: the Rust interface. Its `unsafe` only passes on the promises of its callers.
#[expect(unsafe_code, reason = "implements `GlobalAlloc`")]
mod global;
#[expect(unsafe_code, reason = "offers calls that free blocks")]
mod named;
pub mod query;

// Floor 6: diagnostics.
mod inspect;

// Floor 7: what starts a Rust program, and the C interface.
#[cfg(not(feature = "_capi"))]
#[cfg(any(feature = "override", not(any(test, fuzzing, miri))))]
#[expect(unsafe_code, reason = "calls the global allocator")]
mod first_call;
#[doc(hidden)]
#[expect(unsafe_code, reason = "offers calls that free blocks")]
pub mod raw;

#[cfg(any(feature = "override", feature = "_capi"))]
#[doc(hidden)]
#[expect(unsafe_code, reason = "implements the `malloc` family")]
pub mod c_library;

pub use fault::FaultKind;
pub use global::SlimGuard;
pub use inspect::report::{FaultReport, fault_count, set_fault_callback};
pub use inspect::{Stack, leaks, profile, stats, trace};
pub use named::{Heap, HeapError, HeapId, HeapName};
pub use options::{CheckCopies, OnFault, OptionError, Options, Preset};

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
#[expect(unsafe_code, reason = "plays the program and the kernel")]
pub mod testing;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
