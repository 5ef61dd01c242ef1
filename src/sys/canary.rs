//! The canaries' function: a keyed hash of a block's address, so that one which leaks is no use on
//! another block or in another run.
//!
//! It is [AES](aes) where the processor has that, and elsewhere SipHash-2-4.

use super::aes::{self, Keys};
use super::vector::{VECTOR, Vector};

/// A block's canaries. Every byte has its top bit set, so that no NUL or ASCII byte can match it.
#[derive(Clone, Copy)]
pub(super) struct Canaries {
    pub(super) leading: u8,
    pub(super) trailing: Vector,
}

impl Canaries {
    /// With `uses_aes`, a processor that lacks it ends the process.
    #[inline(always)]
    pub(super) fn new(address: usize, keys: &'static Keys, uses_aes: bool) -> Self {
        let hash = if uses_aes { aes::encrypt(address, keys) } else { None };
        let hash = hash.unwrap_or_else(|| siphash(address, keys.0[0]));
        // The leading one gets the bits that the trailing one loses, so neither tells of the other.
        let leading = hash.top_bits() as u8 | 0x80;
        Self { leading, trailing: hash.or(Vector::from_bytes([0x80; VECTOR])) }
    }
}

/// The 64 bits of the result, twice.
#[inline(never)]
#[expect(deprecated, reason = "it is the only SipHash in `core`, and is deprecated for hash maps")]
fn siphash(address: usize, [low, high]: [u64; 2]) -> Vector {
    use core::hash::{Hasher, SipHasher};
    let mut hasher = SipHasher::new_with_keys(low, high);
    hasher.write_usize(address);
    Vector::from_bytes((u128::from(hasher.finish()) * (1 << 64 | 1)).to_ne_bytes())
}
