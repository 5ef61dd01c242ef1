//! A growable array in a metadata mapping.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::store;

/// Like `Vec<T>`, without an allocator. All zero bytes are an empty one.
///
/// It starts at `FIRST_BYTES`. The default is enough for a mapping of its own, so that growing
/// takes no lock.
pub(crate) struct MappedVec<T: Copy, const FIRST_BYTES: usize = 32_768> {
    start: Option<NonNull<T>>,
    len: usize,
    capacity: usize,
}

/// One that starts small, in a mapping that it shares.
pub(crate) type PackedVec<T> = MappedVec<T, 64>;

// SAFETY: it owns its elements.
unsafe impl<T: Copy + Send, const FIRST_BYTES: usize> Send for MappedVec<T, FIRST_BYTES> {}
// SAFETY: shared access only reads them.
unsafe impl<T: Copy + Sync, const FIRST_BYTES: usize> Sync for MappedVec<T, FIRST_BYTES> {}

impl<T: Copy, const FIRST_BYTES: usize> MappedVec<T, FIRST_BYTES> {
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

    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Keeps the elements that `keep` accepts, in order.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            if keep(&self[index]) {
                self.swap(kept, index);
                kept += 1;
            }
        }
        self.len = kept;
    }

    /// Makes room for `more` elements, so that pushing them can't fail.
    #[must_use]
    pub(crate) fn reserve(&mut self, more: usize) -> Option<()> {
        let needed = self.len.checked_add(more)?;
        if needed > self.capacity {
            let capacity = needed.max(self.capacity * 2).max(FIRST_BYTES / size_of::<T>());
            let start = store::take(capacity.checked_mul(size_of::<T>())?)?.cast::<T>();
            // SAFETY: the new piece is aligned to a cache line, and larger than the old one.
            unsafe { start.as_ptr().copy_from_nonoverlapping(self.as_ptr(), self.len) };
            *self = Self { start: Some(start), len: self.len, capacity };
        }
        Some(())
    }
}

impl<T: Copy, const FIRST_BYTES: usize> Deref for MappedVec<T, FIRST_BYTES> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        let start = self.start.unwrap_or(NonNull::dangling());
        // SAFETY: the first `len` elements were written by `push`.
        unsafe { core::slice::from_raw_parts(start.as_ptr(), self.len) }
    }
}

impl<T: Copy, const FIRST_BYTES: usize> DerefMut for MappedVec<T, FIRST_BYTES> {
    fn deref_mut(&mut self) -> &mut [T] {
        let start = self.start.unwrap_or(NonNull::dangling());
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), self.len) }
    }
}

impl<T: Copy, const FIRST_BYTES: usize> Drop for MappedVec<T, FIRST_BYTES> {
    fn drop(&mut self) {
        if let Some(start) = self.start {
            // SAFETY: `reserve` took this many bytes, and no borrow outlives `self`.
            unsafe { store::give_back(start.cast(), self.capacity * size_of::<T>()) }
        }
    }
}
