//! Dealings with the dynamic loader: the modules that are loaded, their symbols, and the few changes that a
//! replacement for `malloc` has to make. Nothing here allocates.
#![allow(dead_code, reason = "some of it serves only the `malloc` family")]

#[cfg(native_asm)]
pub(crate) mod atfork;
mod dynamic;
pub(crate) mod link_map;
pub(crate) mod lookup;
pub(crate) mod module;
pub(crate) mod operators;
pub(crate) mod pages;
pub(crate) mod redirect;
mod symbols;
pub(crate) mod unexported;
pub(crate) mod vdso;
