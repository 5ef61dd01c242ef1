//! A simulated operating system.
//!
//! It chooses every address and random byte itself, keeps its own account of the mappings, and
//! fails when told to. It panics if the allocator changes memory that it doesn't own. Real pages
//! back the mappings, and real protection backs the guards, so a stray access is fatal.

use core::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock};

use libc::{EFAULT, EINVAL, ENOMEM, MAP_FIXED, PROT_NONE};

use super::ranges::Ranges;
use crate::sys::{self, Errno};

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
/// No mapping is longer, and there are no more runs of addresses, as with `vm.max_map_count`.
pub(super) const LONGEST_MAPPING: usize = 1 << 30;
const MOST_RUNS: usize = 28_000;

/// What the kernel does when asked for a guard region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GuardRegions {
    Work,
    /// As before Linux 6.13.
    Refused,
    /// As under qemu-user.
    Ignored,
}

/// The ways in which the supported systems differ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub(super) seed: u8,
    pub(crate) page_size: usize,
    pub(super) guard_regions: GuardRegions,
    pub(super) follows_hints: bool,
    /// Whether `MADV_DONTNEED` clears pages.
    pub(super) discards: bool,
    /// Whether it has `MREMAP_DONTUNMAP`.
    pub(super) moves_pages: bool,
    /// Whether libc says that the process has one thread, for as long as that is true.
    pub(super) tells_if_alone: bool,
}

#[cfg(test)]
impl Machine {
    pub(super) const USUAL: Self = Self {
        seed: 0,
        page_size: 4096,
        guard_regions: GuardRegions::Work,
        follows_hints: true,
        discards: true,
        moves_pages: true,
        tells_if_alone: true,
    };
}

pub(crate) struct System {
    machine: Machine,
    mapped: Ranges,
    /// Mapped with `PROT_NONE`.
    denied: Ranges,
    /// Under a guard region.
    guarded: Ranges,
    /// The mapping calls so far, and the numbers of those that are to fail.
    calls: usize,
    failing: Range<usize>,
    /// The calls that were made to fail.
    pub(crate) failures: usize,
}

/// The machine, the end of its address space, and its state.
static SYSTEM: OnceLock<(Machine, usize, Mutex<System>)> = OnceLock::new();

/// Takes over from the kernel, for the rest of a process that has not used the allocator.
pub(super) fn boot(machine: Machine) {
    assert!(!crate::heap::process::has_started(), "the allocator's state is not fresh");
    // Linux puts the program, its libraries and its stacks above this.
    let top = sys::process::stack_top().next_power_of_two() / 2;
    let page_size = machine.page_size.max(sys::process::auxiliary_value(libc::AT_PAGESZ));
    let machine = Machine { page_size, ..machine };
    let [mapped, denied, guarded] = Default::default();
    let system = System { machine, mapped, denied, guarded, calls: 0, failing: 0..0, failures: 0 };
    assert!(SYSTEM.set((machine, top, Mutex::new(system))).is_ok());
}

pub(crate) fn machine() -> Option<&'static Machine> {
    Some(&SYSTEM.get()?.0)
}

pub(crate) fn top() -> Option<usize> {
    Some(SYSTEM.get()?.1)
}

pub(crate) fn system() -> MutexGuard<'static, System> {
    SYSTEM.get().unwrap().2.lock().unwrap()
}

