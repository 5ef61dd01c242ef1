//! The functions of libc's that the library exports only to do something before or after them.
//!
//! The shared library exports them under libc's names. The archive can't, because in a static program they
//! would displace the very functions that they call. It has them under names of its own, to which
//! `-lslimguard-copies` binds libc's in a dynamic program.
#![allow(clippy::missing_safety_doc, reason = "each has the contract of libc's")]

pub mod exports;
mod fallbacks;
pub mod list;
pub(crate) mod next;
