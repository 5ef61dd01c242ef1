//! The one C++ operator that the portable code exports: `new` with an alignment.
//!
//! libstdc++ 12's rounds the size up to the alignment, lets that wrap around, and so answers a request for
//! nearly `SIZE_MAX` bytes with an empty block. Its other aligned forms call this one.

use core::ffi::c_void;
use core::hint::black_box;

use allocator::raw;

type New = unsafe extern "C" fn(usize, usize) -> *mut c_void;

/// Defines the symbol. In the archive it would clash with that of a static C++ runtime.
#[macro_export]
macro_rules! export_portable_new {
    () => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn _ZnwmSt11align_val_t(
            size: usize,
            alignment: usize,
        ) -> *mut core::ffi::c_void {
            // SAFETY: the contract is the same.
            unsafe { $crate::portable_new::aligned_new(size, alignment) }
        }
    };
}

/// # Safety
/// As for the C++ runtime's.
#[inline(always)]
pub unsafe fn aligned_new(size: usize, alignment: usize) -> *mut c_void {
    // The function is the one that the loader chose, as is the `free` that the runtime's `delete` calls.
    let allocate = black_box(libc::aligned_alloc as New);
    // SAFETY: it has no preconditions.
    let block = unsafe { allocate(alignment, size.max(1)) };
    match block.is_null().then(in_runtime) {
        // SAFETY: the arguments are the caller's, but for a size that fails as surely and can't wrap. This
        // is a tail call, so the exception that it may throw meets no frame of ours.
        Some(new) => unsafe { new(size.min(isize::MAX as usize), alignment) },
        None => block,
    }
}

/// The runtime's own operator, which runs the new-handler and throws.
#[inline(never)]
fn in_runtime() -> New {
    let mut found = None;
    raw::for_each_definition("_ZnwmSt11align_val_t", "_ZSt15get_new_handlerv", |address, _| {
        found = found.or(Some(address));
    });
    let Some(address) = found else {
        raw::log(format_args!(
            "operator new is out of memory, and found no C++ runtime to throw with"
        ));
        // SAFETY: it has no preconditions.
        unsafe { libc::abort() }
    };
    // SAFETY: it is a function of that name.
    unsafe { core::mem::transmute::<usize, New>(address) }
}
