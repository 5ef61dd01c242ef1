//! The symbols of the `malloc` family, each with the function that serves it.

/// Defines the symbols. `$binding` is the assembler's directive for `dlopen` and `dlmopen`: in an archive,
/// `.weak` lets a static glibc's take their place.
#[macro_export]
#[doc(hidden)]
macro_rules! export_malloc_family {
    ($binding:literal) => {
        use core::ffi::{c_int, c_ulong, c_void};

        use $crate::c_library::extras::Mallinfo;

        $crate::export_with_caller! { malloc:
            malloc(size: usize) -> *mut c_void;
            calloc(count: usize, size: usize) -> *mut c_void;
            realloc(block: *mut c_void, size: usize) -> *mut c_void;
            reallocarray(block: *mut c_void, count: usize, size: usize) -> *mut c_void;
            free(block: *mut c_void);
            free_sized(block: *mut c_void, size: usize);
            free_aligned_sized(block: *mut c_void, alignment: usize, size: usize);
            aligned_alloc(alignment: usize, size: usize) -> *mut c_void;
            memalign(alignment: usize, size: usize) -> *mut c_void;
            posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int;
            valloc(size: usize) -> *mut c_void;
            pvalloc(size: usize) -> *mut c_void;
        }
        $crate::export! { malloc:
            cfree(block: *mut c_void);
            malloc_usable_size(block: *mut c_void) -> usize;
        }
        $crate::export! { extras:
            mallinfo() -> Mallinfo<c_int>;
            mallinfo2() -> Mallinfo<usize>;
            mallopt(parameter: c_int, value: c_int) -> c_int;
            malloc_trim(pad: usize) -> c_int;
            malloc_stats();
            malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int;
        }
        $crate::export! { system:
            prctl(option: c_int, a: c_ulong, b: c_ulong, c: c_ulong, d: c_ulong) -> c_int;
            mlockall(flags: c_int) -> c_int;
        }

        #[cfg(target_env = "gnu")]
        $crate::export_with_caller! { aliases:
            __libc_malloc(size: usize) -> *mut c_void;
            __libc_calloc(count: usize, size: usize) -> *mut c_void;
            __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
            __libc_free(block: *mut c_void);
            __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
            __libc_valloc(size: usize) -> *mut c_void;
            __libc_pvalloc(size: usize) -> *mut c_void;
        }
        #[cfg(target_env = "gnu")]
        $crate::export! { aliases:
            __libc_mallinfo() -> Mallinfo<c_int>;
            __libc_mallopt(parameter: c_int, value: c_int) -> c_int;
        }

        #[cfg(target_env = "gnu")]
        #[used]
        #[unsafe(link_section = ".init_array.00100")]
        static AT_START: extern "C" fn() = $crate::c_library::dlopen::at_start;

        #[cfg(native_asm)]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn dlopen(file: *const c_void, flags: c_int) -> *mut c_void {
            $crate::loader_stub!($binding, "dlopen", before_dlopen, "rdx", "x2")
        }

        #[cfg(native_asm)]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn dlmopen(
            space: isize,
            file: *const c_void,
            flags: c_int,
        ) -> *mut c_void {
            $crate::loader_stub!($binding, "dlmopen", before_dlmopen, "rcx", "x3")
        }
    };
}

/// Defines symbols that call the functions of the same names in `$module`.
#[macro_export]
#[doc(hidden)]
macro_rules! export {
    ($module:ident: $($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            #[allow(unused_unsafe, reason = "only some of the functions are unsafe")]
            // SAFETY: the contract is the same.
            unsafe {
                $crate::c_library::$module::$name($($argument),*)
            }
        }
    )*};
}

/// As [`export`], for functions that also take the caller's return address.
#[macro_export]
#[doc(hidden)]
macro_rules! export_with_caller {
    ($module:ident: $($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[cfg_attr(native_asm, unsafe(naked))]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            $crate::with_caller!($crate::c_library::$module::$name, ($($argument),*))
        }
    )*};
}

/// The body of `dlopen` or `dlmopen`. It calls `$prepare`, and jumps to the function that this returns.
///
/// It can't be a call, because the loader finds the caller's run path by the return address. That address
/// is also the last argument of a static glibc's functions, in the register that is named here.
#[macro_export]
#[doc(hidden)]
macro_rules! loader_stub {
    ($binding:literal, $name:literal, $prepare:ident, $x86_64:literal, $aarch64:literal) => {
        core::arch::naked_asm!(
            concat!($binding, " ", $name),
            $crate::start_of_stub!(),
            $crate::by_arch!(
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
            sym $crate::c_library::dlopen::$prepare,
        )
    };
}
