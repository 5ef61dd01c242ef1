//! The few calls through which everything else reaches the kernel, libc and the processor.

use crate::sys::callbacks::{Callbacks, ClockFunction, HeapFloor};

/// The error number of a failed system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) i32);

/// Makes a system call and leaves `errno` as it was.
///
/// This avoids libc's named wrappers, which other preloaded libraries replace with code that
/// allocates.
///
/// # Safety
/// The arguments must meet the contract of the call.
pub(crate) unsafe fn syscall(number: libc::c_long, arguments: [usize; 6]) -> Result<usize, Errno> {
    let [a, b, c, d, e, f] = arguments;
    keeping_errno(|| {
        // SAFETY: the caller vouches for the arguments.
        match unsafe { libc::syscall(number, a, b, c, d, e, f) } {
            // SAFETY: libc gives each thread a valid `errno`.
            -1 => Err(Errno(unsafe { *libc::__errno_location() })),
            result => Ok(result as usize),
        }
    })
}

/// Runs `work` and restores `errno` afterwards.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: libc gives each thread a valid `errno`, which stays in place for the thread's life.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = work();
        *errno = saved;
        result
    }
}

/// Sets `errno`, and gives the null pointer of a call that failed.
#[cold]
#[inline(never)]
pub fn fail<T>(errno: libc::c_int) -> *mut T {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = errno };
    core::ptr::null_mut()
}

/// Ends the process with `SIGABRT`, even if the signal is blocked, ignored or handled.
pub(crate) fn abort() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}

#[cold]
pub(crate) fn auxiliary_value(key: libc::c_ulong) -> usize {
    // SAFETY: any key is allowed.
    keeping_errno(|| unsafe { libc::getauxval(key) }) as usize
}

pub(crate) fn clock() -> Option<ClockFunction> {
    HeapFloor::clock_function()
}

/// Whether the processor has instructions for AES. Asking can take microseconds in a virtual machine.
pub(crate) fn has_aes() -> bool {
    #[cfg(target_arch = "x86_64")]
    #[allow(unused_unsafe, reason = "older compilers count it as unsafe")]
    // SAFETY: every x86-64 processor has this leaf.
    return unsafe { core::arch::x86_64::__cpuid(1) }.ecx >> 25 & 1 == 1;
    #[cfg(target_arch = "aarch64")]
    return auxiliary_value(libc::AT_HWCAP) & libc::HWCAP_AES as usize != 0;
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    false
}

/// A number for this thread that is the same after a fork. It is the address of a structure, and
/// so a multiple of 4 that is not zero.
pub(crate) fn current_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// Registers fork handlers, at the first call alone. It may allocate, and may lead to a second call.
pub(crate) fn at_fork(prepare: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if IS_REGISTERED.swap(true, Relaxed) {
        return;
    }
    // SAFETY: the handlers are safe functions, and libc forgets them if this library is unloaded.
    keeping_errno(|| unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) });
}
