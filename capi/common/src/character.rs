//! The lengths of narrow and wide strings.

use libc::wchar_t;

/// No limit on a length.
pub(crate) const ANY: usize = usize::MAX;

unsafe extern "C" {
    fn wcsnlen(text: *const wchar_t, limit: usize) -> usize;
}

/// A narrow or a wide character.
pub trait Character: Copy + Default {
    /// Its number.
    fn code(self) -> u32;

    /// The length of a string, or `limit` if that is less.
    ///
    /// # Safety
    /// That much of it is readable, and its NUL if it is shorter than `limit`.
    unsafe fn length(text: *const Self, limit: usize) -> usize;
}

impl Character for u8 {
    fn code(self) -> u32 {
        self.into()
    }

    unsafe fn length(text: *const u8, limit: usize) -> usize {
        // SAFETY: the contract is the same.
        unsafe { libc::strnlen(text.cast(), limit) }
    }
}

impl Character for wchar_t {
    fn code(self) -> u32 {
        u32::from_ne_bytes(self.to_ne_bytes())
    }

    unsafe fn length(text: *const wchar_t, limit: usize) -> usize {
        // SAFETY: the contract is the same. Before 2.34, glibc overflows on a greater limit.
        unsafe { wcsnlen(text, limit.min(isize::MAX as usize / size_of::<wchar_t>())) }
    }
}
