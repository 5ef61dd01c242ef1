//! A growable array in metadata.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::{bytes, store};
use crate::mode::usually;

/// Like `Vec<T>`, without an allocator.
///
/// It starts at `FIRST_BYTES`. The default is enough for a mapping of its own, so that growing
/// takes no lock.
pub(crate) struct MappedVec<T, const FIRST_BYTES: usize = { 2 * store::LARGEST }> {
    start: NonNull<T>,
    /// The end of the elements, and of the room for them. With pointers in place of counts, a push
    /// and a pop need no arithmetic.
    end: NonNull<T>,
    limit: NonNull<T>,
}

/// One that starts small, in a mapping that it shares.
pub(crate) type PackedVec<T> = MappedVec<T, 64>;

// SAFETY: it owns its elements.
unsafe impl<T: Send, const FIRST_BYTES: usize> Send for MappedVec<T, FIRST_BYTES> {}
// SAFETY: shared access only reads them.
unsafe impl<T: Sync, const FIRST_BYTES: usize> Sync for MappedVec<T, FIRST_BYTES> {}

impl<T, const FIRST_BYTES: usize> MappedVec<T, FIRST_BYTES> {
    pub(crate) const fn new() -> Self {
        Self { start: NonNull::dangling(), end: NonNull::dangling(), limit: NonNull::dangling() }
    }

    /// An empty one with room for exactly `capacity` elements.
    pub(crate) fn with_capacity(capacity: usize) -> Option<Self> {
        const { assert!(align_of::<T>() <= store::ALIGN && size_of::<T>() > 0) };
        let start = match capacity {
            0 => NonNull::dangling(),
            _ => store::take(capacity.checked_mul(size_of::<T>())?)?.cast(),
        };
        // SAFETY: the piece is that long.
        Some(Self { start, end: start, limit: unsafe { start.add(capacity) } })
    }

    pub(crate) fn capacity(&self) -> usize {
        // SAFETY: both are in one piece, in this order.
        unsafe { self.limit.offset_from_unsigned(self.start) }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.end == self.limit
    }

    /// Appends `value`, or gives `None` and drops it when out of memory.
    #[must_use]
    pub(crate) fn push(&mut self, value: T) -> Option<()> {
        self.reserve(1)?;
        self.push_within_capacity(value).ok()
    }

    pub(crate) fn push_within_capacity(&mut self, value: T) -> Result<(), T> {
        if self.is_full() {
            return Err(value);
        }
        // SAFETY: there is room for one more.
        unsafe {
            self.end.write(value);
            self.end = self.end.add(1);
        }
        Ok(())
    }

    /// The place after the last element.
    pub(super) fn end(&self) -> NonNull<T> {
        self.end
    }

    /// # Safety
    /// `end` is within the capacity, and there are elements up to it.
    pub(super) unsafe fn set_end(&mut self, end: NonNull<T>) {
        self.end = end;
    }

    /// Appends what `next` gives, until there are `len` elements or there is no room.
    #[inline(always)]
    pub(crate) fn fill_to(&mut self, len: usize, mut next: impl FnMut() -> Option<T>) {
        // SAFETY: `goal` is within the capacity, and each place that is written comes before it.
        unsafe {
            let (mut end, goal) = (self.end, self.start.add(len.min(self.capacity())));
            while end < goal
                && let Some(value) = next()
            {
                end.write(value);
                end = end.add(1);
            }
            self.end = end;
        }
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        // SAFETY: it was the last element, and no longer counts as one.
        (self.end != self.start).then(|| unsafe {
            self.end = self.end.sub(1);
            self.end.read()
        })
    }

    /// What `visit` makes of the last element but one, or `alone` if there is only one element. The
    /// former takes one comparison.
    #[inline(always)]
    pub(super) fn look_ahead<R>(&self, alone: R, visit: impl FnOnce(&T) -> R) -> Option<R> {
        let (start, last) = (self.start.as_ptr(), self.end.as_ptr().wrapping_sub(1));
        if usually(last.addr() as isize > start.addr() as isize) {
            // SAFETY: there are two elements.
            return Some(visit(unsafe { self.end.sub(2).as_ref() }));
        }
        (last == start).then_some(alone)
    }

    /// Removes an element, and puts the last in its place.
    pub(crate) fn swap_remove(&mut self, index: usize) -> Option<T> {
        let last = self.len().checked_sub(1).filter(|&last| index <= last)?;
        self.swap(index, last);
        self.pop()
    }

    /// Moves the last `count` elements of `other` here, in order, or as many as there is room for.
    pub(crate) fn take_from(&mut self, other: &mut Self, count: usize) {
        let count = count.min(other.len()).min(self.capacity() - self.len());
        // SAFETY: those were elements of `other`, and there is room for them.
        unsafe {
            other.end = other.end.sub(count);
            bytes::copy(
                self.end.as_ptr().cast(),
                other.end.as_ptr().cast(),
                count * size_of::<T>(),
            );
            self.end = self.end.add(count);
        }
    }

    /// Gives each element from `len` on to `take`, in order.
    pub(crate) fn drain_from(&mut self, len: usize, mut take: impl FnMut(T)) {
        let (start, old_len) = (self.start, self.len());
        // SAFETY: each was an element, and no longer counts as one.
        unsafe {
            self.end = start.add(len.min(old_len));
            (len..old_len).for_each(|index| take(start.add(index).read()));
        }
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
    pub(crate) fn reserve(&mut self, more: usize) -> Option<()> {
        let needed = self.len().checked_add(more)?;
        if needed <= self.capacity() { Some(()) } else { self.grow(needed) }
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> Option<()> {
        let capacity = needed.max(self.capacity() * 2).max(FIRST_BYTES / size_of::<T>());
        let mut moved = Self::with_capacity(capacity)?;
        moved.take_from(self, capacity);
        *self = moved;
        Some(())
    }
}

impl<T, const FIRST_BYTES: usize> Default for MappedVec<T, FIRST_BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const FIRST_BYTES: usize> Deref for MappedVec<T, FIRST_BYTES> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: the elements before the end were written.
        unsafe {
            let len = self.end.offset_from_unsigned(self.start);
            core::slice::from_raw_parts(self.start.as_ptr(), len)
        }
    }
}

impl<T, const FIRST_BYTES: usize> DerefMut for MappedVec<T, FIRST_BYTES> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len()) }
    }
}

impl<T, const FIRST_BYTES: usize> Drop for MappedVec<T, FIRST_BYTES> {
    fn drop(&mut self) {
        self.truncate(0);
        if self.capacity() > 0 {
            // SAFETY: `with_capacity` took this many bytes, and no borrow outlives `self`.
            unsafe { store::give_back(self.start.cast(), self.capacity() * size_of::<T>()) }
        }
    }
}
