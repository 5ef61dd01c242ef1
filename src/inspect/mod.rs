//! Inspection: statistics, the trace, the profile and leaks.

mod config;
#[expect(unsafe_code, reason = "reads the loader's tables, and changes libc's")]
pub(crate) mod interpose;
pub mod leaks;
mod observer;
#[expect(unsafe_code, reason = "makes the system calls of diagnostics")]
pub(crate) mod os;
pub mod profile;
mod program;
pub(crate) mod report;
mod requests;
#[expect(unsafe_code, reason = "reads the stack and the unwind tables")]
pub(crate) mod stack;
pub(crate) mod startup;
pub mod stats;
pub(crate) mod text;
pub mod trace;

pub use stack::public::Stack;
