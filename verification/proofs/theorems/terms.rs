//! The words that contracts use.

use super::logic::bitmap::contains;
use super::logic::class::*;
use super::logic::geometry::{FIRST_SLOT, Geometry, MAX_REGION};
use super::logic::record::MAX_SLACK;

/// The longest bitmap whose members all fit in a `usize`, with room to spare.
pub const MAX_WORDS: usize = 1 << 57;
pub const MAX_SLOT_SIZE: usize = 224 << 10;
pub const MAX_STRIDE: usize = 4 << 20;

pub fn is_at_most(found: Option<usize>, bound: usize) -> bool {
    if let Some(number) = found { number <= bound } else { false }
}

pub fn has_bit(word: u64, number: usize) -> bool {
    (word >> (number % 64)) & 1 == 1
}

/// Whether a number is in a range, and in a word before `index`.
pub fn is_passed(number: usize, start: usize, end: usize, index: usize) -> bool {
    start <= number && number < end && number / 64 < index
}

pub fn in_any(a: &[u64], b: &[u64], c: &[u64], number: usize) -> bool {
    contains(a, number) || contains(b, number) || contains(c, number)
}

pub fn is_entropy(entropy: Entropy) -> bool {
    entropy.bits <= 15
}

/// What slots serve, apart from blocks of size zero.
pub fn is_request(size: usize, align: usize) -> bool {
    1 <= size && size < SMALL_LIMIT && align.is_power_of_two() && align <= MAX_ALIGN
}

/// What `blocks::fits` needs of a class.
//@ requires is_request(size, align) && is_entropy(entropy)
pub fn serves(class: usize, size: usize, align: usize, entropy: Entropy) -> bool {
    let slot_size = slot_size(class);
    let is_aligned = if class < NARROW_CLASSES {
        slot_size <= size + CANARY_BYTES + MAX_SLACK
            && (align <= 8 || align == QUANTUM && slot_size % QUANTUM == 0)
    } else {
        // A wide record can hold long offsets only in steps of 64 bytes.
        let bits = offset_bits(class, entropy);
        align.max(QUANTUM) << bits <= MAX_REACH || bits == 0 && slot_size % 64 == 0
    };
    class < ZERO_CLASS && is_aligned && size <= capacity(class, align, entropy)
}

/// The fifteen stand-ins: two to each doubling from 256 bytes to 3 KiB, and else one.
pub fn is_stand_in_size(size: usize) -> bool {
    if size <= 3072 { size.is_power_of_two() || size > 256 && size % 3 == 0 } else { size % 5 == 0 }
}

pub fn is_page_size(page: usize) -> bool {
    page == 4 << 10 || page == 16 << 10 || page == 64 << 10
}

pub fn is_slot_size(slot_size: usize) -> bool {
    16 <= slot_size && slot_size <= MAX_SLOT_SIZE && slot_size % 8 == 0
}

/// What `slots::is_aligned` shows of the address after a slot's first byte.
pub fn is_base(base: usize, slot_size: usize) -> bool {
    base % 8 == 0
        && (slot_size % 16 != 0 || base % 16 == 0)
        && (slot_size % 64 != 0 || base % 64 == 16)
}

pub fn is_bounded(geometry: Geometry) -> bool {
    is_slot_size(geometry.slot_size)
        && 1 <= geometry.slots_per_slab
        && geometry.slots_per_slab <= MAX_STRIDE
        && geometry.stride <= MAX_STRIDE
}

/// A slab and its guard page are at most 64 whole pages.
pub fn is_geometry(geometry: Geometry, page: usize) -> bool {
    is_page_size(page)
        && is_bounded(geometry)
        && geometry.stride % page == 0
        && geometry.stride <= 64 * page
        && FIRST_SLOT + geometry.slots_per_slab * geometry.slot_size + page <= geometry.stride
        && geometry.gap == geometry.stride - geometry.slots_per_slab * geometry.slot_size
        && geometry.slot_reciprocal == usize::MAX / geometry.slot_size + 1
        && geometry.stride_reciprocal == usize::MAX / geometry.stride + 1
        && geometry.filled as u128
            == (geometry.stride - geometry.gap) as u128 * geometry.stride_reciprocal as u128
}

/// The most pages that a slab of several slots has: 30% more than `guard_interval`, or than 32.
pub fn longest_slab(guard_interval: usize) -> usize {
    if 1 <= guard_interval && guard_interval <= 32 { guard_interval * 13 / 10 } else { 41 }
}

/// Whether a region of the greatest length has such a slot.
pub fn is_slot(geometry: Geometry, slab: usize, slot: usize) -> bool {
    is_bounded(geometry)
        && slot < geometry.slots_per_slab
        && slab < MAX_REGION
        && (slab + 1) * geometry.stride <= MAX_REGION
}

/// Whether a slab has this slot, and any of its bytes are on page `index`.
//@ requires is_geometry(geometry, page) && index < 64
pub fn touches(geometry: Geometry, slot: usize, index: usize, page: usize) -> bool {
    slot < geometry.slots_per_slab
        && FIRST_SLOT + slot * geometry.slot_size < (index + 1) * page
        && FIRST_SLOT + (slot + 1) * geometry.slot_size > index * page
}
