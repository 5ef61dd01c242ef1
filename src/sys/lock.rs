//! A lock that spins briefly and then sleeps, so that it survives real-time priorities and far
//! more threads than cores. `heap` gives the order in which locks are taken.
//!
//! Its word names the thread that holds it. So code that a signal handler has entered can tell
//! that it would wait for itself, and a thread can hold a lock *reentrantly* across a fork: it keeps other
//! threads out but passes through itself, as it must when other libraries' fork handlers allocate.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use super::cell::Zeroable;
use super::futex::{sleep, wake};
use super::host::current_thread;
use crate::sync::{Acquire, AtomicUsize, Relaxed, Release};

const OPEN: usize = 0;
/// Some thread may be asleep.
const CONTENDED: usize = 1;
/// The holder has the lock reentrantly, and has no [`LockGuard`] of it at the moment.
const REENTRANT: usize = 2;
const SPINS: usize = 100;
/// A sleeper looks again after this long. A signal handler that never returns may have interrupted
/// the thread that owed it a wake-up.
const NAP_NANOSECONDS: i64 = 100_000_000;

/// Mutual exclusion for a `T`.
pub(crate) struct Lock<T> {
    word: Word,
    data: UnsafeCell<T>,
}

// SAFETY: only one thread at a time reaches the data.
unsafe impl<T: Send> Sync for Lock<T> {}
// SAFETY: a word of zero is an open lock.
unsafe impl<T: Zeroable> Zeroable for Lock<T> {}

/// Access to a lock's data.
pub(crate) struct LockGuard<'a, T> {
    lock: &'a Lock<T>,
    stays_locked: bool,
    /// Threads may share a guard only if they may share the data, and it stays on its thread.
    data: PhantomData<(&'a mut T, *const ())>,
}

/// What can be done with a lock without reaching its data.
pub(crate) trait AnyLock {
    /// Takes the lock until `unlock_reentrant`, and lets this thread pass through it meanwhile. If a signal
    /// interrupted this thread inside the lock, it stays as it is.
    fn lock_reentrant(&self);
    /// As `lock_reentrant`, if the lock is open. Returns whether it was.
    fn try_lock_reentrant(&self) -> bool;
    /// Opens the lock, if this thread holds it reentrantly.
    fn unlock_reentrant(&self);
    /// Whether this thread has a guard of it.
    fn is_held_here(&self) -> bool;
    fn is_held_reentrantly_here(&self) -> bool;
}

impl<T> AnyLock for Lock<T> {
    fn lock_reentrant(&self) {
        if let Some(mut guard) = self.lock_unless_held() {
            guard.stays_locked = true;
        }
    }

    fn try_lock_reentrant(&self) -> bool {
        self.try_lock().map(|mut guard| guard.stays_locked = true).is_some()
    }

    fn unlock_reentrant(&self) {
        if self.is_held_reentrantly_here() {
            self.word.open();
        }
    }

    fn is_held_here(&self) -> bool {
        self.word.holder() == current_thread()
    }

    fn is_held_reentrantly_here(&self) -> bool {
        self.word.holder() == current_thread() | REENTRANT
    }
}

impl<T> Lock<T> {
    /// Where the value is in `Self`.
    pub(crate) const VALUE: usize = core::mem::offset_of!(Self, data);

    pub(crate) const fn new(data: T) -> Self {
        Self { word: Word(AtomicUsize::new(OPEN)), data: UnsafeCell::new(data) }
    }

    fn lock_guard(&self, stays_locked: bool) -> LockGuard<'_, T> {
        LockGuard { lock: self, stays_locked, data: PhantomData }
    }

    pub(crate) fn lock(&self) -> LockGuard<'_, T> {
        let me = current_thread();
        self.lock_guard(!self.word.try_take(me) && self.word.wait(me))
    }

    /// `None` means that this thread holds the lock already, in code that a signal interrupted.
    pub(crate) fn lock_unless_held(&self) -> Option<LockGuard<'_, T>> {
        let me = current_thread();
        match self.word.try_take(me) {
            true => Some(self.lock_guard(false)),
            false => (self.word.holder() != me).then(|| self.lock_guard(self.word.wait(me))),
        }
    }

    pub(crate) fn try_lock(&self) -> Option<LockGuard<'_, T>> {
        self.word.try_take(current_thread()).then(|| self.lock_guard(false))
    }
}

impl<T> LockGuard<'_, T> {
    /// If this lock is held across a fork, takes a new one in the same way, since the fork must hold them all.
    pub(crate) fn extend_fork_to(&self, new: &dyn AnyLock) {
        if self.stays_locked {
            new.lock_reentrant();
        }
    }
}

/// The holder's number, with [`CONTENDED`] and [`REENTRANT`].
struct Word(AtomicUsize);

impl Word {
    /// The holder's number, with its [`REENTRANT`] bit.
    fn holder(&self) -> usize {
        self.0.load(Relaxed) & !CONTENDED
    }

    fn try_take(&self, holder: usize) -> bool {
        self.0.compare_exchange(OPEN, holder, Acquire, Relaxed).is_ok()
    }

    fn open(&self) {
        if self.0.swap(OPEN, Release) & CONTENDED != 0 {
            wake(&self.0, 1);
        }
    }

    /// Takes the lock, and returns whether this thread was holding it reentrantly.
    #[cold]
    fn wait(&self, me: usize) -> bool {
        if self.holder() == me | REENTRANT {
            self.0.fetch_and(!REENTRANT, Relaxed);
            return true;
        }
        for _ in 0..SPINS {
            core::hint::spin_loop();
            if self.0.load(Relaxed) == OPEN && self.try_take(me) {
                return false;
            }
        }
        let contend = |word: usize| Some(if word == OPEN { me } else { word } | CONTENDED);
        while let Ok(word @ 1..) = self.0.fetch_update(Acquire, Relaxed, contend) {
            sleep(&self.0, word | CONTENDED, NAP_NANOSECONDS);
        }
        false
    }
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        // SAFETY: this is the lock's only guard.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard.
        unsafe { &mut *self.lock.data.get() }
    }
}

impl<T> Drop for LockGuard<'_, T> {
    fn drop(&mut self) {
        match self.stays_locked {
            true => _ = self.lock.word.0.fetch_or(REENTRANT, Relaxed),
            false => self.lock.word.open(),
        }
    }
}

#[cfg(test)]
mod tests;
