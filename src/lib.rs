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
#[cfg(all(feature = "override", not(feature = "_capi")))]
extern crate self as allocator;
#[cfg(all(feature = "override", not(feature = "_capi")))]
#[expect(unsafe_code, reason = "implements the `malloc` family")]
mod c_library;

// A module imports only from its own floor and those below. `docs/design.md` describes them.

// Floor 1: arithmetic, and plain values.
mod block;
mod call;
mod escaped;
mod fault;
mod logic;
mod mode;
mod options;
#[cfg_attr(all(test, loom), path = "../verification/models/sync.rs")]
mod sync;

// Floor 2.
#[expect(unsafe_code, reason = "owns every system call and every access to mapped memory")]
mod sys;

// Floor 3.
mod heap;

// Floor 4: the interface. Its `unsafe` only passes on the promises of its callers.
#[expect(unsafe_code, reason = "implements `GlobalAlloc`")]
mod global;
#[expect(unsafe_code, reason = "offers calls that free blocks")]
mod named;
pub mod query;

// Floor 5: diagnostics, and what the C library needs of them and of the interface.
#[cfg(not(feature = "_capi"))]
#[cfg(any(feature = "override", not(any(test, fuzzing, miri))))]
#[expect(unsafe_code, reason = "calls the global allocator")]
mod first_call;
mod inspect;
#[doc(hidden)]
#[expect(unsafe_code, reason = "offers calls that free blocks")]
pub mod raw;

pub use fault::FaultKind;
pub use global::SlimGuard;
pub use inspect::report::{FaultReport, fault_count, set_fault_callback};
pub use inspect::{Stack, leaks, profile, stats, trace};
pub use named::{Heap, HeapError, HeapId, HeapName};
pub use options::{CheckCopies, OnFault, OptionError, Options, Preset};

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
#[path = "../verification/spec/mod.rs"]
#[expect(unsafe_code, reason = "plays the program and the kernel")]
pub mod spec;

#[cfg(test)]
#[path = "../verification/testing.rs"]
#[expect(unsafe_code, reason = "asks the kernel about pages")]
mod testing;

#[cfg(all(test, loom))]
#[path = "../verification/models/mod.rs"]
#[expect(unsafe_code, reason = "misuses the heap, and resets it between executions")]
mod models;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
