//! Makes the allocator's fork handlers the first to be registered.
//!
//! `fork` runs the first one last, when all others hold their locks. In any other order it would
//! take the heap's locks and then wait for a thread that allocates under one of theirs.
//!
//! The handlers don't need the heap to have started. In a Rust program it can't have, since its
//! options come with the first allocation.

use core::ffi::{c_int, c_void};

use super::lookup::next_definition;
use crate::sys::process;

/// A fork handler, or null.
pub type ForkHandler = Option<unsafe extern "C" fn()>;

/// Stands in for glibc's `__register_atfork`, which each module's copy of `pthread_atfork` calls.
///
/// # Safety
/// As for glibc's.
pub unsafe extern "C" fn register_atfork(
    prepare: ForkHandler,
    parent: ForkHandler,
    child: ForkHandler,
    module: *mut c_void,
) -> c_int {
    type Register =
        unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, *mut c_void) -> c_int;
    process::watch_forks();
    // SAFETY: it is a function of this name. Without one, the program has no `fork`.
    next_definition("__register_atfork").map_or(0, |next| unsafe {
        core::mem::transmute::<usize, Register>(next)(prepare, parent, child, module)
    })
}

/// What a Rust program needs. The C library has its own constructor, and exports the function.
#[cfg(not(any(test, fuzzing, miri, feature = "_capi")))]
mod in_rust {
    /// In a static program, where glibc's function takes the place of ours, this has to do.
    #[used]
    #[unsafe(link_section = ".init_array.00100")]
    static AT_START: extern "C" fn() = {
        extern "C" fn watch_forks() {
            super::process::watch_forks();
        }
        watch_forks
    };

    // An executable exports the symbol, because libc has it too. A `cdylib` keeps it to itself.
    // LTO can put two versions of this crate in one file of assembly.
    macro_rules! define {
        ($code:literal) => {
            core::arch::global_asm!(
                ".ifndef __register_atfork",
                ".pushsection .text.__register_atfork, \"ax\", %progbits",
                ".balign 4",
                ".weak __register_atfork",
                ".type __register_atfork, %function",
                "__register_atfork:",
                $code,
                ".popsection",
                ".endif",
                sym super::register_atfork,
            );
        };
    }
    #[cfg(target_arch = "x86_64")]
    define!("endbr64; jmp {}");
    #[cfg(target_arch = "aarch64")]
    define!("bti c; b {}");
}