/// The outcome of a system call, or `None` to leave it to the kernel.
///
/// # Safety
/// As for the call.
pub(crate) unsafe fn call(
    number: libc::c_long,
    arguments: [usize; 6],
) -> Option<Result<usize, Errno>> {
    let (machine, [a, b, c, d, ..]) = (machine()?, arguments);
    let fill = |start: usize, len: usize, byte: u8| {
        // SAFETY: the caller gave a buffer of this length.
        unsafe { (start as *mut u8).write_bytes(byte, len) };
        Some(Ok(len))
    };
    let work: &dyn Fn(&mut System) -> Result<usize, i32> = match number {
        libc::SYS_getrandom => return fill(a, b, machine.seed),
        libc::SYS_sched_getaffinity => return fill(c, 1, 0b111),
        // Reports reach the model through the fault callback.
        libc::SYS_write => return Some(Ok(c)),
        libc::SYS_mmap => &|system| system.map(a, b, c as i32, d as i32 & MAP_FIXED != 0),
        libc::SYS_munmap => &|system| Ok(system.unmap(a..a + b)),
        libc::SYS_mprotect => &|system| Ok(system.protect(a..a + b, c as i32)),
        libc::SYS_madvise => &|system| system.advise(a..a + b, c as i32),
        libc::SYS_mremap => &|system| system.remap(a..a + b, c, d as i32),
        _ => return None,
    };
    let system = &mut *system();
    assert!(a % machine.page_size == 0 && b % machine.page_size == 0 && b != 0, "{arguments:x?}");
    if number != libc::SYS_mmap || d as i32 & MAP_FIXED != 0 {
        assert!(system.mapped.covers(a..a + b), "call {number} on memory that is not ours: {a:#x}");
    }
    system.calls += 1;
    let runs = system.mapped.runs() + system.denied.runs() + system.guarded.runs();
    if system.failing.contains(&(system.calls - 1)) || runs > MOST_RUNS {
        system.failures += 1;
        return Some(Err(Errno(ENOMEM)));
    }
    Some(sys::keeping_errno(|| work(system)).map_err(Errno))
}

/// Puts fresh real pages in a range below the top, where the process has nothing else.
fn back(range: &Range<usize>, access: i32) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | MAP_FIXED;
    // SAFETY: the range is the simulation's.
    let start = unsafe { libc::mmap(range.start as _, range.len(), access, flags, -1, 0) };
    assert_eq!(start as usize, range.start, "the real kernel refused a mapping");
}

impl System {
    /// Lets `spared` mapping calls through, and fails the `count` after them.
    pub(super) fn fail(&mut self, spared: usize, count: usize) {
        self.failing = self.calls + spared..(self.calls + spared).saturating_add(count);
    }

    pub(super) fn mapped_bytes(&self) -> usize {
        self.mapped.bytes()
    }

    pub(super) fn is_mapped(&self, range: Range<usize>) -> bool {
        self.mapped.covers(range)
    }

    /// Whether every byte can be read and written.
    pub(crate) fn is_open(&self, range: Range<usize>) -> bool {
        self.mapped.covers(range.clone())
            && !self.denied.meets(range.clone())
            && !self.guarded.meets(range)
    }

    /// Whether no byte can.
    pub(crate) fn is_closed(&self, range: Range<usize>) -> bool {
        let mut open = Ranges::default();
        self.mapped.within(range.clone()).into_iter().for_each(|run| open.insert(run));
        let closed = self.denied.meeting(range.clone()).chain(self.guarded.meeting(range));
        closed.for_each(|run| open.remove(run));
        open.runs() == 0
    }

    /// The highest gap that fits. As on Linux, addresses are reused at once and mappings adjoin.
    fn find_room(&self, len: usize) -> Result<usize, i32> {
        let mut end = top().filter(|_| len <= LONGEST_MAPPING).ok_or(ENOMEM)?;
        for run in self.mapped.meeting(0..end) {
            if end - run.end >= len {
                break;
            }
            end = run.start;
        }
        Ok(end - len)
    }

    fn map(&mut self, hint: usize, len: usize, access: i32, is_fixed: bool) -> Result<usize, i32> {
        let is_free =
            hint != 0 && Some(hint + len) <= top() && !self.mapped.meets(hint..hint + len);
        let takes_hint = is_fixed || self.machine.follows_hints && is_free;
        let start = if takes_hint { hint } else { self.find_room(len)? };
        let range = start..start + len;
        back(&range, access);
        self.mapped.insert(range.clone());
        self.guarded.remove(range.clone());
        self.note_access(range, access);
        Ok(start)
    }

