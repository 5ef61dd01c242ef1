//! `memcpy`, `memset` and their relatives, whose length is exact.

use core::ffi::c_int;

use allocator::raw;

use super::call::{Call, Memmove};
use super::settings::{is_quick, is_surely_off, surely_fits};
use crate::wrapped::list::Id;
use crate::wrapped::next::{known_next, next};

type Memset = unsafe extern "C" fn(*mut u8, c_int, usize) -> *mut u8;

/// `mempcpy`, the wide copies and the fortified ones.
#[inline(never)]
pub unsafe extern "C" fn copy<const ID: usize, T>(
    to: *mut T,
    from: *const T,
    count: usize,
    object_size: usize,
) -> *mut T {
    type Next<T> = unsafe extern "C" fn(*mut T, *const T, usize, usize) -> *mut T;
    let call = Call::here(ID);
    if !(call.may_write(to, count) && call.may_read(from, count)) {
        return to;
    }
    // SAFETY: the arguments are the caller's.
    unsafe { next::<Next<T>>(ID)(to, from, count, object_size) }
}

/// `wmemset` and the fortified fills.
#[inline(never)]
pub unsafe extern "C" fn fill<const ID: usize, T>(
    to: *mut T,
    value: c_int,
    count: usize,
    object_size: usize,
) -> *mut T {
    type Next<T> = unsafe extern "C" fn(*mut T, c_int, usize, usize) -> *mut T;
    if !Call::here(ID).may_write(to, count) {
        return to;
    }
    // SAFETY: the arguments are the caller's.
    unsafe { next::<Next<T>>(ID)(to, value, count, object_size) }
}

// In these three, what is rare is a jump to another function, so they need no stack frame. They look
// nothing up while the table is empty, since an IFUNC resolver may call them before this library is relocated.

#[inline(always)]
pub unsafe fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the arguments are the caller's.
    unsafe { copy_bytes::<{ Id::memcpy as usize }>(to, from, len) }
}

#[inline(always)]
pub unsafe fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the arguments are the caller's.
    unsafe { copy_bytes::<{ Id::memmove as usize }>(to, from, len) }
}

#[inline(always)]
pub unsafe fn memset(to: *mut u8, value: c_int, len: usize) -> *mut u8 {
    const ID: usize = Id::memset as usize;
    // SAFETY: the arguments are the caller's.
    unsafe {
        match known_next(ID).filter(|_| is_surely_off() || surely_fits(to, len)) {
            Some(_) if is_quick(len) => set_short(to, value as u8, len),
            Some(next) => core::mem::transmute::<usize, Memset>(next)(to, value, len),
            None => fill::<ID, u8>(to, value, len, usize::MAX),
        }
    }
}

#[inline(always)]
unsafe fn copy_bytes<const ID: usize>(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the arguments are the caller's.
    unsafe {
        if is_quick(len) && surely_fits(to, len) {
            return move_short(to, from, len);
        }
        match known_next(ID) {
            Some(next) if is_surely_off() => {
                core::mem::transmute::<usize, Memmove>(next)(to, from, len)
            }
            _ => check_both_and_copy::<ID>(to, from, len),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn check_both_and_copy<const ID: usize>(
    to: *mut u8,
    from: *const u8,
    len: usize,
) -> *mut u8 {
    // SAFETY: the arguments are the caller's.
    unsafe {
        if let Some(next) = known_next(ID)
            && raw::surely_fits(to.addr(), len)
            && raw::surely_fits(from.addr(), len)
        {
            return core::mem::transmute::<usize, Memmove>(next)(to, from, len);
        }
        copy::<ID, u8>(to, from, len, usize::MAX)
    }
}

/// # Safety
/// As for `memset`, of up to 32 bytes.
#[inline(always)]
unsafe fn set_short(to: *mut u8, byte: u8, len: usize) -> *mut u8 {
    // SAFETY: each pair of stores lies within `len`.
    unsafe {
        match len {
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
/// As for `memmove`, of up to 32 bytes.
#[inline(always)]
unsafe fn move_short(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: each pair of loads and of stores lies within `len`.
    unsafe {
        if len >= 16 {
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
