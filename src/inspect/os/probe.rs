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

/// The bytes at `address`, unless reading them would fault. They must not be unmapped meanwhile,
/// which is a risk worth taking only for a report.
pub(crate) fn read<const N: usize>(address: usize) -> Option<[u8; N]> {
    let is_safe = is_readable(address) && is_readable(address.checked_add(N.checked_sub(1)?)?);
    // SAFETY: both ends were just found readable.
    is_safe.then(|| unsafe { (address as *const [u8; N]).read_volatile() })
}

pub(crate) fn read_word(address: usize) -> Option<usize> {
    read(address).map(usize::from_ne_bytes)
}
