//! A simulated operating system.
//!
//! It chooses every address, random byte and time itself, keeps its own account of the mappings, and
//! fails when told to. It panics if the allocator changes memory that it doesn't own. Real pages
//! back the mappings, and real protection backs the guards, so a stray access is fatal.

use core::ops::Range;
use core::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::vec::Vec;

use libc::{EFAULT, EINVAL, ENOMEM, MAP_FIXED, PROT_NONE};

use super::machine::{GuardRegions, Machine};
use super::ranges::Ranges;
use super::{contents, pages};
use crate::sys::{self, Errno};

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const MADV_POPULATE_WRITE: i32 = 23;
const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
/// No mapping is longer, and there are no more runs of addresses, as with `vm.max_map_count`.
pub(super) const LONGEST_MAPPING: usize = 1 << 30;
const MOST_RUNS: usize = 28_000;

/// A result, or an error number.
type Outcome = Result<usize, i32>;

/// What a program can do to pages. It lasts until they are unmapped or replaced, moves with them,
/// and makes them a mapping of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    ReadOnly,
    /// `PROT_NONE`.
    Hidden,
    Locked,
    DontFork,
    DontDump,
    WipeOnFork,
}

impl Mark {
    pub(super) const ALL: [Self; 6] = {
        use Mark::*;
        [ReadOnly, Hidden, Locked, DontFork, DontDump, WipeOnFork]
    };
}

#[derive(Default)]
pub(crate) struct System {
    mapped: Ranges,
    /// Made `PROT_NONE` by the allocator.
    denied: Ranges,
    /// Under a guard region.
    guarded: Ranges,
    marks: [Ranges; Mark::ALL.len()],
    /// Whether `mlockall` is in force, and whether for later mappings too.
    locks_all: Option<bool>,
    /// What was faulted in by advice since `mlockall`.
    pub(super) populated: Ranges,
    /// The mapping calls so far, and the numbers of those that are to fail.
    pub(super) calls: usize,
    failing: Range<usize>,
    /// The calls that were made to fail.
    pub(crate) failures: usize,
    /// Whether `MADV_DONTNEED` has ever failed.
    pub(super) has_refused_to_discard: bool,
}

/// The machine, the end of its address space, and its state.
static SYSTEM: OnceLock<(Machine, usize, Mutex<System>)> = OnceLock::new();

/// Takes over from the kernel, for the rest of a process that has not used the allocator.
pub(super) fn boot(machine: Machine) {
    assert!(sys::metadata_bytes() == 0, "the allocator's state is not fresh");
    // Linux puts the program, its libraries and its stacks above this.
    let top = pages::auxiliary_value(libc::AT_RANDOM).next_power_of_two() / 2;
    let page_size = machine.page_size.max(pages::auxiliary_value(libc::AT_PAGESZ));
    assert!(SYSTEM.set((Machine { page_size, ..machine }, top, Mutex::default())).is_ok());
}

pub(crate) fn machine() -> &'static Machine {
    &SYSTEM.get().unwrap().0
}

fn top() -> usize {
    SYSTEM.get().unwrap().1
}

pub(crate) fn system() -> MutexGuard<'static, System> {
    SYSTEM.get().unwrap().2.lock().unwrap()
}

/// In milliseconds. It moves only when a script says so.
static TIME: AtomicI64 = AtomicI64::new(1);

pub(super) fn let_time_pass(milliseconds: i64) {
    TIME.fetch_add(milliseconds, Relaxed);
}

/// `None` leaves it to the kernel.
pub(crate) fn clock() -> Option<sys::ClockFunction> {
    unsafe extern "C" fn read(_: libc::clockid_t, time: *mut libc::timespec) -> i32 {
        let now = TIME.load(Relaxed);
        // SAFETY: the caller gave room for it.
        unsafe {
            time.write(libc::timespec { tv_sec: now / 1000, tv_nsec: now % 1000 * 1_000_000 })
        };
        0
    }
    SYSTEM.get().map(|_| read as sys::ClockFunction)
}

pub(crate) fn hides_aes() -> bool {
    SYSTEM.get().is_some_and(|(machine, ..)| machine.hides_aes)
}

/// `None` leaves it to libc.
pub(crate) fn auxiliary_value(key: libc::c_ulong) -> Option<usize> {
    let (machine, top, _) = SYSTEM.get()?;
    match key {
        libc::AT_PAGESZ => Some(machine.page_size),
        // The allocator takes it for the top of the address space, and reads it only if
        // `getrandom` fails.
        libc::AT_RANDOM => Some(*top),
        _ => None,
    }
}

