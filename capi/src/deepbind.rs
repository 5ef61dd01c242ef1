//! `RTLD_DEEPBIND`: such a module looks in its own dependencies first, and finds glibc's `malloc`.
//!
//! So glibc's entries for the family are pointed at ours. That copies some pages of its symbol
//! table, and is therefore put off until the first such `dlopen`. Without assembly there is no way
//! to see that call, and it is done at start-up.

use super::hand_back::{self, FAMILY};
use super::raw;

extern "C" fn redirect() {
    if hand_back::is_serving() && !raw::redirect_libc(&FAMILY) {
        raw::log(format_args!(
            "can't serve modules opened with RTLD_DEEPBIND: mprotect was refused"
        ));
    }
}

#[cfg(not(native_asm))]
#[used]
#[unsafe(link_section = ".init_array.00100")]
static AT_START: extern "C" fn() = redirect;

#[cfg(native_asm)]
mod wrapper {
    use core::ffi::{c_char, c_int, c_void};

    use super::super::errno::fail;
    use super::raw;

    /// The loader finds the caller's run path by the return address, so this ends in a jump. The
    /// address is also the third argument of a static glibc's `__dlopen`.
    ///
    /// # Safety
    /// As for libc's.
    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    pub unsafe extern "C" fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void {
        core::arch::naked_asm!(
            weak!("dlopen"),
            start_of_stub!(),
            by_arch!(
                "push rdi; .cfi_def_cfa_offset 16
                 push rsi; .cfi_def_cfa_offset 24
                 push rsi; .cfi_def_cfa_offset 32
                 call {}
                 pop rsi; .cfi_def_cfa_offset 24
                 pop rsi; .cfi_def_cfa_offset 16
                 pop rdi; .cfi_def_cfa_offset 8
                 mov rdx, [rsp]
                 jmp rax",
                "stp x29, x30, [sp, #-32]!
                 .cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24
                 mov x29, sp
                 stp x0, x1, [sp, #16]
                 bl {}
                 mov x16, x0
                 ldp x0, x1, [sp, #16]
                 ldp x29, x30, [sp], #32
                 .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30
                 mov x2, x30
                 br x16"
            ),
            ".cfi_endproc",
            sym prepare,
        )
    }

    /// Returns the function that does the work.
    extern "C" fn prepare(_file: *const c_char, flags: c_int) -> usize {
        if flags & libc::RTLD_DEEPBIND != 0 {
            super::redirect();
            // The module gets its C++ runtime's `new` and `delete`, which call `malloc` and `free`.
            raw::stand_down_delete_checks();
        }
        extern "C" fn no_loader() -> *mut c_void {
            fail(libc::ENOSYS)
        }
        let next = raw::next_definition("dlopen").or_else(|| weak_address!("__dlopen"));
        next.unwrap_or(no_loader as extern "C" fn() -> *mut c_void as usize)
    }
}
