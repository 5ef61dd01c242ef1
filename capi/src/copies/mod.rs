//! Checked copies: libc's functions that fill a buffer, each held to the bounds of its block.
//!
//! None of them is exported. At start-up, and only if `check_copies` asks for it, they are put in
//! front of libc's own. So they cost nothing when they are off, never see the allocator's own
//! calls, and stay out of the way of a static link.
//!
//! Each has the contract of the function that it stands for. A refused call writes nothing. One
//! replacement often serves a function and its fortified form, whose further arguments it passes on
//! unread: they are in registers, so it does no harm if the caller gave none.

mod format;
mod io;
mod memory;
mod strings;
mod table;
#[cfg(native_asm)]
mod variadic;

use core::ffi::c_void;

use allocator::raw;
use table::{checks_reads, hook};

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

    /// As [`Self::may_write`], if reads are checked.
    #[inline(always)]
    fn may_read<T>(self, from: *const T, count: usize) -> bool {
        !checks_reads() || self.admits(from.cast(), count.saturating_mul(size_of::<T>()), false)
    }

    #[inline(always)]
    fn admits(self, start: *const c_void, len: usize, is_write: bool) -> bool {
        let fits = len <= room(start);
        if !fits {
            self.report(start, len, is_write);
        }
        fits
    }

    #[cold]
    #[inline(never)]
    fn report(self, start: *const c_void, len: usize, is_write: bool) {
        raw::report_range(hook(self.id).name(), start.addr(), len, is_write, self.caller);
    }
}

/// One copy of the lookup, for all but the most frequent functions.
#[inline(never)]
fn room(address: *const c_void) -> usize {
    raw::room(address.addr())
}

/// libc's own version of a function in the table.
///
/// # Safety
/// `F` is the type of a pointer to that function, and libc has the function.
#[inline(always)]
unsafe fn original<F: Copy>(id: usize) -> F {
    // SAFETY: the address is stored before any replacement can be called.
    unsafe { core::mem::transmute_copy(&hook(id).original()) }
}

/// What a refused call gives where it can fail: the kernel's answer to a bad buffer.
fn refusal<T>(failure: T) -> T {
    crate::fail::<()>(libc::EFAULT);
    failure
}
