//! A lock that spins briefly and then sleeps, so that it survives real-time priorities and far
//! more threads than cores. `heap` gives the order in which locks are taken.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use super::{process, syscall};
use crate::sync::{Acquire, AtomicU32, AtomicUsize, Relaxed, Release};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;
const SPINS: usize = if cfg!(all(test, loom)) { 1 } else { 100 };

/// The thread that holds every lock for a fork, or zero. Other libraries' fork handlers run on
/// that thread and may allocate, so it passes through locks that it finds held.
static FORKING_THREAD: AtomicUsize = AtomicUsize::new(0);

fn is_forking() -> bool {
    let forking = FORKING_THREAD.load(Relaxed);
    forking != 0 && forking == process::current_thread()
}

/// Mutual exclusion for a `T`. All zero bytes are an open lock.
pub(crate) struct Lock<T> {
    state: AtomicU32,
    data: UnsafeCell<T>,
}

// SAFETY: only one thread at a time reaches the data.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Access to a lock's data.
pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// False when the forking thread passed through a lock that it already holds.
    acquired: bool,
    /// Threads may share a guard only if they may share the data.
    data: PhantomData<&'a mut T>,
}

impl Lock<()> {
    /// Lets this thread pass through held locks.
    ///
    /// # Safety
    /// It has called [`hold`](Lock::hold) on every lock that another thread can reach.
    pub(crate) unsafe fn begin_fork() {
        FORKING_THREAD.store(process::current_thread(), Relaxed);
    }

    pub(crate) fn end_fork() {
        FORKING_THREAD.store(0, Relaxed);
    }
}

impl<T> Lock<T> {
    pub(crate) const fn new(data: T) -> Self {
        Self { state: AtomicU32::new(FREE), data: UnsafeCell::new(data) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, acquired: self.try_acquire() || self.wait(), data: PhantomData }
    }

    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.try_acquire().then(|| Guard { lock: self, acquired: true, data: PhantomData })
    }

    /// Holds a new lock if this thread holds all the others for a fork.
    pub(crate) fn join_fork(&self) {
        if is_forking() {
            self.hold();
        }
    }

    /// Whether the lock is open within a moment, which proves that this thread doesn't hold it.
    pub(crate) fn is_seen_open(&self) -> bool {
        (0..SPINS).inspect(|_| core::hint::spin_loop()).any(|_| self.state.load(Relaxed) == FREE)
    }

    /// Has a sleeping thread, if there is one, try the lock again.
    pub(crate) fn wake_one(&self) {
        self.futex(libc::FUTEX_WAKE, 1);
    }

    /// Takes the lock until [`release`](Self::release), across a fork.
    pub(crate) fn hold(&self) {
        core::mem::forget(self.lock());
    }

    /// # Safety
    /// This thread holds the lock, and uses no guard of it afterwards.
    #[inline]
    pub(crate) unsafe fn release(&self) {
        if self.state.swap(FREE, Release) == CONTENDED {
            self.futex(libc::FUTEX_WAKE, 1);
        }
    }

    #[inline(always)]
    fn data(&self) -> *mut T {
        #[cfg(all(test, loom))]
        crate::models::race::use_guarded(self.state.as_ptr(), self.data.get());
        self.data.get()
    }

    #[inline]
    fn try_acquire(&self) -> bool {
        self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    /// Returns whether the lock was acquired, rather than passed through.
    #[cold]
    fn wait(&self) -> bool {
        if is_forking() {
            return false;
        }
        for _ in 0..SPINS {
            core::hint::spin_loop();
            if self.state.load(Relaxed) == FREE && self.try_acquire() {
                return true;
            }
        }
        while self.state.swap(CONTENDED, Acquire) != FREE {
            self.futex(libc::FUTEX_WAIT, CONTENDED);
        }
        true
    }

    #[cold]
    fn futex(&self, operation: i32, value: u32) {
        let operation = (operation | libc::FUTEX_PRIVATE_FLAG) as usize;
        let word = self.state.as_ptr() as usize;
        // SAFETY: the kernel only reads the word. A failure is a spurious wake-up.
        let _ = unsafe { syscall(libc::SYS_futex, [word, operation, value as usize, 0, 0, 0]) };
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        // SAFETY: this thread holds the lock.
        unsafe { &*self.lock.data() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this thread holds the lock, and never has two guards of one lock.
        unsafe { &mut *self.lock.data() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.acquired {
            // SAFETY: this guard acquired the lock.
            unsafe { self.lock.release() }
        }
    }
}
