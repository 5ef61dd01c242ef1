//! Small pieces of metadata, packed into shared mappings so that they don't take a page each.

use core::ptr::NonNull;

use super::cell::{Link, Zeroable};
use super::lock::Lock;
use super::metadata::{map_metadata, metadata_bytes, unmap_metadata};
use super::roots::{self, Rooted};

/// A cache line, so that two threads' pieces never share one.
pub(super) const ALIGN: usize = 64;
/// Longer pieces get a mapping of their own, which goes back to the kernel with them.
pub(super) const LARGEST: usize = 32 << 10;

pub(super) struct Store {
    /// What is left of the last mapping.
    next: Option<NonNull<u8>>,
    left: usize,
    /// For each length, a chain of pieces linked through their first word.
    unused: [Option<NonNull<u8>>; 32],
}

// SAFETY: it owns the pieces.
unsafe impl Send for Store {}
// SAFETY: zeros are no pieces.
unsafe impl Zeroable for Store {}
// SAFETY: the part is its own.
unsafe impl Rooted for Lock<Store> {
    const PART: (usize, usize) = roots::part::STORE;
}

/// The chain for a piece, and its length. There are four lengths to each doubling.
fn fit(bytes: usize) -> (usize, usize) {
    let last = bytes.max(1) - 1;
    let shift = (last | (4 * ALIGN)).ilog2() - 2;
    ((last >> shift) + 4 * (shift - ALIGN.ilog2()) as usize, ((last >> shift) + 1) << shift)
}

/// Takes `bytes` zeroed bytes, aligned to a cache line.
pub(super) fn take(bytes: usize) -> Option<NonNull<u8>> {
    if bytes > LARGEST {
        return map_metadata(bytes);
    }
    let mut store = roots::get_or_start::<Lock<Store>>()?.lock_unless_held()?;
    let (position, bytes) = fit(bytes);
    let chain = store.unused.get_mut(position)?;
    if let Some(piece) = *chain {
        // SAFETY: `give_back` chained this piece of `bytes` bytes, and nothing else refers to it.
        unsafe {
            *chain = piece.cast().read();
            piece.write_bytes(0, bytes);
        }
        return Some(piece);
    }
    if store.left < bytes {
        // They grow with the whole, so that they use up few of the process's mappings.
        let len = (metadata_bytes() / 16).clamp(256 << 10, 16 << 20);
        (store.next, store.left) = (Some(map_metadata(len)?), len);
    }
    let piece = store.next?;
    // SAFETY: that many bytes are left.
    (store.next, store.left) = (Some(unsafe { piece.add(bytes) }), store.left - bytes);
    Some(piece)
}

/// # Safety
/// `piece` came from `take(bytes)`, and nothing refers to it.
pub(super) unsafe fn give_back(piece: NonNull<u8>, bytes: usize) {
    if bytes > LARGEST {
        // SAFETY: `take` mapped it.
        unsafe { unmap_metadata(piece, bytes) }
    } else if let Some(mut store) = roots::get::<Lock<Store>>().and_then(Lock::lock_unless_held)
        && let Some(chain) = store.unused.get_mut(fit(bytes).0)
    {
        // SAFETY: the piece is ours again, aligned, and longer than a word.
        unsafe { piece.cast().write(chain.replace(piece)) };
    }
}

/// Puts what `make` gives into metadata for the rest of the process's life.
#[inline(always)]
pub(crate) fn keep<T>(make: impl FnOnce() -> T) -> Option<&'static T> {
    const { assert!(align_of::<T>() <= ALIGN) };
    let place = take(size_of::<T>())?.cast::<T>();
    // SAFETY: the piece is long enough, aligned, and never given back.
    unsafe {
        place.write(make());
        Some(place.as_ref())
    }
}

/// What a link leads to, which is made of zeros if need be. One thread at a time calls this.
pub(crate) fn get_or_zeroed<T: Zeroable>(link: &Link<T>) -> Option<&'static T> {
    if link.get().is_none() {
        link.set(keep_zeroed(1)?.first());
    }
    link.get()
}

/// Takes `len` zeroed values for the rest of the process's life.
pub(crate) fn keep_zeroed<T: Zeroable>(len: usize) -> Option<&'static [T]> {
    const { assert!(align_of::<T>() <= ALIGN) };
    let place = take(size_of::<T>().checked_mul(len)?)?.cast::<T>();
    // SAFETY: the piece is long enough, aligned, zeroed, and never given back.
    Some(unsafe { core::slice::from_raw_parts(place.as_ptr(), len) })
}

#[cfg(test)]
mod tests;
