//! A hardened heap allocator for 64-bit Linux.
//!
//! slimguard catches double frees, overflows and writes after free, and says where they happened. In a Rust
//! program, those come from `unsafe` code and from C libraries. It also makes such bugs harder to exploit: blocks
//! lie at random addresses, freed ones are wiped, and no metadata is kept beside them. The crate is `no_std`.
//!
//! # Getting started
//!
//! Make [`SlimGuard`] the global allocator. Nothing else has to change.
//!
//! ```
//! #[global_allocator]
//! static ALLOC: slimguard::SlimGuard = slimguard::SlimGuard::new();
//!
//! let numbers = vec![1, 2, 3];
//! assert!(slimguard::query::is_ours(numbers.as_ptr()));
//! ```
//!
//! # Options
//!
//! A [`Preset`] chooses a balance of defences and speed, and [`Options`] changes single ones. The variable
//! `SLIMGUARD_OPTIONS`, such as `preset=debug`, applies on top without a new build.
//!
//! A fault writes a report to standard error and aborts. With [`OnFault::Report`] the bad call does nothing, and
//! the program goes on:
//!
//! ```
//! use slimguard::{OnFault, Options, Preset, SlimGuard};
//! use std::alloc::{GlobalAlloc, Layout};
//!
//! #[global_allocator]
//! static ALLOC: SlimGuard = SlimGuard::with_options(
//!     Options::new().with_preset(Preset::Strict).with_on_fault(OnFault::Report),
//! );
//!
//! let layout = Layout::new::<[u8; 24]>();
//! // A bug: the block is freed twice.
//! unsafe {
//!     let block = ALLOC.alloc(layout);
//!     ALLOC.dealloc(block, layout);
//!     ALLOC.dealloc(block, layout);
//! }
//! assert_eq!(slimguard::fault_count(), 1);
//! ```
//!
//! # Named heaps
//!
//! A [`Heap`] gives one part of a program its own addresses, options and limit, and frees all its blocks at once.
//!
//! ```
//! use slimguard::{Heap, Options};
//! use std::alloc::Layout;
//!
//! let mut requests = Heap::new("requests", Options::new().with_limit(1 << 20))?;
//! assert!(requests.allocate(Layout::new::<[u8; 4096]>()).is_some());
//! assert!(requests.allocate(Layout::new::<[u8; 2 << 20]>()).is_none());
//!
//! requests.reset();
//! assert_eq!(requests.stats().live_blocks, 0);
//! # Ok::<(), slimguard::HeapError>(())
//! ```
//!
//! # Looking inside
//!
//! | Module | Answers |
//! |---|---|
//! | [`query`] | Which block does this pointer point into, and how much of it is left? |
//! | [`stats`] | How much memory does each heap and each size use? |
//! | [`leaks`] | Which blocks are still live, and which can no longer be reached? |
//! | [`profile`] | Which lines of the program hold the memory? |
//! | [`trace`] | Which calls were made, in what order? |
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `override` | Defines `malloc` and its family, so that an executable's C libraries use the same heap |
//! | `allocator-api2` | Implements `Allocator` for `&Heap`, so that `Vec::new_in(&heap)` works on stable Rust |
//! | `initial-exec` | Uses the fastest thread-local access. A library built with it may fail to load by `dlopen` |
//! | `portable` | Uses no assembly but that for AES |
//!
//! The repository's `docs` folder has the manual. `security.md` there says what each defence catches and misses.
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
#[doc(hidden)]
pub mod beacon;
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
pub use options::{CheckCopies, GuardSide, OnFault, OptionError, Options, Preset};

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
#[expect(unsafe_code, reason = "plays the program and the kernel")]
pub mod testing;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
