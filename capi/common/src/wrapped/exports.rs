//! A symbol for each name in the [list](super::list), which jumps to the function that serves it.

pub use libc::wchar_t;

use super::next::next;

/// Defines the symbols, each with `$prefix` before libc's name.
#[macro_export]
macro_rules! export_wrappers {
    ($prefix:literal) => {
        use $crate::copies::{format, io, memory, streams, strings, variadic};
        use $crate::signals;
        use $crate::wrapped::exports::{self, wchar_t};

        $crate::wrapped_functions!($crate::wrapper_stubs, $prefix);

        #[unsafe(export_name = concat!($prefix, "memcpy"))]
        unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
            // SAFETY: the contract is the same.
            unsafe { memory::memcpy(to, from, len) }
        }

        #[unsafe(export_name = concat!($prefix, "memmove"))]
        unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
            // SAFETY: the contract is the same.
            unsafe { memory::memmove(to, from, len) }
        }

        #[unsafe(export_name = concat!($prefix, "memset"))]
        unsafe extern "C" fn memset(to: *mut u8, value: i32, len: usize) -> *mut u8 {
            // SAFETY: the contract is the same.
            unsafe { memory::memset(to, value, len) }
        }
    };
}

/// Reads the list, and defines a stub for each name but those after `written_out`.
#[macro_export]
macro_rules! wrapper_stubs {
    ($prefix:literal $($(#[$only:meta])? $kind:ident $($module:ident::$function:ident $parameters:tt)?: $names:tt;)*) => {
        $($(#[$only])? $crate::wrapper_stubs!(@$kind $prefix $($module::$function $parameters)? $names);)*
    };
    (@written_out $prefix:literal $names:tt) => {};
    (@stubs $prefix:literal $module:ident::$function:ident $parameters:tt [$($name:ident)+]) => {
        $($crate::wrapper_stubs!(@stub $prefix $module::$function $parameters $name);)+
    };
    (@stub $prefix:literal $module:ident::$function:ident ($($parameter:ty)?) $name:ident) => {
        #[unsafe(naked)]
        #[unsafe(export_name = concat!($prefix, stringify!($name)))]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                $crate::allocator::start_of_stub!(),
                $crate::allocator::by_arch!("jmp {}", "b {}"),
                ".cfi_endproc",
                sym $module::$function::<{ $crate::wrapped::list::Id::$name as usize } $(, $parameter)?>,
            )
        }
    };
}

/// Every program's start-up code calls `__libc_start_main`. So by exporting it, the library can't be dropped
/// by `--as-needed` from one whose own objects never name `malloc`. It only jumps to libc's.
pub unsafe extern "C" fn start_main<const ID: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
) -> i32 {
    type Next = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> i32;
    // SAFETY: the arguments are the caller's.
    unsafe { next::<Next>(ID)(a, b, c, d, e, f, g) }
}
