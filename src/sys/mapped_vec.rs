//! A growable array in metadata.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::store;

/// Like `Vec<T>`, without an allocator.
///
/// It starts at `FIRST_BYTES`. The default is enough for a mapping of its own, so that growing
/// takes no lock.
pub(crate) struct MappedVec<T, const FIRST_BYTES: usize = { 2 * store::LARGEST }> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
}

/// One that starts small, in a mapping that it shares.
pub(crate) type PackedVec<T> = MappedVec<T, 64>;

// SAFETY: it owns its elements.
unsafe impl<T: Send, const FIRST_BYTES: usize> Send for MappedVec<T, FIRST_BYTES> {}
// SAFETY: shared access only reads them.
unsafe impl<T: Sync, const FIRST_BYTES: usize> Sync for MappedVec<T, FIRST_BYTES> {}

impl<T, const FIRST_BYTES: usize> MappedVec<T, FIRST_BYTES> {
    pub(crate) const fn new() -> Self {
        Self { start: NonNull::dangling(), len: 0, capacity: 0 }
    }

    /// An empty one with room for exactly `capacity` elements.
    pub(crate) fn with_capacity(capacity: usize) -> Option<Self> {
        const { assert!(align_of::<T>() <= store::ALIGN) };
        let start = match capacity {
            0 => NonNull::dangling(),
            _ => store::take(capacity.checked_mul(size_of::<T>())?)?.cast(),
        };
        Some(Self { start, len: 0, capacity })
    }

    #[inline(always)]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Appends `value`, or gives `None` and drops it when out of memory.
    #[must_use]
    pub(crate) fn push(&mut self, value: T) -> Option<()> {
        self.reserve(1)?;
        self.push_within_capacity(value).ok()
    }

    #[inline(always)]
    pub(crate) fn push_within_capacity(&mut self, value: T) -> Result<(), T> {
        if self.len == self.capacity {
            return Err(value);
        }
        // SAFETY: there is room for one more.
        unsafe { self.start.add(self.len).write(value) };
        self.len += 1;
        Ok(())
    }

    /// Appends what `next` gives, until there are `len` elements or there is no room.
    #[inline(always)]
    pub(crate) fn fill_to(&mut self, len: usize, mut next: impl FnMut() -> Option<T>) {
        let (start, end, mut filled) = (self.start, len.min(self.capacity), self.len);
        while filled < end
            && let Some(value) = next()
        {
            // SAFETY: it is within the capacity.
            unsafe { start.add(filled).write(value) };
            filled += 1;
        }
        self.len = filled;
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: it was an element, and no longer counts as one.
        Some(unsafe { self.start.add(self.len).read() })
    }

    /// Removes the last element, if `accept` gives something for it and the one before.
    #[inline(always)]
    pub(crate) fn pop_with<U>(
        &mut self,
        accept: impl FnOnce(&T, Option<&T>) -> Option<U>,
    ) -> Option<(T, U)> {
        let (last, rest) = self.split_last()?;
        let (given, len) = (accept(last, rest.last())?, rest.len());
        // SAFETY: it is an element, and no longer counts as one below.
        let last = unsafe { core::ptr::read(last) };
        self.len = len;
        Some((last, given))
    }

    /// Removes an element, and puts the last in its place.
    pub(crate) fn swap_remove(&mut self, index: usize) -> Option<T> {
        let last = self.len.checked_sub(1).filter(|&last| index <= last)?;
        self.swap(index, last);
        self.pop()
    }

    /// Moves the last `count` elements of `other` here, in order, or as many as there is room for.
    #[inline]
    pub(crate) fn take_from(&mut self, other: &mut Self, count: usize) {
        let count = count.min(other.len).min(self.capacity - self.len);
        other.len -= count;
        // SAFETY: those were elements of `other`, and there is room for them.
        unsafe {
            other.start.add(other.len).copy_to_nonoverlapping(self.start.add(self.len), count)
        };
        self.len += count;
    }

    /// Gives each element from `len` on to `take`, in order.
    #[inline(always)]
    pub(crate) fn drain_from(&mut self, len: usize, mut take: impl FnMut(T)) {
        let (start, end) = (self.start, self.len);
        self.len = len.min(end);
        // SAFETY: each was an element, and no longer counts as one.
        (len..end).for_each(|index| take(unsafe { start.add(index).read() }));
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.drain_from(len, drop);
    }

    /// Keeps the elements that `keep` accepts, in order.
    pub(crate) fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        let kept = self.partition(keep);
        self.truncate(kept);
    }

    /// Moves the elements that `is_first` accepts to the front, in order, and counts them.
    #[inline]
    pub(crate) fn partition(&mut self, mut is_first: impl FnMut(&T) -> bool) -> usize {
        let (elements, mut count) = (&mut **self, 0);
        for index in 0..elements.len() {
            if is_first(&elements[index]) {
                elements.swap(count, index);
                count += 1;
            }
        }
        count
    }

    /// Makes room for `more` elements, so that pushing them can't fail.
    #[must_use]
    #[inline]
    pub(crate) fn reserve(&mut self, more: usize) -> Option<()> {
        let needed = self.len.checked_add(more)?;
        if needed <= self.capacity {
            return Some(());
        }
        self.set_capacity(needed.max(self.capacity * 2).max(FIRST_BYTES / size_of::<T>()))
    }

    /// Moves to a piece with room for exactly `capacity` elements, if they fit.
    #[cold]
    pub(crate) fn set_capacity(&mut self, capacity: usize) -> Option<()> {
        (self.len <= capacity).then_some(())?;
        let mut moved = Self::with_capacity(capacity)?;
        moved.take_from(self, capacity);
        *self = moved;
        Some(())
    }
}

impl<T, const FIRST_BYTES: usize> Deref for MappedVec<T, FIRST_BYTES> {
    type Target = [T];
    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` elements were written.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T, const FIRST_BYTES: usize> DerefMut for MappedVec<T, FIRST_BYTES> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T, const FIRST_BYTES: usize> Drop for MappedVec<T, FIRST_BYTES> {
    fn drop(&mut self) {
        self.truncate(0);
        if self.capacity > 0 {
            // SAFETY: `with_capacity` took this many bytes, and no borrow outlives `self`.
            unsafe { store::give_back(self.start.cast(), self.capacity * size_of::<T>()) }
        }
    }
}
