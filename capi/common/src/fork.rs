//! Exports the function that keeps the allocator's fork handlers in front of all others.

use core::ffi::{c_int, c_void};

use allocator::raw::{self, ForkHandler};

/// In a static program that forks, glibc's takes the place of this one, and the early constructor
/// in `runtime` has to do.
///
/// # Safety
/// As for glibc's.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __register_atfork(
    prepare: ForkHandler,
    parent: ForkHandler,
    child: ForkHandler,
    module: *mut c_void,
) -> c_int {
    core::arch::naked_asm!(
        ".weak __register_atfork",
        allocator::start_of_stub!(),
        allocator::by_arch!("jmp {}", "b {}"),
        ".cfi_endproc",
        sym raw::register_atfork,
    )
}
