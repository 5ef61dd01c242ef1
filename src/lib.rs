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

#[cfg(all(feature = "override", not(feature = "_capi")))]
extern crate alloc;
#[cfg(all(feature = "override", not(feature = "_capi")))]
extern crate self as allocator;
#[cfg(all(feature = "override", not(feature = "_capi")))]
#[expect(unsafe_code, reason = "implements the `malloc` family")]
mod c_library;

#[cfg(all(test, loom))]
#[expect(unsafe_code, reason = "misuses the heap, and resets it between executions")]
mod models;

// Floor 1: the system, and plain values. A module imports only from its own floor and those below.
#[expect(unsafe_code, reason = "wipes and verifies memory")]
mod bytes;
mod call;
mod class;
mod fault;
mod options;
mod random;
mod sync;
#[expect(unsafe_code, reason = "owns every system call, thread-local storage and the lock")]
mod sys;

// Floor 2: what is known of blocks and slots.
mod block;
#[expect(unsafe_code, reason = "reads and writes canaries")]
mod canary;
mod mode;
mod record;
mod region;

// Floor 3: small and large blocks.
#[expect(unsafe_code, reason = "maps, moves and unmaps blocks")]
mod large;
mod small;

// Floor 4: heaps and threads.
mod heap;

// Floor 5: the interface, and inspection.
#[expect(unsafe_code, reason = "implements `GlobalAlloc`")]
mod global;
mod inspect;
#[expect(unsafe_code, reason = "offers calls that free blocks")]
mod named;
pub mod query;
#[doc(hidden)]
#[expect(unsafe_code, reason = "offers calls that free blocks")]
pub mod raw;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
#[expect(unsafe_code, reason = "plays the program and the kernel")]
pub mod spec;

pub use fault::FaultKind;
pub use global::SlimGuard;
use inspect::OBSERVER;
pub use inspect::report::{FaultReport, fault_count, set_fault_callback};
pub use inspect::{Stack, leaks, profile, stats, trace};
pub use named::{Heap, HeapError, HeapId, HeapName};
pub use options::{CheckCopies, OnFault, OptionError, Options, Preset};

#[cfg(test)]
#[expect(unsafe_code, reason = "damages canaries")]
mod exhaustive;
#[cfg(test)]
#[expect(unsafe_code, reason = "asks the kernel about pages")]
mod testing;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
