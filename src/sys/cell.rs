//! Statics that never wait, so that signal handlers can use them.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;

use crate::sync::{Acquire, Relaxed, Release};

const EMPTY: u8 = 0;
const WRITING: u8 = 1;
const SET: u8 = 2;

/// A value that is written once and then only read.
pub(crate) struct SetOnce<T> {
    state: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: one thread writes the value, and others read it only after that.
unsafe impl<T: Send + Sync> Sync for SetOnce<T> {}

impl<T: Copy> SetOnce<T> {
    pub(crate) const fn new() -> Self {
        Self { state: AtomicU8::new(EMPTY), value: UnsafeCell::new(MaybeUninit::zeroed()) }
    }

    /// Returns whether this was the first call. A later one does nothing.
    pub(crate) fn set(&self, value: T) -> bool {
        let first = self.state.compare_exchange(EMPTY, WRITING, Relaxed, Relaxed).is_ok();
        if first {
            // SAFETY: only this thread won the exchange, and nobody reads before `SET`.
            unsafe { (*self.value.get()).write(value) };
            self.state.store(SET, Release);
        }
        first
    }

    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: `SET` is stored after the only write.
        (self.state.load(Acquire) == SET).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }
}
