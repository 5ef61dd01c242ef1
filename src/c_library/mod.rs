//! The feature `override`: the `malloc` family inside a Rust program, for its C libraries.
//!
//! The other files here are links to those of the C library, so both have the same code.

/// The C library's functions can be weak, at the price of a warning that a crate must not cause.
#[cfg(native_asm)]
macro_rules! weak {
    ($name:literal) => {
        ""
    };
}

#[macro_use]
mod stub;
#[macro_use]
mod hand_back;

#[cfg(target_env = "gnu")]
mod aliases;
mod errno;
mod extras;
#[cfg(target_env = "gnu")]
mod loader;
mod malloc;
#[expect(dead_code, reason = "the rest serves the functions of slimguard.h")]
mod stream;
mod system;

/// An ELF note, which tells a preloaded library that the program's own `malloc` is no cause for a warning.
#[repr(C)]
struct Note([u32; 3], [u8; 12], u32);

#[used]
#[unsafe(link_section = ".note.slimguard")]
static NOTE: Note = Note([10, 4, 1], *b"slimguard\0\0\0", 1);

/// The calls of [`crate::raw`], but the heap starts with the global allocator's options.
mod raw {
    pub(super) use crate::raw::*;

    /// libc may call `malloc` before any constructor.
    #[inline(always)]
    pub(super) fn allocate_other(size: usize, align: usize, call: Call) -> *mut u8 {
        crate::first_call::make();
        crate::raw::allocate_other(size, align, call)
    }
}
