//! Diagnostics: reports, stacks, statistics, the trace, the profile and leaks.
//!
//! No defence depends on anything here. Two files are all that touch the heap: it tells `observer` what
//! happens, and `view` asks it what there is.

pub mod leaks;
mod observer;
pub mod profile;
mod public_stack;
pub(crate) mod report;
mod requests;
#[expect(unsafe_code, reason = "reads the stack and the unwind tables")]
pub(crate) mod stack;
pub mod stats;
pub mod trace;
mod view;

pub use public_stack::Stack;
