//! `memcpy`, `memset` and their relatives, whose length is exact.

use core::ffi::c_int;

use allocator::raw;

use super::table::{Id, needs_no_lookup};
use super::{Call, checks_reads, original};

/// Up to this length, the jump to libc would cost about as much as the work.
const SHORT: usize = 32;

/// `mempcpy`, the wide copies and the fortified ones.
pub(super) unsafe extern "C" fn copy<const ID: usize, T>(
    to: *mut T,
    from: *const T,
    count: usize,
    object_size: usize,
) -> *mut T {
    type Original<T> = unsafe extern "C" fn(*mut T, *const T, usize, usize) -> *mut T;
    let call = Call::here(ID);
    if !(call.may_write(to, count) && call.may_read(from, count)) {
        return to;
    }
    // SAFETY: the arguments are the caller's.
    unsafe { original::<Original<T>>(ID)(to, from, count, object_size) }
}

/// `wmemset` and the fortified fills.
#[inline(never)]
pub(super) unsafe extern "C" fn fill<const ID: usize, T>(
    to: *mut T,
    value: c_int,
    count: usize,
    object_size: usize,
) -> *mut T {
    type Original<T> = unsafe extern "C" fn(*mut T, c_int, usize, usize) -> *mut T;
    if !Call::here(ID).may_write(to, count) {
        return to;
    }
    // SAFETY: the arguments are the caller's.
    unsafe { original::<Original<T>>(ID)(to, value, count, object_size) }
}

/// `memcpy` and `memmove`. What is rare is a jump to another function, so this needs no stack frame.
pub(super) unsafe extern "C" fn quick_copy<const ID: usize>(
    to: *mut u8,
    from: *const u8,
    len: usize,
) -> *mut u8 {
    // SAFETY: the arguments are the caller's.
    unsafe {
        if needs_no_lookup(to.addr()) || !checks_reads() && raw::surely_fits(to.addr(), len) {
            return move_bytes(to, from, len);
        }
        check_both_and_copy::<ID>(to, from, len)
    }
}

#[inline(never)]
unsafe extern "C" fn check_both_and_copy<const ID: usize>(
    to: *mut u8,
    from: *const u8,
    len: usize,
) -> *mut u8 {
    let call = Call::here(ID);
    let is_sure = raw::surely_fits(to.addr(), len) && raw::surely_fits(from.addr(), len);
    if !(is_sure || call.may_write(to, len) && call.may_read(from, len)) {
        return to;
    }
    // SAFETY: the arguments are the caller's.
    unsafe { move_bytes(to, from, len) }
}

/// `memset`.
pub(super) unsafe extern "C" fn quick_fill<const ID: usize>(
    to: *mut u8,
    value: c_int,
    len: usize,
) -> *mut u8 {
    type Memset = unsafe extern "C" fn(*mut u8, c_int, usize) -> *mut u8;
    // SAFETY: the arguments are the caller's, and each pair of stores lies within `len`.
    unsafe {
        if !needs_no_lookup(to.addr()) && !raw::surely_fits(to.addr(), len) {
            return fill::<ID, u8>(to, value, len, usize::MAX);
        }
        let byte = value as u8;
        match len {
            _ if len > SHORT => return original::<Memset>(ID)(to, value, len),
            16.. => store_ends(to, len, [[byte; 16]; 2]),
            8.. => store_ends(to, len, [[byte; 8]; 2]),
            4.. => store_ends(to, len, [[byte; 4]; 2]),
            2.. => store_ends(to, len, [[byte; 2]; 2]),
            1 => to.write(byte),
            0 => {}
        }
    }
    to
}

/// It allows overlap even for `memcpy`, as the oldest version of that in glibc does.
///
/// # Safety
/// As for `memmove`.
#[inline(always)]
unsafe fn move_bytes(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    type Memmove = unsafe extern "C" fn(*mut u8, *const u8, usize) -> *mut u8;
    // SAFETY: each pair of loads and of stores lies within `len`.
    unsafe {
        if len >= 16 {
            if len > SHORT {
                return original::<Memmove>(Id::memmove as usize)(to, from, len);
            }
            store_ends(to, len, load_ends::<u128>(from, len));
        } else if len < 4 {
            if len != 0 {
                let middle = from.add(len / 2).read();
                store_ends(to, len, load_ends::<u8>(from, len));
                to.add(len / 2).write(middle);
            }
        } else if len < 8 {
            store_ends(to, len, load_ends::<u32>(from, len));
        } else {
            store_ends(to, len, load_ends::<u64>(from, len));
        }
    }
    to
}

/// The first and the last word of a range, which cover it if it is one to two words long.
///
/// # Safety
/// The range is readable, and no shorter than a word.
#[inline(always)]
unsafe fn load_ends<Word>(from: *const u8, len: usize) -> [Word; 2] {
    // SAFETY: both words are in the range.
    unsafe {
        [from, from.add(len - size_of::<Word>())].map(|at| at.cast::<Word>().read_unaligned())
    }
}

/// # Safety
/// The range is writable, and no shorter than a word.
#[inline(always)]
unsafe fn store_ends<Word>(to: *mut u8, len: usize, [first, last]: [Word; 2]) {
    // SAFETY: both words are in the range.
    unsafe {
        to.cast::<Word>().write_unaligned(first);
        to.add(len - size_of::<Word>()).cast::<Word>().write_unaligned(last);
    }
}
