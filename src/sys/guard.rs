//! Making pages inaccessible without running out of mappings.
//!
//! Guard regions (Linux 6.13) cost no mapping. Older kernels and locked memory refuse them, so
//! each call can fall back to `mprotect`, which splits a mapping in three. A process has 65,530
//! mappings by default, so those guards thin out as they use up a budget.

#[cfg(any(test, fuzzing))]
pub(super) mod audit;

use super::memory::{self, Access};
use super::process::page_size;
use crate::sync::{AtomicU8, AtomicUsize, Relaxed};

const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;

/// A guard region needs page tables, so longer ranges are protected instead.
pub(super) const LONGEST_GUARD: usize = 4 << 20;

/// The most splits in force at once. Each costs up to two mappings.
const BUDGET: usize = 12_288;
/// Every guard is granted up to here. Beyond it the share granted halves with each `STEP`.
const UNTHINNED: usize = 6_144;
const STEP: usize = 512;

static SPLITS: AtomicUsize = AtomicUsize::new(0);
static THINNED_REQUESTS: AtomicUsize = AtomicUsize::new(0);
static SKIPPED: AtomicUsize = AtomicUsize::new(0);

const UNKNOWN: u8 = 0;
const WORKING: u8 = 1;
const MISSING: u8 = 2;
static GUARD_REGIONS: AtomicU8 = AtomicU8::new(UNKNOWN);

/// How a range was made inaccessible.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Guard {
    /// It wasn't.
    #[default]
    Absent,
    /// By `madvise`, as one of the kernel's guard regions, which also discarded the pages.
    Advised,
    /// By `mprotect`, charged to the budget.
    Protected,
}

impl Guard {
    /// Counts a range that has been made inaccessible already, even if that passes the budget.
    pub(super) fn forced() -> Self {
        SPLITS.fetch_add(1, Relaxed);
        Self::Protected
    }

    /// Refunds the budget for a guard whose pages were unmapped.
    pub(super) fn forget(self) {
        if self == Self::Protected {
            SPLITS.fetch_sub(1, Relaxed);
        }
    }
}

/// Has all later guards made by `mprotect`, for tools that can't read past a guard region.
pub(crate) fn forbid_regions() {
    GUARD_REGIONS.store(MISSING, Relaxed);
}

/// Makes a range inaccessible if the kernel and the budget allow it.
///
/// # Safety
/// The caller owns the range, which is readable and writable, and doesn't need its contents.
pub(super) unsafe fn close(start: usize, len: usize) -> Guard {
    // SAFETY: as the caller promised.
    unsafe {
        match len <= LONGEST_GUARD && install_region(start, len) {
            true => Guard::Advised,
            false => protect(start, len),
        }
    }
}

/// As [`close`], whatever the budget says. It is for ranges of which there are only ever few.
///
/// # Safety
/// As for [`close`].
pub(super) unsafe fn close_regardless(start: usize, len: usize) -> Guard {
    // SAFETY: as the caller promised.
    unsafe {
        if len <= LONGEST_GUARD && install_region(start, len) {
            return Guard::Advised;
        }
        // A failure may have closed a part, so the guard counts as made.
        if !memory::protect(start, len, Access::None) {
            SKIPPED.fetch_add(1, Relaxed);
        }
    }
    Guard::forced()
}

/// The fallback of [`close`], which keeps the contents.
///
/// # Safety
/// As for [`close`].
pub(super) unsafe fn protect(start: usize, len: usize) -> Guard {
    let charge = |splits: usize| (splits < BUDGET).then_some(splits + 1);
    if is_due() && SPLITS.fetch_update(Relaxed, Relaxed, charge).is_ok() {
        // SAFETY: the caller owns the range.
        let undo = || unsafe { memory::protect(start, len, Access::ReadWrite) };
        // SAFETY: likewise.
        if unsafe { memory::protect(start, len, Access::None) } || is_left_closed(start, len, undo)
        {
            return Guard::Protected;
        }
        Guard::Protected.forget();
    }
    SKIPPED.fetch_add(1, Relaxed);
    Guard::Absent
}

