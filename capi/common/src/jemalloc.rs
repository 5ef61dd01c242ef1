//! jemalloc's extended calls. A program that links jemalloc gets our `malloc`, and passes blocks between
//! that and these.
//!
//! Of the flags, the alignment and `MALLOCX_ZERO` count. Those that choose jemalloc's arenas and caches mean
//! nothing here. `mallctl` is not exported, since programs take its presence to mean that all of it works.
//!
//! Where `malloc` is not ours, a call goes to the next definition. If there is none, the program found the
//! function only because we export it, and it is made of the program's own `malloc` family.

use core::ffi::{c_int, c_void};
use core::hint::black_box;
use core::ptr::null_mut;

use allocator::c_library::dispatch::{self, MALLOC_ALIGN};
use allocator::c_library::stub::Caller;
use allocator::c_library::{hand_back, malloc};
use allocator::raw::{self, Function};

const MALLOCX_LG_ALIGN: c_int = 0x3f;
const MALLOCX_ZERO: c_int = 0x40;

fn alignment(flags: c_int) -> usize {
    (1 << (flags & MALLOCX_LG_ALIGN)).max(MALLOC_ALIGN)
}

/// Whether the program's `malloc` family is ours.
fn is_ours() -> bool {
    !hand_back::is_displaced() && (hand_back::is_surely_serving() || hand_back::is_serving())
}

/// Each is weak, so that the archive links beside a program's own fallback for it.
macro_rules! functions {
    ($($name:ident = $inner:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $(, $block:ident)?;)*) => {$(
        #[cfg_attr(native_asm, unsafe(naked))]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            unsafe extern "C" fn choose($($argument: $type,)* caller: Caller) $(-> $result)? {
                allocator::hand_back!($name($($argument: $type),*) $(-> $result)? $(, unless ours $block)?);
                // SAFETY: the contract is jemalloc's.
                unsafe { $inner($($argument,)* caller) }
            }
            allocator::with_caller!(choose, ($($argument),*), weak $name)
        }
    )*};
}

functions! {
    mallocx = allocate(size: usize, flags: c_int) -> *mut c_void;
    rallocx = reallocate(block: *mut c_void, size: usize, flags: c_int) -> *mut c_void, block;
    xallocx = resize_in_place(block: *mut c_void, size: usize, extra: usize, flags: c_int) -> usize, block;
    sallocx = size_of_block(block: *mut c_void, flags: c_int) -> usize, block;
    dallocx = free(block: *mut c_void, flags: c_int), block;
    sdallocx = free_sized(block: *mut c_void, size: usize, flags: c_int), block;
    nallocx = size_of_request(size: usize, flags: c_int) -> usize;
}

unsafe fn allocate(size: usize, flags: c_int, caller: Caller) -> *mut c_void {
    let (align, zeroes) = (alignment(flags), flags & MALLOCX_ZERO != 0);
    if is_ours() {
        let function = if zeroes { Function::Calloc } else { Function::Malloc };
        return dispatch::allocate_aligned(size, align, caller.of(function)).cast();
    }
    let mut block: *mut c_void = null_mut();
    // SAFETY: a block has `size` bytes. The function is the one that the loader chose.
    unsafe {
        black_box(libc::posix_memalign as unsafe extern "C" fn(_, _, _) -> _)(
            &raw mut block,
            align,
            size,
        );
        if zeroes && !block.is_null() {
            block.write_bytes(0, size);
        }
    }
    block
}

unsafe fn reallocate(block: *mut c_void, size: usize, flags: c_int, caller: Caller) -> *mut c_void {
    // SAFETY: the program gives the block up, unless this fails. Each range lies inside its block.
    unsafe {
        let kept = size_of_block(block, flags, caller).min(size);
        if !is_ours() {
            let new = allocate(size, flags, caller);
            if !new.is_null() {
                new.copy_from(block, kept);
                free(block, flags, caller);
            }
            return new;
        }
        let new =
            raw::reallocate(block.cast(), size, alignment(flags), caller.of(Function::Realloc));
        if flags & MALLOCX_ZERO != 0 && !new.is_null() {
            new.add(kept).write_bytes(0, size - kept);
        }
        new.cast()
    }
}

/// It may always leave the block as it is, and say how long that is.
unsafe fn resize_in_place(
    block: *mut c_void,
    _: usize,
    _: usize,
    flags: c_int,
    caller: Caller,
) -> usize {
    // SAFETY: the contract is the same.
    unsafe { size_of_block(block, flags, caller) }
}

unsafe fn size_of_block(block: *mut c_void, _flags: c_int, _: Caller) -> usize {
    // SAFETY: it is a live block. The function is the one that the loader chose.
    unsafe { black_box(libc::malloc_usable_size as unsafe extern "C" fn(_) -> _)(block) }
}

unsafe fn free(block: *mut c_void, _flags: c_int, caller: Caller) {
    // SAFETY: the program gives the block up.
    unsafe {
        match is_ours() {
            true => malloc::free(block, caller),
            false => malloc::cfree(block),
        }
    }
}

/// The size may be any that `xallocx` was asked for, so it is not checked.
unsafe fn free_sized(block: *mut c_void, _size: usize, flags: c_int, caller: Caller) {
    // SAFETY: the program gives the block up.
    unsafe { free(block, flags, caller) }
}

/// A block has exactly the size that was asked for. Zero means that none can be that long.
unsafe fn size_of_request(size: usize, flags: c_int, _: Caller) -> usize {
    if (size | alignment(flags)) <= isize::MAX as usize { size } else { 0 }
}
