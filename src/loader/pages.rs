//! The protection of a loaded module's pages.

use core::ops::Range;

use super::lookup;
use super::module::{self, Module};
use crate::sys::{keeping_errno, process};

/// What aarch64's loader adds to the code of a module that has landing pads.
const PROT_BTI: i32 = 0x10;
const HWCAP2_BTI: usize = 1 << 17;

/// Pages that are writable until this is dropped.
pub(super) struct Unlocked {
    pages: Range<usize>,
    usual: i32,
}

impl Unlocked {
    /// What the loader made read-only after relocating a module: it rounds both ends down.
    fn relocated_data(module: &Module) -> Option<Self> {
        let range = module.segments(libc::PT_GNU_RELRO).next().map_or(0..0, |(range, _)| range);
        Self::new(round_down(range.start)..round_down(range.end), libc::PROT_READ, libc::PROT_READ)
    }

    /// The pages of some bytes in the loader's tables, which go on to `end`.
    ///
    /// On aarch64 those share a segment with the code. The pages are not executable while they are
    /// writable, unless they are so large that the last has code in it.
    pub(super) fn tables(module: &Module, bytes: Range<usize>, end: usize) -> Option<Self> {
        let (_, flags) = module.segments(libc::PT_LOAD).find(|it| it.0.contains(&bytes.start))?;
        let pages = round_down(bytes.start)..bytes.end.next_multiple_of(page_size());
        let access = |flag, access| if flags & flag != 0 { access } else { 0 };
        let code = libc::PROT_EXEC | if enforces_landing_pads(module) { PROT_BTI } else { 0 };
        let usual =
            libc::PROT_READ | access(libc::PF_W, libc::PROT_WRITE) | access(libc::PF_X, code);
        let meanwhile = if pages.end <= end { libc::PROT_READ } else { usual };
        Self::new(pages, usual, meanwhile)
    }

    fn new(pages: Range<usize>, usual: i32, meanwhile: i32) -> Option<Self> {
        protect(&pages, meanwhile | libc::PROT_WRITE).then(|| Self { pages, usual })
    }
}

impl Drop for Unlocked {
    /// A process that may never make a page executable gets one that is only readable.
    fn drop(&mut self) {
        let _ = protect(&self.pages, self.usual) || protect(&self.pages, libc::PROT_READ);
    }
}

/// Runs `work` while this module's relocated data is writable, and returns whether it could.
pub fn with_own_data_writable(work: impl Fn()) -> bool {
    let run = |own: &Module| Unlocked::relocated_data(own).map(|_unlocked| work());
    module::around(lookup::own_address(), run).is_some()
}

fn enforces_landing_pads(module: &Module) -> bool {
    cfg!(target_arch = "aarch64")
        && process::auxiliary_value(libc::AT_HWCAP2) & HWCAP2_BTI != 0
        && module.has_bti()
}

/// These pages are the loader's, so it is libc's idea of their size that counts.
fn page_size() -> usize {
    // SAFETY: it has no preconditions.
    (unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize).max(1)
}

fn round_down(address: usize) -> usize {
    address & !(page_size() - 1)
}

fn protect(pages: &Range<usize>, access: i32) -> bool {
    // SAFETY: the pages stay readable, and those that have code stay executable.
    let protect = || unsafe { libc::mprotect(pages.start as *mut _, pages.len(), access) };
    pages.is_empty() || keeping_errno(protect) == 0
}
