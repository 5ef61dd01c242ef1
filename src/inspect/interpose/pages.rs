//! The protection of a loaded module's pages.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;

use crate::inspect::stack::module::Module;
use crate::sys::{keeping_errno, syscall};

/// A module's data, all of which can be written while [`Unlocked::relocated_data`] lives.
pub(super) fn data(module: &Module) -> impl Iterator<Item = Range<usize>> {
    let segments = module.segments(libc::PT_LOAD);
    segments.filter(|(_, flags)| flags & libc::PF_W != 0).map(|(range, _)| range)
}

pub(super) fn is_data(module: &Module, slot: &AtomicUsize) -> bool {
    data(module).any(|range| range.contains(&slot.as_ptr().addr()))
}

/// Pages that are writable until this is dropped.
pub(super) struct Unlocked {
    pages: Range<usize>,
    usual: i32,
}

impl Unlocked {
    /// What the loader made read-only after relocating a module: it rounds both ends down.
    pub(super) fn relocated_data(module: &Module) -> Option<Self> {
        let range = module.segments(libc::PT_GNU_RELRO).next().map_or(0..0, |(range, _)| range);
        Self::new(round_down(range.start)..round_down(range.end), libc::PROT_READ)
    }

    /// The whole segment that holds `address`, so that its mapping is not split.
    pub(super) fn segment_around(module: &Module, address: usize) -> Option<Self> {
        let (range, flags) = module.segments(libc::PT_LOAD).find(|s| s.0.contains(&address))?;
        let access = |flag, access| if flags & flag != 0 { access } else { 0 };
        let usual = access(libc::PF_W, libc::PROT_WRITE) | access(libc::PF_X, libc::PROT_EXEC);
        Self::new(round_down(range.start)..range.end, libc::PROT_READ | usual)
    }

    fn new(pages: Range<usize>, usual: i32) -> Option<Self> {
        protect(&pages, usual | libc::PROT_WRITE).then(|| Self { pages, usual })
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        protect(&self.pages, self.usual);
    }
}

/// These pages are the loader's, so it is libc's idea of their size that counts.
fn round_down(address: usize) -> usize {
    // SAFETY: it has no preconditions.
    address & !(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize - 1)
}

fn protect(pages: &Range<usize>, access: i32) -> bool {
    // SAFETY: the pages never get less access than the loader gave them.
    let protect = || unsafe { libc::mprotect(pages.start as *mut _, pages.len(), access) };
    pages.is_empty() || keeping_errno(protect) == 0
}

/// Whether the kernel can write the word at `address`, which it tries with an atomic "or zero".
pub(super) fn is_writable(address: usize) -> bool {
    let operation = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize;
    let or_zero = libc::FUTEX_OP(libc::FUTEX_OP_OR, 0, libc::FUTEX_OP_CMP_LT, 0) as usize;
    // SAFETY: the word keeps its value, and a futex's waiter has to allow for a needless wake.
    unsafe { syscall(libc::SYS_futex, [address, operation, 0, 0, address, or_zero]) }.is_ok()
}
