//! The ten rounds of AES-128, with an independent key for each, on processors that have them.

use rand_core::Rng;

use super::vector::Vector;

#[repr(align(16))]
pub(super) struct Keys(pub(super) [[u64; 2]; 11]);

impl Keys {
    pub(super) fn new(source: &mut impl Rng) -> Self {
        Self(core::array::from_fn(|_| [source.next_u64(), source.next_u64()]))
    }
}

/// The text for each round. The compiler takes the length of assembly from its lines, so with a loop
/// of the assembler's, it would choose branches that don't reach.
#[allow(unused_macros, reason = "only some processors have assembly")]
macro_rules! rounds {
    ($before:literal, $after:literal, $($round:literal)*) => { concat!($($before, $round, $after),*) };
}

/// Encrypts a number. A processor that lacks the instructions ends the process, and a target that
/// has none gives `None`.
///
/// It is assembly because the intrinsics can't be inlined into code for the generic processor.
#[inline(always)]
pub(super) fn encrypt(number: usize, keys: &Keys) -> Option<Vector> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this reads only the keys, which are aligned to 16 bytes.
    unsafe {
        let state;
        core::arch::asm!(
            "movq {state}, {number}",
            "pxor {state}, [{keys}]",
            rounds!("aesenc {state}, [{keys} + 16 * ", "]\n", 1 2 3 4 5 6 7 8 9),
            "aesenclast {state}, [{keys} + 160]",
            number = in(reg) number, keys = in(reg) keys, state = out(xmm_reg) state,
            options(readonly, nostack, preserves_flags),
        );
        Some(core::mem::transmute::<core::arch::x86_64::__m128i, Vector>(state))
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this reads only the keys.
    unsafe {
        let state;
        core::arch::asm!(
            ".arch_extension aes",
            "fmov {state:d}, {number}",
            rounds!(
                "ldr {key:q}, [{keys}, 16 * ",
                "]\naese {state:v}.16b, {key:v}.16b\naesmc {state:v}.16b, {state:v}.16b\n",
                0 1 2 3 4 5 6 7 8
            ),
            "ldr {key:q}, [{keys}, 144]",
            "aese {state:v}.16b, {key:v}.16b",
            "ldr {key:q}, [{keys}, 160]",
            "eor {state:v}.16b, {state:v}.16b, {key:v}.16b",
            number = in(reg) number, keys = in(reg) keys,
            state = out(vreg) state, key = out(vreg) _,
            options(readonly, nostack, preserves_flags),
        );
        Some(core::mem::transmute::<core::arch::aarch64::uint8x16_t, Vector>(state))
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let _ = (number, keys);
        None
    }
}
