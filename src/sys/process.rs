//! Facts about the process, and the hooks that libc offers into its life.

use super::{keeping_errno, syscall};
use crate::sync::{AtomicUsize, Relaxed};

static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// 4, 16 or 64 KiB, known only at run time.
#[inline]
pub(crate) fn page_size() -> usize {
    #[cfg(any(test, fuzzing))]
    if let Some(machine) = crate::spec::system::machine() {
        return machine.page_size;
    }
    let mut size = PAGE_SIZE.load(Relaxed);
    if size == 0 {
        size = auxiliary_value(libc::AT_PAGESZ);
        PAGE_SIZE.store(size, Relaxed);
    }
    size.max(4096)
}

#[cold]
pub(crate) fn auxiliary_value(key: libc::c_ulong) -> usize {
    // SAFETY: any key is allowed.
    keeping_errno(|| unsafe { libc::getauxval(key) }) as usize
}

/// A number for this thread that is never zero, and is the same after a fork.
pub(crate) fn current_thread() -> usize {
    #[cfg(all(test, loom))]
    if let Some(thread) = crate::models::process::current_thread() {
        return thread;
    }
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// The CPUs that this process may run on, which in a container can be few of the host's.
pub(crate) fn usable_cpus() -> usize {
    let mut mask = [0u64; 64];
    let arguments = [0, size_of_val(&mask), mask.as_mut_ptr() as usize, 0, 0, 0];
    // SAFETY: the kernel writes no more than the length given.
    let _ = unsafe { syscall(libc::SYS_sched_getaffinity, arguments) };
    mask.iter().map(|word| word.count_ones() as usize).sum::<usize>().max(1)
}

/// Random bytes from the kernel.
pub(crate) fn random_seed() -> [u8; 32] {
    let mut seed = [0u8; 32];
    let flags = libc::GRND_NONBLOCK as usize;
    let arguments = [seed.as_mut_ptr() as usize, seed.len(), flags, 0, 0, 0];
    // SAFETY: the kernel writes no more than the length given.
    if unsafe { syscall(libc::SYS_getrandom, arguments) } != Ok(seed.len()) {
        // Early in boot or in a sandbox, use the 16 bytes that the kernel gives each program.
        // SAFETY: `AT_RANDOM` is absent, or points to 16 bytes that are never freed.
        let given = unsafe { (auxiliary_value(libc::AT_RANDOM) as *const [u8; 16]).as_ref() };
        seed[..16].copy_from_slice(given.unwrap_or(&[0; 16]));
        seed[16..24].copy_from_slice(&(&raw const flags as usize).to_ne_bytes());
    }
    seed
}

/// Whether this code is part of the executable, which is never unloaded.
pub(crate) fn is_in_executable() -> bool {
    let first = auxiliary_value(libc::AT_PHDR);
    if first == 0 {
        return true;
    }
    // SAFETY: the kernel maps the executable's headers for good, and gives their place and count.
    let headers = unsafe {
        let count = auxiliary_value(libc::AT_PHNUM);
        core::slice::from_raw_parts(first as *const libc::Elf64_Phdr, count)
    };
    // Only static executables lack the entry that describes the headers themselves.
    let Some(own) = headers.iter().find(|h| h.p_type == libc::PT_PHDR) else { return true };
    let here = (&raw const PAGE_SIZE as u64).wrapping_sub(first as u64).wrapping_add(own.p_vaddr);
    headers.iter().any(|h| h.p_type == libc::PT_LOAD && here.wrapping_sub(h.p_vaddr) < h.p_memsz)
}

/// Registers fork handlers. It may allocate.
pub(crate) fn on_fork(prepare: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    #[cfg(all(test, loom))]
    if crate::models::process::on_fork(prepare, parent) {
        return;
    }
    // SAFETY: the handlers are safe functions, and libc forgets them if this library is unloaded.
    keeping_errno(|| unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) });
}

/// What a fork handler does to glibc's list of streams.
///
/// glibc takes that lock after the handlers. A thread in `fflush(NULL)` holds it while it waits
/// for a stream whose owner may wait for one of our locks, so we have to take it before ours.
pub(crate) enum Streams {
    Lock,
    Unlock,
    Reset,
}

impl Streams {
    /// # Safety
    /// `Unlock` in the parent and `Reset` in the child follow one `Lock`.
    pub(crate) unsafe fn apply(self) {
        #[cfg(target_env = "gnu")]
        {
            unsafe extern "C" {
                fn _IO_list_lock();
                fn _IO_list_unlock();
                fn _IO_list_resetlock();
            }
            // SAFETY: the lock is recursive, and the caller pairs the calls.
            unsafe {
                match self {
                    Self::Lock => _IO_list_lock(),
                    Self::Unlock => _IO_list_unlock(),
                    Self::Reset => _IO_list_resetlock(),
                }
            }
        }
    }
}

/// A byte that is not zero only while libc knows that the process has one thread.
pub(crate) fn single_threaded_flag() -> &'static core::sync::atomic::AtomicU8 {
    use core::sync::atomic::AtomicU8;
    static UNKNOWN: AtomicU8 = AtomicU8::new(0);
    #[cfg(native_asm)]
    {
        let flag: *const AtomicU8;
        // SAFETY: this reads the address of a weak symbol, which is null before glibc 2.32. libc
        // writes the byte only while it has one thread, or writes the value that it already has.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(
                ".weak __libc_single_threaded",
                "mov {}, qword ptr [rip + __libc_single_threaded@GOTPCREL]",
                out(reg) flag,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(
                ".weak __libc_single_threaded",
                "adrp {0}, :got:__libc_single_threaded",
                "ldr {0}, [{0}, :got_lo12:__libc_single_threaded]",
                out(reg) flag,
                options(pure, nomem, nostack, preserves_flags),
            );
            if let Some(flag) = flag.as_ref() {
                return flag;
            }
        }
    }
    &UNKNOWN
}

/// An address near the top of the first thread's stack, and so of the address space.
pub(crate) fn stack_top() -> usize {
    #[cfg(any(test, fuzzing))]
    if let Some(top) = crate::spec::system::top() {
        return top;
    }
    auxiliary_value(libc::AT_RANDOM)
}
