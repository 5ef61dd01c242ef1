//! Reads memory that may be inaccessible, by asking the kernel first.

pub(crate) use crate::sys::memory::is_readable;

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