    fn note_access(&mut self, range: Range<usize>, access: i32) {
        if access == PROT_NONE { self.denied.insert(range) } else { self.denied.remove(range) }
    }

    fn unmap(&mut self, range: Range<usize>) -> usize {
        // SAFETY: the range is the simulation's.
        assert_eq!(unsafe { libc::munmap(range.start as _, range.len()) }, 0);
        for set in [&mut self.mapped, &mut self.denied, &mut self.guarded] {
            set.remove(range.clone());
        }
        0
    }

    fn protect(&mut self, range: Range<usize>, access: i32) -> usize {
        self.note_access(range.clone(), access);
        self.enforce(range);
        0
    }

    /// Makes the real protection of a range agree with the account.
    fn enforce(&self, range: Range<usize>) {
        let protect = |run: Range<usize>, access| {
            // SAFETY: the range is the simulation's.
            assert_eq!(unsafe { libc::mprotect(run.start as _, run.len(), access) }, 0);
        };
        protect(range.clone(), READ_WRITE);
        let closed = [self.denied.within(range.clone()), self.guarded.within(range)];
        closed.into_iter().flatten().for_each(|run| protect(run, PROT_NONE));
    }

    fn advise(&mut self, range: Range<usize>, advice: i32) -> Result<usize, i32> {
        match (advice, self.machine.guard_regions) {
            (MADV_GUARD_INSTALL | MADV_GUARD_REMOVE, GuardRegions::Refused) => return Err(EINVAL),
            (MADV_GUARD_INSTALL, GuardRegions::Work) => {
                back(&range, PROT_NONE);
                self.guarded.insert(range);
            }
            (MADV_GUARD_REMOVE, GuardRegions::Work) => {
                self.guarded.remove(range.clone());
                self.enforce(range);
            }
            (libc::MADV_DONTNEED, _) if self.machine.discards => {
                // SAFETY: the range is the simulation's.
                assert_eq!(unsafe { libc::madvise(range.start as _, range.len(), advice) }, 0);
            }
            _ => {}
        }
        Ok(0)
    }

    fn remap(&mut self, old: Range<usize>, len: usize, flags: i32) -> Result<usize, i32> {
        let keeps_old = flags != libc::MREMAP_MAYMOVE;
        if keeps_old && !self.machine.moves_pages {
            return Err(EINVAL);
        }
        if len < old.len() {
            self.unmap(old.start + len..old.end);
        }
        if len <= old.len() && !keeps_old {
            return Ok(old.start);
        }
        // Ranges that differ in protection are separate mappings, which can't grow or move as one.
        if self.denied.meets(old.clone()) {
            return Err(EFAULT);
        }
        let tail = old.end..old.start + len;
        let has_room = len <= LONGEST_MAPPING && Some(tail.end) <= top();
        if !keeps_old && has_room && !self.mapped.meets(tail.clone()) {
            return self.map(tail.start, tail.len(), READ_WRITE, true).map(|_| old.start);
        }
        let start = self.map(0, len, READ_WRITE, false)?;
        self.carry(old.clone(), start);
        if keeps_old {
            self.map(old.start, old.len(), READ_WRITE, true)?;
        } else {
            self.unmap(old);
        }
        Ok(start)
    }

    /// Copies the contents and the guard regions of a range to fresh pages.
    fn carry(&mut self, old: Range<usize>, start: usize) {
        let moved = |address: usize| address - old.start + start;
        for page in old.clone().step_by(4096).filter(|&page| !self.guarded.meets(page..page + 1)) {
            if !super::contents::is_zero(page..page + 4096) {
                // SAFETY: both pages are the simulation's, accessible and distinct.
                unsafe { (moved(page) as *mut u8).copy_from(page as *const u8, 4096) };
            }
        }
        for run in self.guarded.within(old.clone()) {
            self.guarded.insert(moved(run.start)..moved(run.end));
        }
        self.enforce(start..start + old.len());
    }
}
