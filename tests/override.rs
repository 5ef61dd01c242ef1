//! The feature `override`: C code in a Rust program shares the global allocator's heap.
#![cfg(not(feature = "_capi"))]

use std::ffi::CStr;
use std::hint::black_box;

use slimguard::{OnFault, Options, SlimGuard, query};

#[global_allocator]
static ALLOCATOR: SlimGuard =
    SlimGuard::with_options(Options::new().with_on_fault(OnFault::Report).with_junk(true));

#[test]
fn blocks_that_libc_allocates_are_in_the_heap_of_rust() {
    let boxed = Box::new(0_u8);
    // SAFETY: the argument is a C string, and the copy is freed once.
    unsafe {
        let copy = libc::strdup(black_box(c"copied inside libc").as_ptr());
        let block = query::block(copy.cast::<u8>()).unwrap();
        assert_eq!(block.size, CStr::from_ptr(copy).count_bytes() + 1);
        assert_eq!(block.heap, query::block(&raw const *boxed).unwrap().heap);
        libc::free(copy.cast());
    }
}

/// Only [`ALLOCATOR`] asks for junk and for reports, and libc allocates before `main`.
#[test]
fn malloc_has_the_options_of_the_global_allocator() {
    // SAFETY: the block is filled, and slimguard blocks the second `free`.
    unsafe {
        let block = black_box(libc::malloc(24));
        assert_eq!(block.cast::<u8>().read_volatile(), 0xa5);
        libc::free(black_box(block));
        libc::free(black_box(block));
    }
    assert_eq!(slimguard::fault_count(), 1);
}

#[test]
#[cfg(not(target_feature = "crt-static"))]
fn libraries_that_are_loaded_later_bind_to_the_program() {
    for name in ["malloc", "calloc", "realloc", "free", "posix_memalign", "malloc_usable_size"] {
        let symbol = format!("{name}\0");
        // SAFETY: the name is terminated, and `dladdr` fills `found` and `own` in.
        unsafe {
            let [mut found, mut own] = [std::mem::zeroed::<libc::Dl_info>(); 2];
            let bound = libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr().cast());
            assert_ne!(libc::dladdr(bound, &mut found), 0);
            assert_ne!(libc::dladdr((&raw const ALLOCATOR).cast(), &mut own), 0);
            assert_eq!(found.dli_fbase, own.dli_fbase, "{name}");
        }
    }
}
