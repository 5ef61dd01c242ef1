//! The operating system: every system call, thread-local storage and locks.
//!
//! Sandboxes kill a process for calls that they don't expect from `malloc`, so after start-up the
//! allocator uses only `mmap`, `munmap`, `mprotect`, `madvise`, `mremap` and `futex`.

mod cell;
pub(crate) mod guard;
mod lock;
mod mapped_vec;
pub(crate) mod memory;
mod metadata;
pub(crate) mod process;
pub(crate) mod registry;
pub(crate) mod store;
#[cfg(test)]
mod tests;
pub(crate) mod tls;

pub(crate) use cell::SetOnce;
pub(crate) use lock::{Guard, Lock};
pub(crate) use mapped_vec::{MappedVec, PackedVec};
pub(crate) use metadata::{Zeroable, map_metadata, metadata_bytes, unmap_metadata};
pub(crate) use process::page_size;
pub(crate) use store::Link;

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
    #[cfg(any(test, fuzzing))]
    // SAFETY: the caller vouches for the arguments.
    if let Some(result) = unsafe { crate::spec::system::call(number, arguments) } {
        return result;
    }
    #[cfg(all(test, loom))]
    // SAFETY: the caller vouches for the arguments.
    if let Some(result) = unsafe { crate::models::process::syscall(number, arguments) } {
        return result;
    }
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
pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: libc gives each thread a valid `errno`, which stays in place for the thread's life.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = work();
        *errno = saved;
        result
    }
}
