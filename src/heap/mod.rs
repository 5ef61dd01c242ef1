//! Heaps, and the threads that use them: safe code that joins `logic` and `sys`.
//!
//! Start reading at `calls`, which leads to the two paths of a call: `cached` and `general`.
//!
//! Locks are taken in this order, and no fault is reported while one is held:
//!
//! 1. `process::START`
//! 2. the list of threads
//! 3. the registry of named heaps
//! 4. a named heap's gates
//! 5. a heap's settings
//! 6. a heap's `growth`
//! 7. one bin
//! 8. the locks of `large`
//! 9. those of `sys`, in the order of [`crate::sys::for_each_lock`]
//!
//! A fork takes them all, then the loader's `REDIRECTING`, and last the locks of diagnostics.
#![forbid(unsafe_code)]

mod arenas;
pub(crate) mod aside;
#[cfg(any(test, fuzzing))]
pub(crate) mod audit;
pub(crate) mod bin;
mod cache;
mod cached;
pub(crate) mod calls;
mod check;
mod delay;
pub(crate) mod diagnose;
mod general;
mod heap_call;
mod hold;
mod isolation;
mod large;
mod ledger;
mod lifecycle;
pub(crate) mod observer;
pub(crate) mod process;
mod queue;
pub(crate) mod region_list;
pub(crate) mod registry;
mod release;
pub(crate) mod remote;
mod request;
mod routes;
mod shared_options;
mod state;
mod steps;
mod stock;
mod supply;
#[cfg(test)]
mod tests;
pub(crate) mod thread;

#[cfg(any(feature = "override", feature = "_capi"))]
pub(crate) use cache::CACHES_ARE_DISABLED;
pub(crate) use general::wait_for_postponed;
pub(crate) use heap_call::CHECKPOINT;
pub(crate) use large::data_len_for;
pub(crate) use observer::{Event, Handle};
pub(crate) use request::{FAMILIES_ARE_MIXED, PointerArgument, Request};
pub(crate) use state::{Change, HeapState, MAX_NAME, Name};
