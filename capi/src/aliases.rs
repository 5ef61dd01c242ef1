//! glibc's second names for its allocator, by which a wrapper of `malloc` reaches the real one.
//!
//! A program that is handed back may have such a wrapper next in line, so each name goes to its
//! own next definition.

use core::ffi::{c_int, c_void};

use super::extras::{Mallinfo, describe, set_option};
use super::malloc;
use super::stub::Caller;

macro_rules! aliases {
    ($($name:ident = $inner:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $(, $block:ident)?;)*) => {$(
        #[cfg_attr(native_asm, unsafe(naked))]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            with_caller!($inner($($argument),*))
        }

        unsafe extern "C" fn $inner($($argument: $type,)* caller: Caller) $(-> $result)? {
            hand_back!($name($($argument: $type),*) $(-> $result)? $(, unless ours $block)?);
            #[allow(unused_unsafe, reason = "only some of the functions are unsafe")]
            // SAFETY: the contract is the same.
            unsafe {
                malloc::$inner($($argument,)* caller)
            }
        }
    )*};
}

aliases! {
    __libc_malloc = malloc_from(size: usize) -> *mut c_void;
    __libc_free = free_from(block: *mut c_void), block;
    __libc_calloc = calloc_from(count: usize, size: usize) -> *mut c_void;
    __libc_realloc = realloc_from(block: *mut c_void, size: usize) -> *mut c_void, block;
    __libc_memalign = memalign_from(alignment: usize, size: usize) -> *mut c_void;
    __libc_valloc = valloc_from(size: usize) -> *mut c_void;
    __libc_pvalloc = pvalloc_from(size: usize) -> *mut c_void;
}

#[unsafe(no_mangle)]
pub extern "C" fn __libc_mallinfo() -> Mallinfo<c_int> {
    hand_back!(__libc_mallinfo() -> Mallinfo<c_int>);
    describe(|figure| figure as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn __libc_mallopt(parameter: c_int, value: c_int) -> c_int {
    hand_back!(__libc_mallopt(parameter: c_int, value: c_int) -> c_int);
    set_option(parameter, value)
}
