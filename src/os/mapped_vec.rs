//! A growable array in a metadata mapping.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::{map_metadata, unmap_metadata};

const FIRST_BYTES: usize = 32 << 10;

/// Like `Vec<T>`, without an allocator. All zero bytes are an empty one.
pub(crate) struct MappedVec<T: Copy> {
    start: Option<NonNull<T>>,
    len: usize,
    capacity: usize,
}

// SAFETY: it owns its elements.
unsafe impl<T: Copy + Send> Send for MappedVec<T> {}
// SAFETY: shared access only reads them.
unsafe impl<T: Copy + Sync> Sync for MappedVec<T> {}

impl<T: Copy> MappedVec<T> {
    pub(crate) const fn new() -> Self {
        Self { start: None, len: 0, capacity: 0 }
    }

    /// Appends `value`, or gives `None` when out of memory.
    #[must_use]
    pub(crate) fn push(&mut self, value: T) -> Option<()> {
        self.reserve(1)?;
        // SAFETY: `reserve` made room for one more.
        unsafe { self.start?.add(self.len).write(value) };
        self.len += 1;
        Some(())
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.len -= 1;
        Some(last)
    }

    /// Makes room for `more` elements, so that pushing them can't fail.
    #[must_use]
    pub(crate) fn reserve(&mut self, more: usize) -> Option<()> {
        let needed = self.len.checked_add(more)?;
        if needed > self.capacity {
            let capacity = needed.max(self.capacity * 2).max(FIRST_BYTES / size_of::<T>());
            let start = map_metadata(capacity.checked_mul(size_of::<T>())?)?.cast::<T>();
            // SAFETY: the new mapping is page-aligned, and larger than the old one.
            unsafe { start.as_ptr().copy_from_nonoverlapping(self.as_ptr(), self.len) };
            *self = Self { start: Some(start), len: self.len, capacity };
        }
        Some(())
    }
}

impl<T: Copy> Deref for MappedVec<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        let start = self.start.unwrap_or(NonNull::dangling());
        // SAFETY: the first `len` elements were written by `push`.
        unsafe { core::slice::from_raw_parts(start.as_ptr(), self.len) }
    }
}

impl<T: Copy> DerefMut for MappedVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let start = self.start.unwrap_or(NonNull::dangling());
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), self.len) }
    }
}

impl<T: Copy> Drop for MappedVec<T> {
    fn drop(&mut self) {
        if let Some(start) = self.start {
            // SAFETY: `reserve` mapped this many bytes, and no borrow outlives `self`.
            unsafe { unmap_metadata(start.cast(), self.capacity * size_of::<T>()) }
        }
    }
}
