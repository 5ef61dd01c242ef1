//! Buffers in mappings of their own, which may be part of a file.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::file::Descriptor;
use crate::sync::{Acquire, AtomicPtr, AtomicU8, Relaxed, Release};
use crate::sys::{map_metadata, memory, page_size, syscall, unmap_metadata};

/// Bytes that are unmapped when dropped.
pub(crate) struct Window {
    bytes: NonNull<[u8]>,
    /// How far into their mapping they start.
    skipped: usize,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Window {}

impl Window {
    pub(crate) fn private(len: usize) -> Option<Self> {
        Some(Self { bytes: NonNull::slice_from_raw_parts(map_metadata(len)?, len), skipped: 0 })
    }

    /// Bytes of a file, which has them already. Nothing else may change them or cut them off.
    pub(crate) fn of_file(file: Descriptor, offset: usize, len: usize) -> Option<Self> {
        let skipped = offset % page_size();
        // The file takes the place of a private mapping, and so gets its guard pages.
        let start = map_metadata(skipped + len)?;
        // SAFETY: the mapping is long enough.
        let bytes = NonNull::slice_from_raw_parts(unsafe { start.add(skipped) }, len);
        let window = Self { bytes, skipped };
        let (access, flags) = (memory::Access::ReadWrite, libc::MAP_SHARED | libc::MAP_FIXED);
        let (start, file) = (start.as_ptr() as usize, file.0 as usize);
        let arguments =
            [start, skipped + len, access as usize, flags as usize, file, offset - skipped];
        // SAFETY: the range was mapped just above, and nothing has used it.
        unsafe { syscall(libc::SYS_mmap, arguments) }.ok().map(|_| window)
    }
}

impl Deref for Window {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped and ours.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Window {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are mapped and ours.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let len = self.skipped + self.bytes.len();
        // SAFETY: this is what `map_metadata` gave, and no borrow outlives `self`.
        unsafe { unmap_metadata(self.bytes.cast::<u8>().sub(self.skipped), len) }
    }
}

/// A flag that the kernel clears in a child, however the child was made. Before Linux 4.14 and
/// under emulators it doesn't, so fork handlers can't rely on it.
pub(crate) struct ForkFlag(AtomicPtr<AtomicU8>);

impl ForkFlag {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    #[inline]
    fn byte(&self) -> Option<&AtomicU8> {
        // SAFETY: it is null, or `set` stored a byte that lasts for ever.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    pub(crate) fn get(&self) -> bool {
        self.byte().is_some_and(|byte| byte.load(Relaxed) != 0)
    }

    /// Whether it was set in this process or an ancestor.
    pub(crate) fn was_ever_set(&self) -> bool {
        self.byte().is_some()
    }

    pub(crate) fn set(&self) {
        static WITHOUT_MEMORY: AtomicU8 = AtomicU8::new(0);
        if !self.was_ever_set() {
            let page = map_metadata(1).inspect(|page| {
                let start = page.as_ptr() as usize;
                // SAFETY: the page is ours, and being cleared is its purpose.
                let _ = unsafe { memory::advise(start, page_size(), libc::MADV_WIPEONFORK) };
            });
            self.0.store(
                page.map_or(NonNull::from(&WITHOUT_MEMORY), NonNull::cast).as_ptr(),
                Release,
            );
        }
        self.byte().inspect(|byte| byte.store(1, Relaxed));
    }
}
