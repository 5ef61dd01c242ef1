//! Mapping calls. Addresses and lengths are multiples of the page size. A call that fails may have
//! done part of its work.

use super::host::{Errno, syscall};

/// What a mapping allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    None = libc::PROT_NONE as isize,
    Read = libc::PROT_READ as isize,
    ReadWrite = (libc::PROT_READ | libc::PROT_WRITE) as isize,
}

const ANONYMOUS: usize = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
const NO_FILE: usize = usize::MAX;
const MADV_POPULATE_WRITE: i32 = 23;
const MREMAP_DONTUNMAP: i32 = 4;

/// Maps zeroed pages at `hint` if that is free, and otherwise where the kernel likes.
pub(crate) fn map_near(hint: usize, len: usize, access: Access) -> Option<usize> {
    // SAFETY: without `MAP_FIXED` the call replaces nothing.
    unsafe { syscall(libc::SYS_mmap, [hint, len, access as usize, ANONYMOUS, NO_FILE, 0]) }.ok()
}

/// Maps zeroed pages where the kernel likes.
pub(crate) fn map(len: usize, access: Access) -> Option<usize> {
    map_near(0, len, access)
}

/// Maps zeroed pages at `start`, unless something is there or hints are ignored. The error
/// is `None` if there is no memory anywhere.
pub(super) fn map_at(start: usize, len: usize, access: Access) -> Result<(), Option<usize>> {
    match map_near(start, len, access) {
        Some(mapped) if mapped == start => Ok(()),
        // SAFETY: it was mapped just now.
        other => Err(other.inspect(|&elsewhere| _ = unsafe { unmap(elsewhere, len) })),
    }
}

/// Maps inaccessible pages, of which few will ever be used, so they don't count as committed. A fork would be
/// refused if they were more than the machine has. With `over`, they replace the range that starts there.
///
/// # Safety
/// The caller owns any such range, and nothing refers to its contents.
pub(super) unsafe fn map_sparse(over: Option<usize>, len: usize) -> Option<usize> {
    let flags = ANONYMOUS | (libc::MAP_NORESERVE | over.map_or(0, |_| libc::MAP_FIXED)) as usize;
    let arguments = [over.unwrap_or(0), len, Access::None as usize, flags, NO_FILE, 0];
    // SAFETY: the caller owns what the call replaces.
    unsafe { syscall(libc::SYS_mmap, arguments) }.ok()
}

/// A pointer into a mapping that one of these calls made.
pub(super) fn pointer(address: usize) -> *mut u8 {
    core::ptr::with_exposed_provenance_mut(address)
}

/// Whether the page that holds `address` is readable now.
///
/// This moves none of a futex's waiters if it has a certain value, which does nothing except read
/// the word. Unlike the calls that are meant for the purpose, sandboxes allow it.
pub(crate) fn is_readable(address: usize) -> bool {
    let word = address & !3;
    let operation = (libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the kernel checks the address, and wakes and moves no thread.
    let result = unsafe { syscall(libc::SYS_futex, [word, operation, 0, 0, word, 0]) };
    matches!(result, Ok(_) | Err(Errno(libc::EAGAIN)))
}

/// Unmaps a range. That fails only when a split would pass the limit on mappings.
///
/// # Safety
/// The caller owns the range, and nothing refers to it.
pub(crate) unsafe fn unmap(start: usize, len: usize) -> bool {
    // SAFETY: the caller owns the range.
    len == 0 || unsafe { syscall(libc::SYS_munmap, [start, len, 0, 0, 0, 0]) }.is_ok()
}

/// Unmaps a range, or if that fails, at least gives its pages back.
///
/// # Safety
/// As for [`unmap`].
pub(super) unsafe fn give_up(start: usize, len: usize) {
    // SAFETY: as the caller promised.
    let _ = unsafe { unmap(start, len) || discard(start, len) };
}

/// Changes what a range allows.
///
/// # Safety
/// The caller owns the range, and nothing needs an access that this takes away.
pub(crate) unsafe fn protect(start: usize, len: usize, access: Access) -> bool {
    // SAFETY: the caller owns the range.
    unsafe { syscall(libc::SYS_mprotect, [start, len, access as usize, 0, 0, 0]) }.is_ok()
}

/// # Safety
/// The caller owns the range, and can bear the effect of `advice` on its contents.
pub(crate) unsafe fn advise(start: usize, len: usize, advice: i32) -> Result<usize, Errno> {
    // SAFETY: as the caller promised.
    unsafe { syscall(libc::SYS_madvise, [start, len, advice as usize, 0, 0, 0]) }
}

/// Gives pages back to the kernel. They may keep their contents, even on success: locked memory
/// refuses, and emulators and sandboxes may ignore the advice.
///
/// # Safety
/// The caller owns the range and doesn't need its contents.
pub(crate) unsafe fn discard(start: usize, len: usize) -> bool {
    // SAFETY: the caller gave up the contents.
    unsafe { advise(start, len, libc::MADV_DONTNEED) }.is_ok()
}

/// Whether `mlockall(MCL_FUTURE)` seems to be in force: a new page can't be had, or can't be discarded.
pub(crate) fn locks_new_mappings() -> bool {
    let len = super::page_size();
    let Some(page) = map(len, Access::None) else { return true };
    // SAFETY: the page was mapped just above.
    unsafe {
        let is_locked = !discard(page, len);
        unmap(page, len);
        is_locked
    }
}

/// Faults pages in with one call, which costs less than touching each.
pub(crate) fn populate(start: usize, len: usize) {
    // SAFETY: the advice changes no contents.
    let _ = unsafe { advise(start, len, MADV_POPULATE_WRITE) };
}

/// Keeps transparent huge pages from making a sparsely used mapping resident.
pub(crate) fn forbid_huge_pages(start: usize, len: usize) {
    // SAFETY: the advice changes no contents.
    let _ = unsafe { advise(start, len, libc::MADV_NOHUGEPAGE) };
}

/// Changes the length of a mapping, which may move, and returns where it is now.
///
/// # Safety
/// The caller owns the range, and nothing refers to it.
pub(crate) unsafe fn resize(start: usize, old: usize, new: usize) -> Option<usize> {
    let flags = libc::MREMAP_MAYMOVE as usize;
    // SAFETY: the caller owns the range, and the kernel picks only free addresses.
    unsafe { syscall(libc::SYS_mremap, [start, old, new, flags, 0, 0]) }.ok()
}

/// Moves a mapping's pages to a new address. The old range stays mapped and empty, so that its
/// address is not reused. This needs Linux 5.7.
///
/// # Safety
/// The caller owns the range, and nothing refers to its contents.
pub(crate) unsafe fn move_pages(start: usize, len: usize) -> Result<usize, Errno> {
    let flags = (libc::MREMAP_MAYMOVE | MREMAP_DONTUNMAP) as usize;
    // SAFETY: the caller owns the range, and the kernel picks only free addresses.
    unsafe { syscall(libc::SYS_mremap, [start, len, len, flags, 0, 0]) }
}

/// Replaces a range with fresh pages and no guards. Unlike advice, this works on locked memory.
///
/// # Safety
/// The caller owns the range, and nothing refers to its contents.
pub(crate) unsafe fn replace(start: usize, len: usize, access: Access) -> bool {
    let flags = ANONYMOUS | libc::MAP_FIXED as usize;
    // SAFETY: the caller owns what the call replaces.
    unsafe { syscall(libc::SYS_mmap, [start, len, access as usize, flags, NO_FILE, 0]) }.is_ok()
}
