//! Small pieces of metadata, packed into shared mappings so that they don't take a page each.

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::{Lock, Zeroable, map_metadata, unmap_metadata};
use crate::sync::{Acquire, AtomicPtr, Release};

/// A cache line, so that two threads' pieces never share one.
const SMALLEST: usize = 64;
/// Longer pieces get a mapping of their own, which goes back to the kernel with them.
const LARGEST: usize = 16 << 10;
const CHUNK: usize = 256 << 10;

pub(crate) static STORE: Lock<Store> = Lock::new(Store { next: 0, end: 0, unused: [0; 15] });

pub(crate) struct Store {
    next: usize,
    end: usize,
    /// For each power of two, a chain of pieces linked through their first word.
    unused: [usize; 15],
}

/// Takes `bytes` zeroed bytes, aligned to a cache line.
pub(crate) fn take(bytes: usize) -> Option<NonNull<u8>> {
    if bytes > LARGEST {
        return map_metadata(bytes);
    }
    let bytes = bytes.max(SMALLEST).next_power_of_two();
    let mut store = STORE.lock();
    let chain = store.unused.get_mut(bytes.ilog2() as usize)?;
    if let Some(piece) = NonNull::new(*chain as *mut u8) {
        // SAFETY: `give_back` chained this piece of `bytes` bytes, and nothing else refers to it.
        unsafe {
            *chain = piece.cast::<usize>().read();
            piece.write_bytes(0, bytes);
        }
        return Some(piece);
    }
    if store.end - store.next < bytes {
        store.next = map_metadata(CHUNK)?.as_ptr() as usize;
        store.end = store.next + CHUNK;
    }
    store.next += bytes;
    NonNull::new((store.next - bytes) as *mut u8)
}

/// # Safety
/// `piece` came from `take(bytes)`, and nothing refers to it.
pub(crate) unsafe fn give_back(piece: NonNull<u8>, bytes: usize) {
    let order = bytes.max(SMALLEST).next_power_of_two().ilog2() as usize;
    if bytes > LARGEST {
        // SAFETY: `take` mapped it.
        unsafe { unmap_metadata(piece, bytes) }
    } else if let Some(chain) = STORE.lock().unused.get_mut(order) {
        // SAFETY: the piece is ours again, aligned, and longer than a word.
        unsafe { piece.cast::<usize>().write(*chain) };
        *chain = piece.as_ptr() as usize;
    }
}

/// Moves `value` into metadata for the rest of the process's life.
pub(crate) fn keep<T>(value: T) -> Option<&'static T> {
    const { assert!(align_of::<T>() <= SMALLEST) };
    let place = take(size_of::<T>())?.cast::<T>();
    // SAFETY: the piece is long enough, aligned, and never given back.
    unsafe {
        place.write(value);
        Some(place.as_ref())
    }
}

/// Takes `len` zeroed values for the rest of the process's life.
pub(crate) fn keep_zeroed<T: Zeroable>(len: usize) -> Option<&'static [T]> {
    const { assert!(align_of::<T>() <= SMALLEST) };
    let place = take(size_of::<T>().checked_mul(len)?)?.cast::<T>();
    // SAFETY: the piece is long enough, aligned, zeroed, and never given back.
    Some(unsafe { core::slice::from_raw_parts(place.as_ptr(), len) })
}

/// An atomic `Option<&'static T>`. All zero bytes are `None`.
pub(crate) struct Link<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

// SAFETY: it is a null pointer.
unsafe impl<T> Zeroable for Link<T> {}

impl<T> Link<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&'static T> {
        // SAFETY: `set` stores only static references, and publishes their targets.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub(crate) fn set(&self, target: Option<&'static T>) {
        let pointer = target.map_or(core::ptr::null(), core::ptr::from_ref);
        self.0.store(pointer.cast_mut(), Release);
    }
}
