//! Makes the allocator's fork handlers the first to be registered.
//!
//! `fork` runs the first one last, when all others hold their locks. In any other order it would
//! take the heap's locks and then wait for a thread that allocates under one of theirs.

use core::ffi::{c_int, c_void};

use allocator::raw;

type Handler = Option<unsafe extern "C" fn()>;
type Register = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;

/// What each module's own copy of `pthread_atfork` calls. In a static program that forks, glibc's
/// takes the place of this one, and the early constructor in `runtime` has to do.
///
/// # Safety
/// As for glibc's.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __register_atfork(
    a: Handler,
    b: Handler,
    c: Handler,
    module: *mut c_void,
) -> c_int {
    core::arch::naked_asm!(
        weak!("__register_atfork"),
        start_of_stub!(),
        by_arch!("jmp {}", "b {}"),
        ".cfi_endproc",
        sym register,
    )
}

unsafe extern "C" fn register(
    prepare: Handler,
    parent: Handler,
    child: Handler,
    module: *mut c_void,
) -> c_int {
    // This returns at once when it is the allocator that registers.
    crate::runtime::start();
    // SAFETY: it is a function of this name. Without one, the program has no `fork`.
    raw::next_definition("__register_atfork").map_or(0, |next| unsafe {
        core::mem::transmute::<usize, Register>(next)(prepare, parent, child, module)
    })
}