/// The outcome of a system call, or `None` to leave it to the kernel.
///
/// # Safety
/// As for the call.
pub(crate) unsafe fn call(
    number: libc::c_long,
    arguments: [usize; 6],
) -> Option<Result<usize, Errno>> {
    let ((machine, top, _), [a, b, c, d, ..]) = (SYSTEM.get()?, arguments);
    let fill = |start: usize, len: usize, byte: u8| {
        // SAFETY: the caller gave a buffer of this length.
        unsafe { (start as *mut u8).write_bytes(byte, len) };
        Some(Ok(len))
    };
    let work: &dyn Fn(&mut System, Range<usize>) -> Outcome = match number {
        libc::SYS_getrandom => return fill(a, b, machine.seed),
        libc::SYS_sched_getaffinity => return fill(c, 1, 0b111),
        libc::SYS_prlimit64 if b == libc::RLIMIT_AS as usize => {
            let limit = if machine.is_cramped { 1 << 30 } else { u64::MAX };
            // SAFETY: the caller gave room for two limits.
            unsafe { (d as *mut [u64; 2]).write([limit; 2]) };
            return Some(Ok(0));
        }
        // Reports reach the model through the fault callback.
        libc::SYS_write => return Some(Ok(c)),
        // A report asks this way what standard error is.
        libc::SYS_mmap if d as i32 & libc::MAP_ANONYMOUS == 0 => {
            return Some(Err(Errno(libc::EACCES)));
        }
        // The page of the roots is the library's own.
        libc::SYS_mprotect if a >= *top && c == libc::PROT_READ as usize => return None,
        libc::SYS_madvise if matches!(c as i32, MADV_POPULATE_WRITE | libc::MADV_NOHUGEPAGE) => {
            system().hint(a..a + b.next_multiple_of(machine.page_size), c as i32);
            return Some(Ok(0));
        }
        libc::SYS_mmap => &|system, _| system.map(a, b, c as i32, d as i32 & MAP_FIXED != 0),
        libc::SYS_munmap => &|system, range| Ok(system.unmap(range)),
        libc::SYS_mprotect => &|system, range| Ok(system.protect(range, c as i32)),
        libc::SYS_madvise => &|system, range| system.advise(range, c as i32),
        libc::SYS_mremap => &|system, range| system.remap(range, c, d as i32),
        _ => return None,
    };
    let (system, page) = (&mut *system(), machine.page_size);
    assert!(a % page == 0 && b % page == 0 && b != 0, "{arguments:x?}");
    if number != libc::SYS_mmap || d as i32 & MAP_FIXED != 0 {
        assert!(system.mapped.covers(a..a + b), "call {number} on memory that is not ours: {a:#x}");
    }
    system.calls += 1;
    let runs = system.mapped.runs() + system.denied.runs() + system.guarded.runs();
    Some(sys::keeping_errno(|| {
        if !system.failing.contains(&(system.calls - 1)) && runs <= MOST_RUNS {
            return work(system, a..a + b).map_err(Errno);
        }
        system.failures += 1;
        system.has_refused_to_discard |= number == libc::SYS_madvise;
        // These two go through a range in order, and keep what they did before they failed.
        let done =
            [b - page, b / page / 2 * page, 0][(system.failures + usize::from(machine.seed)) % 3];
        if matches!(number, libc::SYS_mprotect | libc::SYS_madvise) && done > 0 {
            let _ = work(system, a..a + done);
        }
        // The old pages may be gone by the time that new ones are found to pass the commit limit.
        // An inaccessible mapping doesn't count towards that, so the next call is one that works.
        let replaces = number == libc::SYS_mmap && d as i32 & MAP_FIXED != 0;
        let is_last = system.failing.end == system.calls && runs <= MOST_RUNS;
        if replaces && c as i32 == READ_WRITE && is_last && machine.follows_hints {
            system.unmap(a..a + b);
        }
        Err(Errno(ENOMEM))
    }))
}

