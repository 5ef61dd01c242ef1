//! A cell for what one call at a time may use. It belongs to one thread, which borrows it with no
//! atomic exchange and no fence. Yet another thread can get at the value once the owner is idle.
//!
//! ```text
//!              ask                 seize
//! a mode ---------------> ASKED <---------> SEIZED
//!        <---------------
//!       answer, by the owner
//! ```
//!
//! The owner marks the cell as borrowed and then reads the mode. The other thread changes the mode, and
//! then reads the mark. Each could miss the other's store while that waits in a processor's buffer, which
//! takes nanoseconds, and ends with any interrupt. So the other thread lets half a second pass between its
//! two steps. The kernel's `membarrier` would make that wait needless, but sandboxes don't expect it.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};

use crate::mode::{Mode, Use};
use crate::sync::{
    AcqRel, Acquire, AtomicU16, AtomicU64, Relaxed, Release, SeqCst, compiler_fence,
};

/// The milliseconds that have to pass between `ask` and `seize`.
pub(super) const NOTICE: u64 = 500;

/// No mode has these bits. As modes they allow nothing, and so keep the owner off the cached path.
const ASKED: u64 = 1 << 62;
const SEIZED: u64 = 1 << 63;

/// Like a `RefCell` with no shared borrows. A call that finds it borrowed is in a signal handler
/// that interrupted another.
#[repr(C)]
pub(crate) struct Exclusive<T> {
    value: UnsafeCell<T>,
    /// A byte for each [`Use`], with the bit of a mode that allows it. Both are zero during a borrow,
    /// so that one test asks both the mode and the cell. Only the owner writes them.
    admits: AtomicU16,
    mode: AtomicU64,
}

pub(crate) struct Borrowed<'a, T>(&'a Exclusive<T>);

const IDLE: u16 = u16::from_ne_bytes([Use::Allocate.bit(), Use::Free.bit()]);

impl<T> Exclusive<T> {
    /// A new cell, whose mode keeps the owner off the cached path.
    pub(crate) fn new(value: T) -> Self {
        let (admits, mode) = (AtomicU16::new(IDLE), AtomicU64::new(Mode::GENERAL_ONLY.0));
        Self { value: UnsafeCell::new(value), admits, mode }
    }

    /// The mode that decides on borrows for the cached path.
    #[inline(always)]
    pub(crate) fn mode(&self) -> Mode {
        Mode(self.mode.load(Relaxed))
    }

    /// Changes the mode, unless the cell waits for an [`answer`](Self::answer) or has been asked for while
    /// `new` ran. So whoever changes what `new` gives, and then asks, leaves no cell with the old mode.
    pub(crate) fn set_mode(&self, new: impl FnOnce() -> Mode) {
        if let old @ ..ASKED = self.mode.load(Relaxed) {
            let _ = self.mode.compare_exchange(old, new().0 % ASKED, Relaxed, Relaxed);
        }
    }

    /// If the cell was asked for, takes it back into use, and says so. It then needs a mode.
    #[inline(always)]
    pub(crate) fn answer(&self) -> bool {
        self.mode.load(Relaxed) == ASKED
            && self.mode.compare_exchange(ASKED, Mode::GENERAL_ONLY.0, Acquire, Relaxed).is_ok()
    }

    /// `None` means that it is borrowed, or waits for an answer.
    pub(crate) fn borrow(&self) -> Option<Borrowed<'_, T>> {
        let was_idle = self.mark(Use::Allocate) != 0;
        was_idle.then(|| Borrowed(self)).filter(|_| self.mode.load(Relaxed) < ASKED)
    }

    /// `None` means that it is borrowed, or that its mode keeps this use off the cached path.
    #[inline(always)]
    pub(crate) fn borrow_for(&self, kind: Use) -> Option<(Borrowed<'_, T>, Mode)> {
        let (admitted, mode) = (self.mark(kind), self.mode());
        if admitted & mode.0 as u8 != 0 {
            return Some((Borrowed(self), mode));
        }
        if admitted != 0 {
            drop(Borrowed(self));
        }
        None
    }

    /// Marks the cell as borrowed, and returns what it admitted before.
    #[inline(always)]
    fn mark(&self, kind: Use) -> u8 {
        // SAFETY: there is a byte for each use, and no other thread writes them.
        let admitted = unsafe { self.admits.as_ptr().cast::<u8>().add(kind as usize).read() };
        self.admits.store(0, Relaxed);
        // That comes before the mode is read, and for a signal handler, before any change to the value.
        compiler_fence(SeqCst);
        admitted
    }

    /// Keeps the owner from new borrows until it answers. Returns `false` if an earlier question is still
    /// open. Any thread may call this, but one at a time, and not during a `seize`.
    pub(super) fn ask(&self) -> bool {
        self.mode.swap(ASKED, AcqRel) != ASKED
    }

    /// Runs `work` on the value, unless the owner has answered or is still in a borrow.
    ///
    /// # Safety
    /// [`NOTICE`] has passed since `ask` was last true, and the value may be sent to this thread.
    pub(super) unsafe fn seize(&self, work: impl FnOnce(&mut T)) -> bool {
        if self.mode.compare_exchange(ASKED, SEIZED, Acquire, Relaxed).is_err() {
            return false;
        }
        let is_idle = self.admits.load(Acquire) == IDLE;
        if is_idle {
            // SAFETY: each borrow from before the question has ended, and later ones are refused.
            work(unsafe { &mut *self.value.get() });
        }
        self.mode.store(ASKED, Release);
        is_idle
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
        self.0.admits.store(IDLE, Release);
    }
}

#[cfg(test)]
mod tests;
