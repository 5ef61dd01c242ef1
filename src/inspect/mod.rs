//! Diagnostics: reports, stacks, statistics, the trace, the profile and leaks.
//!
//! Every check, and the abort after a fault, is in the floors below. Two modules are all that touch the heap: it
//! tells `observer` what happens, and `view` asks it what there is. The heap acts on one answer from here: a
//! block's recorded stack helps it to tell a module's private `operator new` from a free by the wrong family.

pub mod leaks;
mod observer;
pub mod profile;
mod public_stack;
mod remote;
pub(crate) mod report;
mod requests;
#[expect(unsafe_code, reason = "reads the stack and the unwind tables")]
pub(crate) mod stack;
pub mod stats;
pub mod trace;
mod view;

pub use public_stack::Stack;
