//! A table that grows with no lock, for code that a signal handler or a fork may interrupt.
//!
//! Each change is one atomic step, so a fork may copy the table at any moment.

use core::ptr::NonNull;

use super::cell::{Link, Zeroable};

/// Values that start as zeros, in chunks of `N`. There are as many as were ever needed at once.
pub(crate) struct LockFreeTable<T: 'static, const N: usize>(Link<Chunk<T, N>>);

struct Chunk<T: 'static, const N: usize> {
    next: Link<Self>,
    values: [T; N],
}

// SAFETY: it is a null link.
unsafe impl<T, const N: usize> Zeroable for LockFreeTable<T, N> {}

impl<T: Zeroable + Sync, const N: usize> LockFreeTable<T, N> {
    pub(crate) const fn new() -> Self {
        Self(Link::new())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static T> + use<T, N> {
        core::iter::successors(self.0.get(), |chunk| chunk.next.get()).flat_map(|it| &it.values)
    }

    /// The first value that `claim` accepts, which it must do for a new one. `None` is out of memory.
    ///
    /// # Safety
    /// `map` gives as many zeroed bytes as it is asked for, aligned to a page, for good.
    pub(crate) unsafe fn find(
        &self,
        claim: impl Fn(&T) -> bool,
        map: fn(usize) -> Option<NonNull<u8>>,
    ) -> Option<&'static T> {
        loop {
            if let Some(value) = self.iter().find(|value| claim(value)) {
                return Some(value);
            }
            // SAFETY: as the caller promised, and zeros are a chunk.
            let chunk: &Chunk<T, N> = unsafe { map(size_of::<Chunk<T, N>>())?.cast().as_ref() };
            self.0.push(chunk, &chunk.next);
        }
    }
}