/// Makes a range inaccessible with a guard region, which needs no bookkeeping. `false` means that
/// no part of it is guarded, though its contents may be gone.
///
/// # Safety
/// The caller owns the range, and doesn't need its contents.
pub(super) unsafe fn install_region(start: usize, len: usize) -> bool {
    // SAFETY: the caller owns the range, and gave up the contents.
    let advise = |advice| unsafe { memory::advise(start, len, advice) }.is_ok();
    regions_work()
        && (advise(MADV_GUARD_INSTALL) || is_left_closed(start, len, || advise(MADV_GUARD_REMOVE)))
}

/// As [`install_region`], but `true` means that all of the range is guarded and its pages are gone. After
/// `false`, a part of it may be.
///
/// # Safety
/// As for [`install_region`].
pub(super) unsafe fn try_region(start: usize, len: usize) -> bool {
    // SAFETY: the caller owns the range, and gave up the contents.
    regions_work() && unsafe { memory::advise(start, len, MADV_GUARD_INSTALL) }.is_ok()
}

/// Follows a call that failed to close a range. The kernel may have closed its first pages, and if `undo`
/// can't open them, the guard counts as made so that nobody uses the range. A sandbox that refuses both calls
/// has closed nothing, which only a look at the first page shows.
fn is_left_closed(start: usize, len: usize, undo: impl FnOnce() -> bool) -> bool {
    len > page_size() && !memory::is_readable(start) && !undo()
}

/// Removes any guard regions from a range, such as the program may have put there.
///
/// # Safety
/// The caller owns the range.
pub(super) unsafe fn remove_regions(start: usize, len: usize) -> bool {
    // SAFETY: as the caller promised.
    !regions_work() || unsafe { open_part(start, len, Guard::Advised) }
}

/// Undoes [`close`]. The range's contents are unspecified.
///
/// # Safety
/// The caller owns the range, and `guard` is what closed it.
pub(super) unsafe fn open(start: usize, len: usize, guard: Guard) -> bool {
    // SAFETY: as the caller promised.
    unsafe { open_part(start, len, guard) }.then(|| guard.forget()).is_some()
}

/// Undoes [`close`] for one end of a range, and leaves the rest closed.
///
/// # Safety
/// As for [`open`].
pub(super) unsafe fn open_part(start: usize, len: usize, guard: Guard) -> bool {
    // SAFETY: the caller owns the range, and neither call takes an access away.
    unsafe {
        match guard {
            Guard::Absent => true,
            Guard::Advised => memory::advise(start, len, MADV_GUARD_REMOVE).is_ok(),
            Guard::Protected => memory::protect(start, len, Access::ReadWrite),
        }
    }
}

/// How many guards were asked for and not made.
pub(crate) fn skipped() -> usize {
    SKIPPED.load(Relaxed)
}

fn is_due() -> bool {
    let Some(excess) = SPLITS.load(Relaxed).checked_sub(UNTHINNED) else { return true };
    // An odd period, so that the two guards of a large block take turns.
    let period = (2 << (excess / STEP)) + 1;
    THINNED_REQUESTS.fetch_add(1, Relaxed).is_multiple_of(period)
}

/// Whether guard regions really work: qemu-user reports success and does nothing.
fn regions_work() -> bool {
    if GUARD_REGIONS.load(Relaxed) == UNKNOWN {
        let len = page_size();
        let Some(page) = memory::map(len, Access::ReadWrite) else { return false };
        // SAFETY: the page was mapped just above, and is read only once the guard is gone.
        let working = unsafe {
            let byte = page as *mut u8;
            byte.write_volatile(1);
            let working = memory::advise(page, len, MADV_GUARD_INSTALL).is_ok()
                && memory::advise(page, len, MADV_GUARD_REMOVE).is_ok()
                && byte.read_volatile() == 0;
            memory::unmap(page, len);
            working
        };
        GUARD_REGIONS.store(if working { WORKING } else { MISSING }, Relaxed);
    }
    GUARD_REGIONS.load(Relaxed) == WORKING
}

#[cfg(test)]
mod tests;
