//! `strcpy`, `strcat` and their relatives. Each is measured first, and then left to libc.

use super::call::{Call, room};
use super::settings::{Level, level};
use crate::character::{ANY, Character};
use crate::wrapped::next::next;

impl Call {
    /// As [`Character::length`], of a string that the call reads. If all reads are checked and the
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
        let room = if level() == Level::All { room(text.cast()) / size_of::<C>() } else { ANY };
        // SAFETY: this reads no more than the call would.
        let length = unsafe { C::length(text, limit.min(room)) };
        if length == room && room < limit {
            self.report(text.cast(), (room + 1) * size_of::<C>(), false);
            return None;
        }
        // With `most`, only the string's own length shows whether it is to be checked.
        (room != ANY || self.may_read(text, limit.min(length + 1))).then_some(length)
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

/// Passes a call on if its source may be read, up to `limit`, and `fits` admits a string of that
/// length. Otherwise it gives `refused`.
///
/// # Safety
/// The arguments are those of a call of the function `id`, which returns an `R`.
#[inline(always)]
unsafe fn forward<C: Character, R>(
    id: usize,
    (to, from, third, fourth): (*mut C, *const C, usize, usize),
    limit: usize,
    refused: R,
    fits: impl FnOnce(Call, usize) -> bool,
) -> R {
    type Next<C, R> = unsafe extern "C" fn(*mut C, *const C, usize, usize) -> R;
    let call = Call::here(id);
    // SAFETY: the arguments are the caller's.
    unsafe {
        let passes = || call.source_length(from, limit).is_some_and(|len| fits(call, len));
        match level() == Level::Off || passes() {
            true => next::<Next<C, R>>(id)(to, from, third, fourth),
            false => refused,
        }
    }
}

/// Defines functions of a destination, a source and up to two more arguments, by what [`forward`]
/// needs to know.
macro_rules! functions {
    ($(
        $(#[$doc:meta])*
        $name:ident($to:ident, $third:ident) -> $result:ty:
        reads $limit:expr, refusal $refused:expr, $fits:expr;
    )*) => {$(
        $(#[$doc])*
        pub unsafe extern "C" fn $name<const ID: usize, C: Character>(
            $to: *mut C,
            from: *const C,
            $third: usize,
            fourth: usize,
        ) -> $result {
            // SAFETY: the arguments are the caller's.
            unsafe { forward(ID, ($to, from, $third, fourth), $limit, $refused, $fits) }
        }
    )*};
}

functions! {
    /// `strcpy` and `stpcpy`.
    copy(to, object_size) -> *mut C:
        reads ANY, refusal to, |call, len| call.may_write(to, len + 1);
    /// `strncpy` and `stpncpy`, which always write `count` characters.
    copy_padded(to, count) -> *mut C:
        reads count, refusal to, |call, _| call.may_write(to, count);
    /// `strlcpy`, which writes at most `size` characters. A refusal looks like a string that was cut.
    copy_cut(to, size) -> usize:
        reads ANY, refusal size, |call, len| call.may_write(to, size.min(len + 1));
    /// `strcat`.
    append(to, object_size) -> *mut C:
        reads ANY, refusal to, |call, len| call.may_append(to, len, ANY);
    /// `strncat`, which adds at most `count` characters, and a NUL.
    append_at_most(to, count) -> *mut C:
        reads count, refusal to, |call, len| call.may_append(to, len, ANY);
    /// `strlcat`, in the manner of `copy_cut`.
    append_cut(to, size) -> usize:
        reads ANY, refusal size, |call, len| call.may_append(to, len, size);
}
