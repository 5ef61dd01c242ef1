//! glibc's second names for its allocator, by which a wrapper of `malloc` reaches the real one.
//!
//! A program that is handed back may have such a wrapper next in line, so each name goes to its
//! own next definition.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "each is as its usual name")]

use core::ffi::{c_int, c_void};

use super::extras::{Mallinfo, describe, set_option};
use super::malloc;
use super::stub::Caller;

macro_rules! aliases {
    ($($name:ident = $usual:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $(, $block:ident)?;)*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type,)* caller: Caller) $(-> $result)? {
            hand_back!($name($($argument: $type),*) $(-> $result)? $(, unless ours $block)?);
            #[allow(unused_unsafe, reason = "only some of the functions are unsafe")]
            // SAFETY: the contract is the same.
            unsafe {
                malloc::$usual($($argument,)* caller)
            }
        }
    )*};
}

aliases! {
    __libc_malloc = malloc(size: usize) -> *mut c_void;
    __libc_free = free(block: *mut c_void), block;
    __libc_calloc = calloc(count: usize, size: usize) -> *mut c_void;
    __libc_realloc = realloc(block: *mut c_void, size: usize) -> *mut c_void, block;
    __libc_memalign = memalign(alignment: usize, size: usize) -> *mut c_void;
    __libc_valloc = valloc(size: usize) -> *mut c_void;
    __libc_pvalloc = pvalloc(size: usize) -> *mut c_void;
}

pub fn __libc_mallinfo() -> Mallinfo<c_int> {
    hand_back!(__libc_mallinfo() -> Mallinfo<c_int>);
    describe(|figure| figure as c_int)
}

pub fn __libc_mallopt(parameter: c_int, value: c_int) -> c_int {
    hand_back!(__libc_mallopt(parameter: c_int, value: c_int) -> c_int);
    set_option(parameter, value)
}