/// What the model and the audit ask, and what the program does.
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

    /// Whether every byte can be read and written, unless the program has protected it.
    pub(crate) fn is_open(&self, range: Range<usize>) -> bool {
        self.mapped.covers(range.clone())
            && !self.denied.meets(range.clone())
            && !self.guarded.meets(range)
    }

    /// Whether no byte can.
    pub(crate) fn is_closed(&self, range: Range<usize>) -> bool {
        let closed_until = |at| self.denied.end_of_run(at).or(self.guarded.end_of_run(at));
        self.mapped.meeting(range.clone()).all(|run| {
            let mut ends =
                core::iter::successors(Some(run.start.max(range.start)), |&at| closed_until(at));
            ends.any(|end| end >= run.end.min(range.end))
        })
    }

    pub(super) fn marked(&self, mark: Mark) -> &Ranges {
        &self.marks[mark as usize]
    }

    /// A mark that some of the range has. A lock is none while all memory is locked.
    pub(crate) fn mark_in(&self, range: Range<usize>) -> Option<Mark> {
        let counts = |mark: &Mark| *mark != Mark::Locked || self.locks_all.is_none();
        Mark::ALL.into_iter().filter(counts).find(|&mark| self.marked(mark).meets(range.clone()))
    }

    pub(super) fn mark(&mut self, range: Range<usize>, mark: Mark) {
        self.marks[mark as usize].insert(range.clone());
        if matches!(mark, Mark::ReadOnly | Mark::Hidden) {
            self.enforce(range);
        }
    }

    pub(super) fn unmark(&mut self, range: Range<usize>, mark: Mark) {
        let had_it = self.marked(mark).meets(range.clone());
        self.marks[mark as usize].remove(range.clone());
        if had_it && matches!(mark, Mark::ReadOnly | Mark::Hidden) {
            self.enforce(range);
        }
    }

    /// `mlockall`, with `MCL_FUTURE` or without, or with `None`, `munlockall`.
    pub(super) fn lock_all(&mut self, future: Option<bool>) {
        self.marks[Mark::Locked as usize] =
            if future.is_some() { self.mapped.clone() } else { Ranges::default() };
        (self.locks_all, self.populated) = (future, Ranges::default());
    }
}

/// The calls.
impl System {
    /// The highest gap that fits. As on Linux, addresses are reused at once and mappings adjoin.
    fn find_room(&self, len: usize) -> usize {
        let mut end = top();
        for run in self.mapped.meeting(0..end) {
            if end - run.end >= len {
                break;
            }
            end = run.start;
        }
        end - len
    }

    fn is_vacant(&self, range: Range<usize>) -> bool {
        range.start != 0 && range.end <= top() && !self.mapped.meets(range)
    }

    fn map(&mut self, hint: usize, len: usize, access: i32, is_fixed: bool) -> Outcome {
        if len > LONGEST_MAPPING {
            return Err(ENOMEM);
        }
        let takes_hint = is_fixed || machine().follows_hints && self.is_vacant(hint..hint + len);
        let start = if takes_hint { hint } else { self.find_room(len) };
        let range = start..start + len;
        pages::map(&range, access);
        if is_fixed {
            self.forget(range.clone());
        }
        self.mapped.insert(range.clone());
        if self.locks_all == Some(true) {
            self.mark(range.clone(), Mark::Locked);
        }
        if access == PROT_NONE {
            self.denied.insert(range);
        }
        Ok(start)
    }

    fn forget(&mut self, range: Range<usize>) {
        let sets = [&mut self.mapped, &mut self.denied, &mut self.guarded];
        sets.into_iter().chain(&mut self.marks).for_each(|set| set.remove(range.clone()));
    }

    fn unmap(&mut self, range: Range<usize>) -> usize {
        pages::unmap(&range);
        self.forget(range);
        0
    }

    fn protect(&mut self, range: Range<usize>, access: i32) -> usize {
        self.marks[Mark::ReadOnly as usize].remove(range.clone());
        self.marks[Mark::Hidden as usize].remove(range.clone());
        if access == PROT_NONE {
            pages::protect(&range, access);
            self.denied.insert(range);
        } else {
            self.denied.remove(range.clone());
            self.enforce(range);
        }
        0
    }

    /// Makes the real protection of a range agree with the account.
    fn enforce(&self, range: Range<usize>) {
        pages::protect(&range, READ_WRITE);
        let read_only = self.marked(Mark::ReadOnly).within(range.clone());
        read_only.for_each(|run| pages::protect(&run, libc::PROT_READ));
        for closed in [self.marked(Mark::Hidden), &self.denied, &self.guarded] {
            closed.within(range.clone()).for_each(|run| pages::protect(&run, PROT_NONE));
        }
    }

