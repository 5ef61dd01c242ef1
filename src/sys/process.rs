//! Facts about the process, and the hooks that libc offers into its life.

use super::callbacks::{Callbacks, HeapFloor};
use super::host::{self, syscall};
pub(crate) use super::host::{auxiliary_value, current_thread};
use crate::call::BOUNDARY;
use crate::sync::{AtomicUsize, Relaxed};

static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// 4, 16 or 64 KiB, known only at run time.
pub(crate) fn page_size() -> usize {
    let mut size = PAGE_SIZE.load(Relaxed);
    if size == 0 {
        size = auxiliary_value(libc::AT_PAGESZ);
        PAGE_SIZE.store(size, Relaxed);
    }
    size.max(4096)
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
pub(super) fn random_seed() -> [u8; 32] {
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

/// The bytes of address space that the process may use, by `RLIMIT_AS` and by the size of an address.
pub(crate) fn address_space() -> usize {
    let mut limits = [u64::MAX; 2];
    let arguments = [0, libc::RLIMIT_AS as usize, 0, limits.as_mut_ptr() as usize, 0, 0];
    // SAFETY: the kernel writes two words.
    let _ = unsafe { syscall(libc::SYS_prlimit64, arguments) };
    stack_top().min(limits[0] as usize)
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_END: extern "C" fn() = {
    extern "C" fn at_end() {
        HeapFloor::process_ending();
    }
    at_end
};

/// Has the floor above told of each fork. It may allocate.
pub(crate) fn watch_forks() {
    extern "C" fn prepare() {
        HeapFloor::before_fork();
    }
    extern "C" fn in_parent() {
        HeapFloor::after_fork(false);
    }
    extern "C" fn in_child() {
        HeapFloor::after_fork(true);
    }
    host::at_fork(prepare, in_parent, in_child);
}

/// A `caller` for an entry point that can't know its return address: stacks then start at
/// whatever called the function that this is inlined into. It costs two instructions.
#[inline(always)]
pub fn boundary() -> usize {
    #[allow(unused_mut, unused_assignments, reason = "only some processors have an unwinder")]
    let mut stack_pointer = 0usize;
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: it only reads a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("mov {}, rsp", out(reg) stack_pointer, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mov {}, sp", out(reg) stack_pointer, options(nomem, nostack, preserves_flags));
    }
    stack_pointer | BOUNDARY
}

/// A byte that is not zero only while libc knows that the process has one thread.
pub(super) fn single_threaded_flag() -> Option<&'static core::sync::atomic::AtomicU8> {
    #[allow(unused_mut, unused_assignments, reason = "only some targets have assembly")]
    let mut flag = core::ptr::null::<core::sync::atomic::AtomicU8>();
    // SAFETY: this reads the address of a weak symbol, which is null before glibc 2.32. libc
    // writes the byte only while it has one thread, or writes the value that it already has.
    unsafe {
        #[cfg(all(native_asm, target_arch = "x86_64"))]
        core::arch::asm!(
            ".weak __libc_single_threaded",
            "mov {}, qword ptr [rip + __libc_single_threaded@GOTPCREL]",
            out(reg) flag,
        );
        #[cfg(all(native_asm, target_arch = "aarch64"))]
        core::arch::asm!(
            ".weak __libc_single_threaded",
            "adrp {0}, :got:__libc_single_threaded",
            "ldr {0}, [{0}, :got_lo12:__libc_single_threaded]",
            out(reg) flag,
        );
        flag.as_ref()
    }
}

/// An address near the top of the first thread's stack, and so of the address space.
pub(crate) fn stack_top() -> usize {
    auxiliary_value(libc::AT_RANDOM)
}
