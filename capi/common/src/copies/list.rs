//! C's `va_list`, which stable Rust has no type for.

/// A `va_list`, as the ABI lays it out. Functions get a pointer to it, and a copy is a `va_copy`.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct List {
    pub(super) general_offset: u32,
    pub(super) vector_offset: u32,
    pub(super) stack: *const u8,
    pub(super) registers: *const u8,
}

/// A `va_list`, as the ABI lays it out. Functions get a pointer to it, and a copy is a `va_copy`.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct List {
    pub(super) stack: *const u8,
    pub(super) general_end: *const u8,
    pub(super) vector_end: *const u8,
    pub(super) general_offset: i32,
    pub(super) vector_offset: i32,
}

impl List {
    /// Takes the next integer or pointer.
    ///
    /// # Safety
    /// The list has one.
    pub(super) unsafe fn next_word(&mut self) -> usize {
        let offset = self.general_offset as isize;
        #[cfg(target_arch = "x86_64")]
        let saved = (offset < 48).then(|| self.registers.wrapping_offset(offset));
        #[cfg(target_arch = "aarch64")]
        let saved = (offset < 0).then(|| self.general_end.wrapping_offset(offset));
        let word = saved.unwrap_or(self.stack);
        match saved {
            Some(_) => self.general_offset += 8,
            None => self.stack = word.wrapping_add(8),
        }
        // SAFETY: as the caller promised.
        unsafe { word.cast::<usize>().read() }
    }
}
