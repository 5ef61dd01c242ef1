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
#[cfg(target_env = "gnu")]
mod deepbind;
mod errno;
mod extras;
mod malloc;
#[expect(dead_code, reason = "the rest serves the functions of slimguard.h")]
mod stream;
mod system;

/// The calls of [`crate::raw`], but the heap starts with the global allocator's options.
mod raw {
    use core::alloc::Layout;
    use core::sync::atomic::AtomicBool;
    use core::sync::atomic::Ordering::Relaxed;

    pub(super) use crate::raw::*;

    static ASKED: AtomicBool = AtomicBool::new(false);

    #[inline(always)]
    pub(super) fn allocate_other(size: usize, align: usize, call: Call) -> *mut u8 {
        if !ASKED.load(Relaxed) {
            let_the_global_allocator_start();
        }
        crate::raw::allocate_other(size, align, call)
    }

    /// The first call decides the options, and libc calls `malloc` before any Rust code runs.
    #[cold]
    fn let_the_global_allocator_start() {
        // The global allocator may be one that calls `malloc`, or may be starting the heap just now.
        if ASKED.swap(true, Relaxed) || crate::inspect::startup::process().is_some() {
            return;
        }
        let layout = Layout::new::<u8>();
        // SAFETY: the size is not zero, and the block goes back with its own layout.
        unsafe {
            let block = core::hint::black_box(alloc::alloc::alloc(layout));
            if !block.is_null() {
                alloc::alloc::dealloc(block, layout);
            }
        }
    }
}
