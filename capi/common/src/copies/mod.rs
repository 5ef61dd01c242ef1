//! Checked copies: libc's functions that fill a buffer, each held to the bounds of its block.
//!
//! They are [exported](crate::wrapped) as ordinary symbols, and pass each call on to the next definition.
//!
//! Each has the contract of the function that it stands for. A refused call writes nothing outside its
//! block. One function often serves a name and its fortified form, whose further arguments it passes on
//! unread: they are in registers, so it does no harm if the caller gave none.
#![allow(clippy::missing_safety_doc, reason = "each has the contract of libc's")]

mod call;
pub mod format;
pub mod io;
pub(crate) mod list;
pub mod memory;
mod printed;
pub(crate) mod reader;
pub mod registers;
pub(crate) mod settings;
pub mod streams;
pub mod strings;
pub mod variadic;
