//! `dlopen` and `dlmopen`, after which a program could reach glibc's `malloc`: `dlsym` on a handle looks in
//! that module and its dependencies alone, and a module opened with `RTLD_DEEPBIND` looks there first.
//!
//! So glibc's entries for the family are pointed at ours. That copies some pages of its symbol
//! table, and is therefore put off until the first such call, unless the program can do without one or, in the
//! portable code, there is no way to see it.

use super::hand_back::{self, FAMILY};
use super::raw;

/// Few handles are ever asked for `malloc`, so a refusal is told of only where it `is_needed` for certain.
fn redirect(is_needed: bool) {
    if hand_back::is_serving() && !raw::redirect_libc(&FAMILY) && is_needed {
        raw::log(format_args!(
            "can't serve modules opened with RTLD_DEEPBIND: mprotect was refused"
        ));
    }
}

#[used]
#[unsafe(link_section = ".init_array.00100")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        // With `RTLD_NEXT` or a version, these need no handle to pass over our functions.
        if cfg!(not(native_asm)) || raw::is_imported(&["dlsym", "dlvsym"]) {
            redirect(cfg!(not(native_asm)));
        }
    }
    at_start
};

#[cfg(native_asm)]
mod wrapper {
    use core::ffi::{c_char, c_int, c_long, c_void};

    use super::super::errno::fail;
    use super::raw;

    /// The loader finds the caller's run path by the return address, so a stub ends in a jump. The
    /// address is also the last argument of a static glibc's functions, in the register that is named here.
    macro_rules! stub {
        ($name:literal, $prepare:ident, $x86_64:literal, $aarch64:literal) => {
            core::arch::naked_asm!(
                weak!($name),
                start_of_stub!(),
                by_arch!(
                    concat!(
                        "push rdi; .cfi_def_cfa_offset 16
                         push rsi; .cfi_def_cfa_offset 24
                         push rdx; .cfi_def_cfa_offset 32
                         call {}
                         pop rdx; .cfi_def_cfa_offset 24
                         pop rsi; .cfi_def_cfa_offset 16
                         pop rdi; .cfi_def_cfa_offset 8
                         mov ", $x86_64, ", [rsp]
                         jmp rax"
                    ),
                    concat!(
                        "stp x29, x30, [sp, #-48]!
                         .cfi_def_cfa_offset 48; .cfi_offset x29, -48; .cfi_offset x30, -40
                         mov x29, sp
                         stp x0, x1, [sp, #16]
                         str x2, [sp, #32]
                         bl {}
                         mov x16, x0
                         ldp x0, x1, [sp, #16]
                         ldr x2, [sp, #32]
                         ldp x29, x30, [sp], #48
                         .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30
                         mov ", $aarch64, ", x30
                         br x16"
                    )
                ),
                ".cfi_endproc",
                sym $prepare,
            )
        };
    }

    /// # Safety
    /// As for libc's.
    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    pub unsafe extern "C" fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void {
        stub!("dlopen", before_dlopen, "rdx", "x2")
    }

    /// # Safety
    /// As for libc's.
    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    pub unsafe extern "C" fn dlmopen(
        space: c_long,
        file: *const c_char,
        flags: c_int,
    ) -> *mut c_void {
        stub!("dlmopen", before_dlmopen, "rcx", "x3")
    }

    // These two return the function that does the work.

    extern "C" fn before_dlopen(file: *const c_char, flags: c_int) -> usize {
        prepare(file, flags);
        or_failure(raw::next_definition("dlopen").or_else(|| weak_address!("__dlopen")))
    }

    extern "C" fn before_dlmopen(space: c_long, file: *const c_char, flags: c_int) -> usize {
        // Any other namespace has a libc of its own.
        if space == libc::LM_ID_BASE {
            prepare(file, flags);
        }
        or_failure(raw::next_definition("dlmopen").or_else(|| weak_address!("__dlmopen")))
    }

    fn prepare(file: *const c_char, flags: c_int) {
        let binds_deeply = flags & libc::RTLD_DEEPBIND != 0;
        // The program's own handle searches as the program does.
        if !file.is_null() {
            super::redirect(binds_deeply);
        }
        if binds_deeply {
            // The module gets its C++ runtime's `new` and `delete`, which call `malloc` and `free`.
            raw::stand_down_delete_checks();
        }
    }

    fn or_failure(function: Option<usize>) -> usize {
        extern "C" fn no_loader() -> *mut c_void {
            fail(libc::ENOSYS)
        }
        function.unwrap_or(no_loader as extern "C" fn() -> *mut c_void as usize)
    }
}
