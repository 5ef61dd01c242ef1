//! The canaries' function: a keyed hash of a block's address, so that one which leaks is no use on
//! another block or in another run.
//!
//! It is the ten rounds of AES-128, with a random key for each, where the processor has them.
//! Elsewhere it is SipHash-2-4.

use super::roots::Keys;

/// Whether the processor has the instructions for AES.
pub(crate) fn has_aes() -> bool {
    #[cfg(all(native_asm, target_arch = "x86_64"))]
    #[allow(unused_unsafe, reason = "older compilers count it as unsafe")]
    // SAFETY: every x86-64 processor has this leaf.
    return unsafe { core::arch::x86_64::__cpuid(1) }.ecx >> 25 & 1 == 1;
    #[cfg(all(native_asm, target_arch = "aarch64"))]
    return super::host::auxiliary_value(libc::AT_HWCAP) & libc::HWCAP_AES as usize != 0;
    #[cfg(not(native_asm))]
    false
}

/// With `uses_aes`, a processor that lacks it ends the process.
#[inline(always)]
pub(super) fn hash(address: usize, keys: &'static Keys, uses_aes: bool) -> u64 {
    #[cfg(native_asm)]
    if uses_aes {
        return aes(address, keys);
    }
    let _ = uses_aes;
    siphash(address, keys[0])
}

#[cfg(native_asm)]
#[inline(always)]
fn aes(address: usize, keys: &'static Keys) -> u64 {
    let hash;
    // It is not marked as pure, which keeps it where its caller put it.
    // SAFETY: this reads only the keys, which start a page.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "movq {state}, {address}",
            "pxor {state}, [{keys}]",
            ".irp round, 1, 2, 3, 4, 5, 6, 7, 8, 9",
            "aesenc {state}, [{keys} + 16 * \\round]",
            ".endr",
            "aesenclast {state}, [{keys} + 160]",
            "movq {hash}, {state}",
            address = in(reg) address, keys = in(reg) keys,
            state = out(xmm_reg) _, hash = lateout(reg) hash,
            options(readonly, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            ".arch_extension aes",
            "fmov {state:d}, {address}",
            ".irp round, 0, 1, 2, 3, 4, 5, 6, 7, 8",
            "ldr {key:q}, [{keys}, 16 * \\round]",
            "aese {state:v}.16b, {key:v}.16b",
            "aesmc {state:v}.16b, {state:v}.16b",
            ".endr",
            "ldr {key:q}, [{keys}, 144]",
            "aese {state:v}.16b, {key:v}.16b",
            "ldr {key:q}, [{keys}, 160]",
            "eor {state:v}.16b, {state:v}.16b, {key:v}.16b",
            "fmov {hash}, {state:d}",
            address = in(reg) address, keys = in(reg) keys,
            state = out(vreg) _, key = out(vreg) _, hash = lateout(reg) hash,
            options(readonly, nostack, preserves_flags),
        );
    }
    hash
}

#[inline(never)]
#[expect(deprecated, reason = "it is the only SipHash in `core`, and is deprecated for hash maps")]
fn siphash(address: usize, [low, high]: [u64; 2]) -> u64 {
    use core::hash::{Hasher, SipHasher};
    let mut hasher = SipHasher::new_with_keys(low, high);
    hasher.write_usize(address);
    hasher.finish()
}
