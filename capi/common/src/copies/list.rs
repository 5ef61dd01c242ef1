//! C's `va_list`, which stable Rust has no type for.

/// A `va_list`, as the ABI lays it out. Functions get a pointer to it, and a copy is a `va_copy`.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct List {
    pub(super) general_offset: u32,
    pub(super) vector_offset: u32,
    pub(super) stack: *const u8,
    pub(super) registers: *const u8,
}

/// A `va_list`, as the ABI lays it out. Functions get a pointer to it, and a copy is a `va_copy`.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct List {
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
    pub(crate) unsafe fn next_word(&mut self) -> usize {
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

    /// Passes over a `double`, or one that `is_long`. x86-64 has those on the stack alone.
    pub(super) fn skip_float(&mut self, is_long: bool) {
        if allocator::by_arch!(!is_long && self.vector_offset < 176, self.vector_offset < 0) {
            self.vector_offset += 16;
        } else {
            let size = if is_long { 16 } else { 8 };
            self.stack = self.stack.map_addr(|at| at.next_multiple_of(size) + size);
        }
    }
}
