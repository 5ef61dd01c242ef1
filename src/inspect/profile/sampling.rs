//! The arithmetic of sampling by bytes. It uses integers, since the library has no libm and must
//! leave the program's floating-point flags alone.
//!
//! The gaps between sampled bytes are exponential, so a block of `size` bytes is sampled with the
//! probability `1 - exp(-size / mean)` whatever came before it. Dividing by that removes the bias.

/// Blocks are counted in thousandths, since a sample stands for a fraction of them.
pub(super) const ONE_BLOCK: u64 = 1000;

/// The bits after the point in a logarithm.
const LOG_BITS: u32 = 32;
/// The natural logarithm of 2, with that many bits.
const LN_2: u128 = 2_977_044_472;

/// Estimated bytes and blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) bytes: u64,
    pub(super) blocks: u64,
}

impl Amount {
    pub(super) fn add(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.blocks = self.blocks.saturating_add(more.blocks);
    }

    pub(super) fn remove(&mut self, part: Self) {
        self.bytes = self.bytes.saturating_sub(part.bytes);
        self.blocks = self.blocks.saturating_sub(part.blocks);
    }
}

/// How many bytes go unsampled before the next sampled one, given 64 uniform bits.
#[inline(never)]
pub(crate) fn next_interval(mean: usize, random: u64) -> usize {
    if mean <= 1 {
        return 0;
    }
    let minus_log2 = (64 << LOG_BITS) - log2(random | 1);
    ((u128::from(minus_log2) * LN_2 * mean as u128) >> (2 * LOG_BITS)) as usize
}

/// The logarithm of a number that is not zero. Squaring doubles it, which brings up its next bit.
fn log2(number: u64) -> u64 {
    let mut log = u64::from(63 - number.leading_zeros());
    // From 1 to 2, with 63 bits after the point.
    let mut mantissa = number << number.leading_zeros();
    for _ in 0..LOG_BITS {
        let square = u128::from(mantissa).pow(2);
        let bit = (square >> 127) as u64;
        log = log << 1 | bit;
        mantissa = (square >> (63 + bit)) as u64;
    }
    log
}

/// What one sampled block stands for. An empty block is sampled as if it had one byte.
pub(super) fn weight(size: usize, mean: usize) -> Amount {
    let chance = chance(size.max(1), mean).max(1);
    let scale = |count: u64| divide((u128::from(count) << 64) + chance / 2, chance) as u64;
    Amount { bytes: scale(size as u64), blocks: scale(ONE_BLOCK) }
}

/// `1 - exp(-size / mean)`, with 64 bits after the point.
fn chance(size: usize, mean: usize) -> u128 {
    const HALVINGS: u32 = 16;
    if mean <= 1 || size / 32 >= mean {
        return 1 << 64;
    }
    // Two terms of the series do for a small part of the block. Twice the bytes turn p into 2p - p².
    let part = divide((size as u128) << (64 - HALVINGS), mean as u128);
    (0..HALVINGS).fold(part - ((part * part) >> 65), |p, _| 2 * p - ((p * p) >> 64))
}

/// `/` would call a routine of Rust's that is not marked for shadow stacks, and so take the mark from
/// every program that links the archive.
fn divide(mut dividend: u128, divisor: u128) -> u128 {
    let places = divisor.leading_zeros().saturating_sub(dividend.leading_zeros());
    (0..=places).rev().fold(0, |quotient, place| {
        let fits = dividend >> place >= divisor;
        dividend -= if fits { divisor << place } else { 0 };
        quotient << 1 | u128::from(fits)
    })
}
