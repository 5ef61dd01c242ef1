//! What a module needs that exports functions under libc's names.

mod elf;
#[cfg(native_asm)]
pub(crate) mod fork;
pub(crate) mod lookup;
pub(crate) mod operators;
pub(crate) mod pages;
pub(crate) mod redirect;
