//! The real pages behind the simulated ones. Every range here is the simulation's, and so in a part
//! of the address space where the process has nothing else.

use core::ops::Range;
use std::vec::Vec;

pub(super) fn auxiliary_value(key: libc::c_ulong) -> usize {
    // SAFETY: any key is allowed.
    unsafe { libc::getauxval(key) as usize }
}

/// Puts fresh pages in a range.
pub(super) fn map(range: &Range<usize>, access: i32) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    // SAFETY: the range is the simulation's.
    let start = unsafe { libc::mmap(range.start as _, range.len(), access, flags, -1, 0) };
    assert_eq!(start as usize, range.start, "the real kernel refused a mapping");
}

pub(super) fn unmap(range: &Range<usize>) {
    // SAFETY: the range is the simulation's.
    assert_eq!(unsafe { libc::munmap(range.start as _, range.len()) }, 0);
}

pub(super) fn protect(range: &Range<usize>, access: i32) {
    // SAFETY: the range is the simulation's.
    assert_eq!(unsafe { libc::mprotect(range.start as _, range.len(), access) }, 0);
}

pub(super) fn advise(range: &Range<usize>, advice: i32) {
    // SAFETY: the range is the simulation's.
    assert_eq!(unsafe { libc::madvise(range.start as _, range.len(), advice) }, 0);
}

/// The parts of a readable range that may not be zero. Reading the rest would cost page faults.
pub(super) fn resident(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let page = auxiliary_value(libc::AT_PAGESZ);
    let first = range.start / page * page;
    let mut answers: Vec<u8> = std::vec![0; (range.end - first).div_ceil(page)];
    // SAFETY: `sysinfo` fills in the structure, and `mincore` writes one byte for each page.
    unsafe {
        let mut system: libc::sysinfo = core::mem::zeroed();
        assert_eq!(libc::mincore(first as _, range.end - first, answers.as_mut_ptr()), 0);
        // A page that was swapped out has contents too.
        if libc::sysinfo(&mut system) != 0 || system.freeswap != system.totalswap {
            answers.fill(1);
        }
    }
    let starts = answers.into_iter().zip((first..).step_by(page)).filter(|(is, _)| is & 1 == 1);
    starts.map(move |(_, start)| start.max(range.start)..(start + page).min(range.end))
}

/// Whether a page is in memory for this process alone, which the shared page of zeros never is.
pub(super) fn is_private(page: usize) -> bool {
    use std::os::unix::fs::FileExt;
    const EXCLUSIVE: u64 = 1 << 56;
    let (mut entry, at) = ([0; 8], page / auxiliary_value(libc::AT_PAGESZ) * 8);
    let map = std::fs::File::open("/proc/self/pagemap").unwrap();
    map.read_exact_at(&mut entry, at as u64).unwrap();
    u64::from_ne_bytes(entry) & EXCLUSIVE != 0
}
