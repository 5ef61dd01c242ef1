//! `strcpy`, `strcat` and their relatives. Each is measured first, and then left to libc.

use libc::wchar_t;

use super::{Call, checks_reads, original, room};

/// No limit on a length.
const ANY: usize = usize::MAX;

unsafe extern "C" {
    fn wcsnlen(text: *const wchar_t, limit: usize) -> usize;
}

/// A narrow or a wide character.
pub(super) trait Character {
    /// The length of a string, or `limit` if that is less.
    ///
    /// # Safety
    /// That much of it is readable, and its NUL if it is shorter than `limit`.
    unsafe fn length(text: *const Self, limit: usize) -> usize;
}

impl Character for u8 {
    unsafe fn length(text: *const u8, limit: usize) -> usize {
        // SAFETY: the contract is the same.
        unsafe { libc::strnlen(text.cast(), limit) }
    }
}

impl Character for wchar_t {
    unsafe fn length(text: *const wchar_t, limit: usize) -> usize {
        // SAFETY: the contract is the same. Before 2.34, glibc overflows on a greater limit.
        unsafe { wcsnlen(text, limit.min(isize::MAX as usize / size_of::<wchar_t>())) }
    }
}

impl Call {
    /// As [`Character::length`], of a string that the call reads. If reads are checked and the
    /// block ends first, that is reported as a read of one character more than the block has.
    ///
    /// # Safety
    /// As for [`Character::length`].
    #[inline(always)]
    pub(super) unsafe fn source_length<C: Character>(
        self,
        text: *const C,
        limit: usize,
    ) -> Option<usize> {
        let room = if checks_reads() { room(text.cast()) / size_of::<C>() } else { ANY };
        // SAFETY: this reads no more than the call would.
        let length = unsafe { C::length(text, limit.min(room)) };
        if length == room && room < limit {
            self.report(text.cast(), (room + 1) * size_of::<C>(), false);
            return None;
        }
        Some(length)
    }

    /// Whether the string at `to` may grow by `count` characters and a NUL, or to `size` in all if
    /// that is less. The search for its end never leaves the block.
    ///
    /// # Safety
    /// As for [`Character::length`], with `size` as the limit.
    #[inline(always)]
    unsafe fn may_append<C: Character>(self, to: *mut C, count: usize, size: usize) -> bool {
        let room = room(to.cast());
        if size.saturating_mul(size_of::<C>()) <= room {
            return true;
        }
        // SAFETY: this reads no more than the call would.
        let length = unsafe { C::length(to, room / size_of::<C>()) };
        self.may_write(to, (length + count + 1).min(size))
    }
}

/// Passes the call on if it is allowed, and otherwise gives `refused`.
///
/// # Safety
/// The arguments are those of a call of the function `id`, which returns an `R`.
#[inline(always)]
unsafe fn finish<C, R>(
    id: usize,
    allowed: bool,
    (to, from, third, fourth): (*mut C, *const C, usize, usize),
    refused: R,
) -> R {
    type Original<C, R> = unsafe extern "C" fn(*mut C, *const C, usize, usize) -> R;
    if allowed {
        // SAFETY: the arguments are the caller's.
        unsafe { original::<Original<C, R>>(id)(to, from, third, fourth) }
    } else {
        refused
    }
}

/// `strcpy` and `stpcpy`.
pub(super) unsafe extern "C" fn copy<const ID: usize, C: Character>(
    to: *mut C,
    from: *const C,
    object_size: usize,
) -> *mut C {
    let call = Call::here(ID);
    // SAFETY: the arguments are the caller's.
    unsafe {
        let allowed = call.source_length(from, ANY).is_some_and(|len| call.may_write(to, len + 1));
        finish(ID, allowed, (to, from, object_size, 0), to)
    }
}

/// `strncpy` and `stpncpy`, which always write `count` characters.
pub(super) unsafe extern "C" fn copy_padded<const ID: usize, C: Character>(
    to: *mut C,
    from: *const C,
    count: usize,
    object_size: usize,
) -> *mut C {
    let call = Call::here(ID);
    // SAFETY: the arguments are the caller's.
    unsafe {
        let allowed = call.may_write(to, count)
            && (!checks_reads() || call.source_length(from, count).is_some());
        finish(ID, allowed, (to, from, count, object_size), to)
    }
}

/// `strlcpy`, which writes at most `size` characters. A refusal looks like a string that was cut.
pub(super) unsafe extern "C" fn copy_cut<const ID: usize, C: Character>(
    to: *mut C,
    from: *const C,
    size: usize,
    object_size: usize,
) -> usize {
    let call = Call::here(ID);
    // SAFETY: the arguments are the caller's.
    unsafe {
        let allowed =
            call.source_length(from, ANY).is_some_and(|len| call.may_write(to, size.min(len + 1)));
        finish(ID, allowed, (to, from, size, object_size), size)
    }
}

/// `strcat`.
pub(super) unsafe extern "C" fn append<const ID: usize, C: Character>(
    to: *mut C,
    from: *const C,
    object_size: usize,
) -> *mut C {
    let call = Call::here(ID);
    // SAFETY: the arguments are the caller's.
    unsafe {
        let allowed =
            call.source_length(from, ANY).is_some_and(|len| call.may_append(to, len, ANY));
        finish(ID, allowed, (to, from, object_size, 0), to)
    }
}

/// `strncat`, which adds at most `count` characters, and a NUL.
pub(super) unsafe extern "C" fn append_at_most<const ID: usize, C: Character>(
    to: *mut C,
    from: *const C,
    count: usize,
    object_size: usize,
) -> *mut C {
    let call = Call::here(ID);
    // SAFETY: the arguments are the caller's.
    unsafe {
        let allowed =
            call.source_length(from, count).is_some_and(|len| call.may_append(to, len, ANY));
        finish(ID, allowed, (to, from, count, object_size), to)
    }
}

/// `strlcat`, in the manner of [`copy_cut`].
pub(super) unsafe extern "C" fn append_cut<const ID: usize, C: Character>(
    to: *mut C,
    from: *const C,
    size: usize,
    object_size: usize,
) -> usize {
    let call = Call::here(ID);
    // SAFETY: the arguments are the caller's.
    unsafe {
        let allowed =
            call.source_length(from, ANY).is_some_and(|len| call.may_append(to, len, size));
        finish(ID, allowed, (to, from, size, object_size), size)
    }
}
