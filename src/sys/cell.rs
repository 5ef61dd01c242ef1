//! Shared cells that never wait, so that signal handlers can use them.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use crate::block::History;
use crate::fault::StackId;
use crate::sync::{
    Acquire, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Relaxed, Release, SeqCst,
};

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

/// A type for which all zero bytes are a value, so that fresh pages hold one.
///
/// # Safety
/// The above must be true.
pub(crate) unsafe trait Zeroable {}

macro_rules! zeroable {
    ($($number:ty),*) => {$(
        // SAFETY: zero is a number.
        unsafe impl Zeroable for $number {}
    )*};
}
zeroable!(u8, u32, u64, usize, AtomicU8, AtomicU32, AtomicU64, AtomicUsize);
// SAFETY: it is null.
unsafe impl<T> Zeroable for AtomicPtr<T> {}
// SAFETY: each element is zeroable.
unsafe impl<T: Zeroable, const N: usize> Zeroable for [T; N] {}

/// An atomic `Option<&'static T>`. All zero bytes are `None`.
pub(crate) struct Link<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

// SAFETY: it is a null pointer.
unsafe impl<T> Zeroable for Link<T> {}

impl<T> Link<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()), PhantomData)
    }

    pub(crate) fn get(&self) -> Option<&'static T> {
        // SAFETY: `set` stores only static references, and publishes their targets.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub(crate) fn set(&self, target: Option<&'static T>) {
        let pointer = target.map_or(core::ptr::null(), core::ptr::from_ref);
        self.0.store(pointer.cast_mut(), Release);
    }

    /// Sets the target if it is `old`, and returns whether it was.
    pub(super) fn replace(&self, old: Option<&T>, new: Option<&'static T>) -> bool {
        let [old, new] = [old, new].map(|it| it.map_or(core::ptr::null(), core::ptr::from_ref));
        self.0.compare_exchange(old.cast_mut(), new.cast_mut(), SeqCst, Relaxed).is_ok()
    }

    /// Puts a node at the head of a chain. `next` is the node's own link.
    pub(super) fn push(&self, node: &'static T, next: &Self) {
        next.set(self.get());
        while !self.replace(next.get(), Some(node)) {
            next.set(self.get());
        }
    }
}

/// Where a block's [`History`] is kept. A store releases, so that a reader sees the stacks too.
pub(crate) struct HistoryCell([AtomicU32; 3]);

// SAFETY: it holds numbers.
unsafe impl Zeroable for HistoryCell {}

impl HistoryCell {
    pub(crate) fn get(&self) -> History {
        let [allocated_at, freed_at, checkpoint] = self.0.each_ref().map(|cell| cell.load(Acquire));
        History { allocated_at: StackId(allocated_at), freed_at: StackId(freed_at), checkpoint }
    }

    pub(crate) fn set(&self, history: History) {
        let words = [history.allocated_at.0, history.freed_at.0, history.checkpoint];
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Release));
    }
}
