//! The keyed hash behind canaries and random draws.
//!
//! Where the processor has them, it is the ten rounds of AES-128, with an independent key for each.
//! Elsewhere it is SipHash-2-4.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand_core::Rng;

use super::vector::Vector;
use crate::mode::usually;

/// 2^64 over the golden ratio. A product with it spreads numbers over its top bits, which is hash enough for a
/// table whose keys need not be secret.
pub(crate) const GOLDEN: usize = 0x9e37_79b9_7f4a_7c15;

/// They change only at start-up and in a forked child, when no other thread uses them.
#[repr(align(16))]
pub(super) struct Keys(pub(super) [AtomicU64; 22]);

impl Keys {
    pub(super) fn replace(&self, source: &mut impl Rng) {
        self.0.iter().for_each(|word| word.store(source.next_u64(), Relaxed));
    }

    /// With `uses_aes`, a processor that lacks it ends the process.
    #[inline(always)]
    pub(super) fn hash(&self, number: usize, uses_aes: bool) -> Vector {
        let encrypted = if usually(uses_aes) { encrypt(number, self) } else { None };
        encrypted.unwrap_or_else(|| siphash(number, self))
    }
}

/// The 64 bits of the result, twice.
#[inline(never)]
#[expect(deprecated, reason = "it is the only SipHash in `core`, and is deprecated for hash maps")]
fn siphash(number: usize, Keys([low, high, ..]): &Keys) -> Vector {
    use core::hash::{Hasher, SipHasher};
    let mut hasher = SipHasher::new_with_keys(low.load(Relaxed), high.load(Relaxed));
    hasher.write_usize(number);
    Vector::from_bytes((u128::from(hasher.finish()) * (1 << 64 | 1)).to_ne_bytes())
}

/// The text for each round. The compiler takes the length of assembly from its lines, so with a loop
/// of the assembler's, it would choose branches that don't reach.
#[allow(unused_macros, reason = "only some processors have assembly")]
macro_rules! rounds {
    ($before:literal, $after:literal, $($round:literal)*) => { concat!($($before, $round, $after),*) };
}

/// Encrypts a number, unless the target has no instructions for that.
///
/// It is assembly because the intrinsics can't be inlined into code for the generic processor.
#[inline(always)]
fn encrypt(number: usize, keys: &Keys) -> Option<Vector> {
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

#[cfg(test)]
mod tests;
