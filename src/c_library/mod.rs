//! The `malloc` family, and the other functions of libc's that a replacement for it has to define.
//!
//! Nothing here is exported until [`export_malloc_family`](crate::export_malloc_family) is invoked. The C
//! library does that, and so does this crate for its feature `override`. Start reading at `exports`: a call
//! of `malloc` goes from there to `malloc`, to `dispatch`, and on to `heap::calls`.

#[macro_use]
pub mod stub;
#[macro_use]
pub mod hand_back;
#[macro_use]
mod exports;

#[cfg(target_env = "gnu")]
pub mod aliases;
pub mod dispatch;
#[cfg(target_env = "gnu")]
pub mod dlopen;
pub mod extras;
pub mod malloc;
pub mod stream;
pub mod system;

/// The feature `override`.
#[cfg(not(feature = "_capi"))]
mod in_rust_program {
    // A weak symbol would cause a warning, which a dependency must not do.
    export_malloc_family!(".globl");

    /// An ELF note, which tells a preloaded library that the program's own `malloc` is no cause for a warning.
    #[repr(C)]
    struct Note([u32; 3], [u8; 12], u32);

    #[used]
    #[unsafe(link_section = ".note.slimguard")]
    static NOTE: Note = Note([10, 4, 1], *b"slimguard\0\0\0", 1);
}