    /// Advice whose outcome makes no difference to the allocator.
    fn hint(&mut self, range: Range<usize>, advice: i32) {
        assert!(self.mapped.covers(range.clone()), "advice on memory that is not ours");
        if advice == MADV_POPULATE_WRITE && self.locks_all.is_some() {
            let closed = [&self.denied, &self.guarded].map(|set| set.first_in(range.clone()));
            let end = closed.into_iter().flatten().min().unwrap_or(range.end);
            self.populated.insert(range.start..end);
        }
    }

    fn advise(&mut self, range: Range<usize>, advice: i32) -> Outcome {
        // Advice that drops pages is refused at the first one that is locked.
        let locked = self.marked(Mark::Locked).first_in(range.clone());
        let unlocked = range.start..locked.unwrap_or(range.end);
        let outcome = if locked.is_some() { Err(EINVAL) } else { Ok(0) };
        match (advice, machine().guard_regions) {
            (MADV_GUARD_INSTALL | MADV_GUARD_REMOVE, GuardRegions::Refused) => return Err(EINVAL),
            (MADV_GUARD_INSTALL | MADV_GUARD_REMOVE, GuardRegions::Ignored) => {}
            (MADV_GUARD_INSTALL, _) => {
                if !unlocked.is_empty() {
                    pages::map(&unlocked, PROT_NONE);
                    self.guarded.insert(unlocked);
                }
                return outcome;
            }
            (MADV_GUARD_REMOVE, _) if self.guarded.meets(range.clone()) => {
                self.guarded.remove(range.clone());
                self.enforce(range);
            }
            (MADV_GUARD_REMOVE, _) => {}
            (libc::MADV_DONTNEED, _) => {
                self.has_refused_to_discard |= locked.is_some();
                if machine().discards {
                    pages::advise(&unlocked, advice);
                }
                return outcome;
            }
            (libc::MADV_DOFORK, _) => self.unmark(range, Mark::DontFork),
            (libc::MADV_WIPEONFORK, _) => pages::advise(&range, advice),
            _ => panic!("advice {advice} is not simulated"),
        }
        Ok(0)
    }

    fn remap(&mut self, old: Range<usize>, len: usize, flags: i32) -> Outcome {
        let keeps_old = flags != libc::MREMAP_MAYMOVE;
        if keeps_old && (!machine().moves_pages || len != old.len()) {
            return Err(EINVAL);
        }
        if len < old.len() {
            self.unmap(old.start + len..old.end);
        }
        if len <= old.len() && !keeps_old {
            return Ok(old.start);
        }
        // Ranges that differ in any way are separate mappings, which can't grow or move as one.
        let is_split = |set: &Ranges| set.meets(old.clone()) && !set.covers(old.clone());
        if self.denied.meets(old.clone()) || self.marks.iter().any(is_split) {
            return Err(EFAULT);
        }
        let marks = Mark::ALL.map(|mark| self.marked(mark).covers(old.clone()));
        // Linux would count the old range as locked for ever.
        assert!(!(keeps_old && marks[Mark::Locked as usize]), "MREMAP_DONTUNMAP on locked memory");
        let tail = old.end..old.start + len;
        let start = if !keeps_old && len <= LONGEST_MAPPING && self.is_vacant(tail.clone()) {
            self.map(tail.start, tail.len(), READ_WRITE, true)?;
            old.start
        } else {
            let start = self.map(0, len, READ_WRITE, false)?;
            self.carry(old.clone(), start);
            if keeps_old {
                pages::map(&old, READ_WRITE);
                self.guarded.remove(old.clone());
                self.enforce(old);
            } else {
                self.unmap(old);
            }
            start
        };
        for (mark, has_it) in Mark::ALL.into_iter().zip(marks) {
            (if has_it { Self::mark } else { Self::unmark })(self, start..start + len, mark);
        }
        Ok(start)
    }

    /// Copies the contents and the guard regions of a range to fresh pages.
    fn carry(&mut self, old: Range<usize>, start: usize) {
        let moved = |run: Range<usize>| run.start - old.start + start..run.end - old.start + start;
        pages::protect(&old, libc::PROT_READ);
        for page in pages::resident(old.clone()).filter(|page| !contents::is_zero(page.clone())) {
            contents::bytes(moved(page.clone())).copy_from_slice(contents::bytes(page));
        }
        for run in self.guarded.within(old.clone()).map(moved).collect::<Vec<_>>() {
            pages::protect(&run, PROT_NONE);
            self.guarded.insert(run);
        }
    }
}
