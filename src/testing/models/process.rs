//! The process that one execution sees: its threads, its mappings, and statics that are put back
//! afterwards. Mappings are the kernel's own, at addresses that depend only on the order of calls.

use core::cell::{Cell, RefCell};
use core::ops::Range;
use std::collections::BTreeSet;
use std::vec::Vec;

use super::race;
use crate::FaultKind;
use crate::sys::{Errno, tls};

/// Where mappings go that have no hint. It is far from the kernel's choices in any address space.
const ZONE: usize = 16 << 30;
/// No mapping can be as long as this.
pub(super) const TOO_LONG: usize = 1 << 30;

#[derive(Default)]
struct Process {
    /// The bytes that were at an address before it was first written, oldest first.
    undo: Vec<(usize, Vec<u8>)>,
    remembered: BTreeSet<(usize, usize)>,
    mappings: Vec<Range<usize>>,
    zone_used: usize,
    words: [usize; 4],
    fork_handlers: Option<[extern "C" fn(); 2]>,
    faults: Vec<FaultKind>,
    seconds: i64,
}

std::thread_local!(static PROCESS: RefCell<Option<Process>> = const { RefCell::new(None) });
loom::thread_local!(static THREAD: Cell<usize> = Cell::new(0));

/// `None` means that no model is running.
fn with<T>(work: impl FnOnce(&mut Process) -> T) -> Option<T> {
    PROCESS.try_with(|process| process.borrow_mut().as_mut().map(work)).ok()?
}

/// Runs one execution, and takes back all that it did.
pub(super) fn run(model: impl Fn()) {
    PROCESS.set(Some(Process::default()));
    crate::set_fault_callback(Some(|report| _ = with(|process| process.faults.push(report.kind))));
    model();
    assert_eq!(faults(), [], "the model did not expect these");
    tls::stop();
    let process = PROCESS.take().unwrap();
    // SAFETY: the execution is over, and these are its statics and its mappings.
    unsafe {
        for (address, bytes) in process.undo.iter().rev() {
            (*address as *mut u8).copy_from(bytes.as_ptr(), bytes.len());
        }
        process.mappings.iter().for_each(|range| _ = libc::munmap(range.start as _, range.len()));
    }
}

fn is_static(address: usize) -> bool {
    // The linker puts these around the executable's data.
    unsafe extern "C" {
        static etext: u8;
        static end: u8;
    }
    ((&raw const etext).addr()..(&raw const end).addr()).contains(&address)
}

/// Comes before each write to an atomic. All other state is reached through those.
pub(crate) fn remember(address: usize, len: usize) {
    with(|process| {
        if is_static(address) && !race::is_paused() && process.remembered.insert((address, len)) {
            // SAFETY: the caller has a reference to these bytes.
            let bytes = unsafe { core::slice::from_raw_parts(address as *const u8, len) };
            process.undo.push((address, bytes.to_vec()));
        }
    });
}

/// Runs `work` as one of the process's threads.
pub(super) fn as_thread<T>(thread: usize, work: impl FnOnce() -> T) -> T {
    let outer = THREAD.with(|current| current.replace(thread));
    let result = work();
    THREAD.with(|current| current.set(outer));
    result
}

/// A multiple of 4 that is not zero.
pub(crate) fn current_thread() -> usize {
    4 + 4 * with(|_| THREAD.with(Cell::get)).unwrap_or(0)
}

/// This thread's word.
pub(crate) fn word() -> usize {
    with(|process| process.words[THREAD.with(Cell::get)]).unwrap_or(0)
}

pub(crate) fn set_word(value: usize) {
    with(|process| process.words[THREAD.with(Cell::get)] = value);
}

pub(super) fn let_a_second_pass() {
    with(|process| process.seconds += 1);
}

/// # Safety
/// `time` is writable.
pub(crate) unsafe extern "C" fn read_clock(_: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    let tv_sec = with(|process| process.seconds).unwrap_or(0);
    // SAFETY: as the caller promised.
    unsafe { time.write(libc::timespec { tv_sec, tv_nsec: 0 }) };
    0
}

