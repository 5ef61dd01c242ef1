//! Reads of memory that another thread may be writing: for checks of other threads' blocks, and
//! for the search for leaks.
//!
//! A plain or volatile read of such memory is a data race. A load in assembly is not: the compiler
//! assumes nothing of it, and the processor gives each byte some value that it had. That is what
//! a relaxed atomic load of each byte does, which is the form that other targets use. The caller
//! treats the result as a hint, and never as an address or a length to trust.

/// # Safety
/// The byte is mapped and readable.
#[inline(always)]
pub(super) unsafe fn read_byte(address: *const u8) -> u8 {
    // SAFETY: an aligned word lies on one page.
    unsafe { read_word(address.addr() & !7) }.to_ne_bytes()[address.addr() % 8]
}

/// The address need not be aligned.
///
/// # Safety
/// The word is mapped and readable.
#[inline(always)]
pub(crate) unsafe fn read_word(address: usize) -> usize {
    #[cfg(native_asm)]
    // SAFETY: as the caller promised.
    unsafe {
        let word;
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "mov {}, qword ptr [{}]", lateout(reg) word, in(reg) address,
            options(readonly, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "ldr {}, [{}]", lateout(reg) word, in(reg) address,
            options(readonly, nostack, preserves_flags),
        );
        word
    }
    #[cfg(not(native_asm))]
    // SAFETY: as the caller promised.
    usize::from_ne_bytes(core::array::from_fn(|at| unsafe {
        core::sync::atomic::AtomicU8::from_ptr((address + at) as _).load(crate::sync::Relaxed)
    }))
}
