//! Checked copies: libc's functions that fill a buffer, each held to the bounds of its block.
//!
//! They are [exported](crate::wrapped) as ordinary symbols, and pass each call on to the next definition.
//!
//! Each has the contract of the function that it stands for. A refused call writes nothing outside its
//! block. One function often serves a name and its fortified form, whose further arguments it passes on
//! unread: they are in registers, so it does no harm if the caller gave none.

pub(crate) mod format;
pub(crate) mod io;
mod list;
pub(crate) mod memory;
mod settings;
pub(crate) mod streams;
pub(crate) mod strings;
pub(crate) mod variadic;

use core::ffi::c_void;
use core::mem::MaybeUninit;

use allocator::raw;
pub(crate) use settings::Settings;
use settings::{Level, level};

use crate::wrapped::NAMES;

/// `check_copies=most` checks the source of a longer copy. Up to this length, the jump to libc would cost
/// about as much as the work.
const SHORT: usize = 32;

/// The longest buffer that a refused `sprintf`, `fread` or `fgets` leaves as it was.
const RESTORED: usize = 1024;

/// One call of a checked function.
#[derive(Clone, Copy)]
struct Call {
    /// The function's place in the table.
    id: usize,
    caller: usize,
}

impl Call {
    /// The call of the function that this is inlined into.
    #[inline(always)]
    fn here(id: usize) -> Self {
        Self { id, caller: raw::boundary() }
    }

    /// Whether `count` items fit at `to`. If not, that has been reported.
    #[inline(always)]
    fn may_write<T>(self, to: *mut T, count: usize) -> bool {
        self.admits(to.cast(), count.saturating_mul(size_of::<T>()), true)
    }

    /// Whether a copy may take `count` items from `from`.
    #[inline(always)]
    fn may_read<T>(self, from: *const T, count: usize) -> bool {
        let len = count.saturating_mul(size_of::<T>());
        let least = if len > SHORT { Level::Most } else { Level::All };
        level() < least || self.admits(from.cast(), len, false)
    }

    /// Whether `len` bytes at `from` may leave the process.
    #[inline(always)]
    fn may_output(self, from: *const u8, len: usize) -> bool {
        level() < Level::Most || self.admits(from.cast(), len, false)
    }

    #[inline(always)]
    fn admits(self, start: *const c_void, len: usize, is_write: bool) -> bool {
        let fits = len <= room(start);
        if !fits {
            self.report(start, len, is_write);
        }
        fits
    }

    /// Has `work` fill up to `room` bytes at `to`, for a call whose length shows only then. An error of
    /// its is the length that the call needed. That is reported, and a short buffer gets its contents back.
    ///
    /// # Safety
    /// `to` has that room.
    #[inline(always)]
    unsafe fn fill<T>(
        self,
        to: *mut u8,
        room: usize,
        work: impl FnOnce() -> Result<T, usize>,
    ) -> Option<T> {
        let mut saved = MaybeUninit::<[u8; RESTORED]>::uninit();
        let (saved, len) = (saved.as_mut_ptr().cast(), if room <= RESTORED { room } else { 0 });
        // SAFETY: both have `len` bytes.
        let copy = |to, from| unsafe { memory::copy_unchecked(to, from, len) };
        copy(saved, to);
        let refuse = |&needed: &usize| {
            copy(to, saved);
            self.report(to.cast(), needed, true);
        };
        work().inspect_err(refuse).ok()
    }

    #[cold]
    #[inline(never)]
    fn report(self, start: *const c_void, len: usize, is_write: bool) {
        raw::report_range(NAMES[self.id], start.addr(), len, is_write, self.caller);
    }
}

/// The bytes from `address` on that a call may touch. This is one copy of the lookup, for all but the most
/// frequent functions.
#[inline(never)]
fn room(address: *const c_void) -> usize {
    if level() == Level::Off { usize::MAX } else { raw::room(address.addr()) }
}

/// What a refused call gives where it can fail: the kernel's answer to a bad buffer.
fn refusal<T>(failure: T) -> T {
    crate::fail::<()>(libc::EFAULT);
    failure
}