/// Keeps the handlers from libc, which would gather those of all executions.
pub(crate) fn at_fork(prepare: extern "C" fn(), parent: extern "C" fn(), _: extern "C" fn()) {
    with(|process| process.fork_handlers = Some([prepare, parent]));
}

/// Runs `work` where `fork` would copy the process.
pub(super) fn while_forking<T>(work: impl FnOnce() -> T) -> T {
    let [prepare, parent] = with(|process| process.fork_handlers).flatten().unwrap();
    prepare();
    let result = work();
    parent();
    result
}

/// Takes the faults since the last call.
pub(super) fn faults() -> Vec<FaultKind> {
    with(|process| core::mem::take(&mut process.faults)).unwrap()
}

/// Stands in for the system calls that must not reach the kernel as they are.
///
/// # Safety
/// As for the call.
pub(crate) unsafe fn syscall(
    number: libc::c_long,
    arguments: [usize; 6],
) -> Option<Result<usize, Errno>> {
    with(|_| ())?;
    // A report finds no stack to walk, and goes nowhere.
    if race::is_paused() {
        return Some(Err(Errno(libc::EFAULT)));
    }
    let [address, second, third, ..] = arguments;
    match (number, second as i32 & !libc::FUTEX_PRIVATE_FLAG) {
        // A lock's long nap never ends by itself, and the short ones at the fork's gate end at once.
        // SAFETY: the fourth argument is the time.
        (libc::SYS_futex, libc::FUTEX_WAIT)
            if unsafe { *(arguments[3] as *const libc::timespec) }.tv_nsec < 10_000_000 => {}
        (libc::SYS_futex, libc::FUTEX_WAIT) => race::sleep(address, third as u32),
        (libc::SYS_futex, libc::FUTEX_WAKE) => race::wake(address),
        // The seed stays zero.
        (libc::SYS_getrandom, _) => return Some(Ok(second)),
        // The next execution writes the roots again.
        (libc::SYS_mprotect, _) if is_static(address) => {}
        (libc::SYS_madvise | libc::SYS_mprotect, _) => {
            race::touch_bytes();
            return None;
        }
        (libc::SYS_mmap | libc::SYS_mremap | libc::SYS_munmap, _) => {
            race::touch_bytes();
            // SAFETY: as the caller promised.
            return with(|process| unsafe { process.change_mappings(number, arguments) });
        }
        _ => return None,
    }
    Some(Ok(0))
}

impl Process {
    fn take_from_zone(&mut self, len: usize) -> usize {
        self.zone_used += len;
        ZONE + self.zone_used - len
    }

    /// # Safety
    /// As for the call.
    unsafe fn change_mappings(
        &mut self,
        number: libc::c_long,
        [mut address, len, third, mut flags, mut fifth, sixth]: [usize; 6],
    ) -> Result<usize, Errno> {
        let new_len = if number == libc::SYS_mremap { third } else { len };
        if new_len >= TOO_LONG {
            return Err(Errno(libc::ENOMEM));
        }
        if number == libc::SYS_mremap {
            // Always moving is the harder case for the allocator.
            (flags, fifth) = (flags | libc::MREMAP_FIXED as usize, self.take_from_zone(new_len));
        } else if address == 0 {
            address = self.take_from_zone(len);
        }
        // SAFETY: as the caller promised, and nothing else uses the zone.
        let result = unsafe { libc::syscall(number, address, len, third, flags, fifth, sixth) };
        let start = usize::try_from(result).map_err(|_| Errno(libc::ENOMEM))?;
        if number != libc::SYS_mmap && flags & libc::MREMAP_DONTUNMAP as usize == 0 {
            let parts =
                |m: &Range<usize>| [m.start..m.end.min(address), m.start.max(address + len)..m.end];
            self.mappings =
                self.mappings.iter().flat_map(parts).filter(|m| !m.is_empty()).collect();
        }
        if number != libc::SYS_munmap {
            self.mappings.push(start..start + new_len);
        }
        Ok(start)
    }
}
