//! A cell for what one call at a time may use, on one thread.

use core::cell::{Cell, UnsafeCell};
use core::ops::{Deref, DerefMut};

use crate::mode::{Mode, Use};
use crate::sync::{SeqCst, compiler_fence};

/// Like a `RefCell` with no shared borrows. A call that finds it borrowed is in a signal handler
/// that interrupted another.
#[repr(C)]
pub(crate) struct Exclusive<T> {
    value: UnsafeCell<T>,
    /// For each [`Use`], the bit of a mode that allows it. They are zero during a borrow, so that
    /// one test asks both the mode and the cell.
    admits: Cell<[u8; 2]>,
}

pub(crate) struct Borrowed<'a, T>(&'a Exclusive<T>);

const IDLE: [u8; 2] = [Use::Allocate.bit(), Use::Free.bit()];

impl<T> Exclusive<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { admits: Cell::new(IDLE), value: UnsafeCell::new(value) }
    }

    /// `None` means that it is borrowed.
    pub(crate) fn borrow(&self) -> Option<Borrowed<'_, T>> {
        self.borrow_for(Use::Allocate, Mode(u64::MAX))
    }

    /// `None` means that it is borrowed, or that `mode` keeps this use off the cached path.
    #[inline(always)]
    pub(crate) fn borrow_for(&self, kind: Use, mode: Mode) -> Option<Borrowed<'_, T>> {
        if self.admits.get()[kind as usize] & mode.0 as u8 == 0 {
            return None;
        }
        self.admits.set([0; 2]);
        // A signal handler has to see that before any change to the value.
        compiler_fence(SeqCst);
        Some(Borrowed(self))
    }
}

impl<T> Deref for Borrowed<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        // SAFETY: this is the cell's only borrow.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Borrowed<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the cell's only borrow.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Borrowed<'_, T> {
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.admits.set(IDLE);
    }
}
