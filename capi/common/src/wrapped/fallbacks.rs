//! Functions that take a wrapper's call when there is none of libc's to take it.

use core::ffi::c_int;

use libc::wchar_t;

use super::list::{Id, NAMES};
use crate::character::{ANY, Character};

/// What takes the calls that compilers make unasked, until libc's functions have been found.
pub(super) fn before_start(id: usize) -> Option<usize> {
    // The accesses are volatile so that the compiler doesn't make the loops into calls.
    unsafe extern "C" fn copy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
        for step in 0..len {
            let at = if to.addr() <= from.addr() { step } else { len - 1 - step };
            // SAFETY: both ranges have `len` bytes.
            unsafe { to.add(at).write_volatile(from.add(at).read_volatile()) };
        }
        to
    }
    unsafe extern "C" fn fill(to: *mut u8, value: c_int, len: usize) -> *mut u8 {
        // SAFETY: the range has `len` bytes.
        (0..len).for_each(|at| unsafe { to.add(at).write_volatile(value as u8) });
        to
    }
    match id {
        _ if id == Id::memset as usize => Some(fill as *const () as usize),
        _ if id == Id::memcpy as usize || id == Id::memmove as usize => {
            Some(copy as *const () as usize)
        }
        _ => None,
    }
}

/// What takes the calls of `strlcpy` and its relatives, which glibc lacks before 2.38. A library that is
/// loaded later may bring its own, and is bound to ours all the same.
pub(super) fn for_missing(id: usize) -> Option<usize> {
    unsafe extern "C" fn copy<C: Character>(to: *mut C, from: *const C, size: usize) -> usize {
        // SAFETY: `from` is a string, and `to` has `size` characters.
        unsafe {
            let len = C::length(from, ANY);
            if let Some(kept) = size.checked_sub(1).map(|most| most.min(len)) {
                to.copy_from(from, kept);
                to.add(kept).write(C::default());
            }
            len
        }
    }
    unsafe extern "C" fn append<C: Character>(to: *mut C, from: *const C, size: usize) -> usize {
        // SAFETY: likewise.
        unsafe {
            let used = C::length(to, size);
            used + copy(to.add(used), from, size - used)
        }
    }
    let function = match NAMES[id].trim_start_matches('_').trim_end_matches("_chk") {
        "strlcpy" => copy::<u8> as *const (),
        "wcslcpy" => copy::<wchar_t> as _,
        "strlcat" => append::<u8> as _,
        "wcslcat" => append::<wchar_t> as _,
        _ => return None,
    };
    Some(function.addr())
}
