//! Asks the kernel whether memory can be read, instead of finding out by a fault.

use crate::sys::{Errno, syscall};

/// Whether the page that holds `address` is readable now.
///
/// This moves none of a futex's waiters if it has a certain value, which does nothing except read
/// the word. Unlike the calls that are meant for the purpose, sandboxes allow it.
pub(crate) fn is_readable(address: usize) -> bool {
    let word = address & !3;
    let operation = (libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the kernel checks the address, and wakes and moves no thread.
    let result = unsafe { syscall(libc::SYS_futex, [word, operation, 0, 0, word, 0]) };
    matches!(result, Ok(_) | Err(Errno(libc::EAGAIN)))
}
