//! Blocks in their slots. A slot has the bytes from `base - 1`, and a block those from
//! `base + offset`, so an offset of zero leaves room for the leading canary.

use super::logic::class::*;
use super::logic::geometry::MAX_REGION;
use super::logic::pool::{BATCH_BYTES, LONGEST_BATCHED, draws_per_word};
use super::logic::record::MAX_SLACK;
use super::records::{narrow_reads_back, wide_reads_back};
use super::terms::*;

/// The limits that the manual gives. The other theorems would say less if these were lower.
#[allow(clippy::assertions_on_constants, reason = "mutants of the constants must fail a proof")]
pub fn limits_are_as_documented() {
    assert!(SMALL_LIMIT == 131_072 && MAX_ALIGN == 65_536 && MAX_REGION == 67_108_864);
    assert!(MAX_NARROW_SLOT == slot_size(NARROW_CLASSES - 1));
    assert!(BATCH_BYTES == 16_384 && LONGEST_BATCHED == 8192);
    assert!(CLASSES == 265 && ZERO_CLASS == 264 && slot_size(ZERO_CLASS) == 16);
}

/// Roomy classes grow from 128 bytes, and the aligned ones have the same sizes.
//@ requires FIRST_ROOMY <= class && class < FIRST_ALIGNED
pub fn coarse_classes_grow(class: usize) {
    assert!(slot_size(class) == slot_size(class + FIRST_ALIGNED - FIRST_ROOMY));
    assert!(if class == FIRST_ROOMY {
        slot_size(class) == 128
    } else {
        slot_size(class) > slot_size(class - 1)
    });
}

/// Each class that the heap may choose for a request.
//@ requires is_request(size, align) && is_entropy(entropy)
//@ ensures serves(result, size, align, entropy)
pub fn class_for(size: usize, align: usize, entropy: Entropy, is_rare: bool) -> usize {
    let tight = if align <= QUANTUM { tight_class(size, align, entropy) } else { None };
    match tight {
        Some(tight) if is_rare => stand_in(tight, entropy),
        Some(tight) => tight,
        None => coarse_class(size, align, entropy),
    }
}

/// The cached path's shortcut.
//@ requires is_request(size, align) && size <= NARROW_LIMIT && align <= QUANTUM && is_entropy(entropy)
pub fn narrow_class_serves(size: usize, align: usize, entropy: Entropy) {
    let class = narrow_class(size, align);
    assert!(FIRST_CLASS <= class && class < NARROW_CLASSES && serves(class, size, align, entropy));
    assert!(slot_size(class) == narrow_slot_size(size, align));
}

/// What `sys` tells the compiler of that shortcut, for any alignment.
//@ requires 1 <= size && size <= NARROW_LIMIT
pub fn narrow_slot_fits(size: usize, align: usize) {
    let slot_size = narrow_slot_size(size, align);
    assert!(size + CANARY_BYTES <= slot_size && slot_size <= size + CANARY_BYTES + MAX_SLACK);
    assert!(QUANTUM <= slot_size && slot_size <= MAX_NARROW_SLOT);
    // A block that needs no more than 8 for its alignment gets a slot in steps of 8.
    let is_tightest = slot_size < size + CANARY_BYTES + 8 || slot_size == QUANTUM;
    assert!(align > 8 || is_tightest || slot_size == MAX_NARROW_SLOT);
}

/// What it takes of every class: a slot holds a vector, and a wide one is aligned to 16.
//@ requires class < CLASSES
pub fn slots_hold_a_vector(class: usize) {
    let size = slot_size(class);
    assert!(is_slot_size(size));
    assert!(if class < NARROW_CLASSES { size <= MAX_NARROW_SLOT } else { size % QUANTUM == 0 });
}

/// The cached path has one route for the wide sizes that take the same multiple of 16 bytes.
//@ requires NARROW_LIMIT < size && size < SMALL_LIMIT && other < SMALL_LIMIT && is_entropy(entropy)
//@ requires (size + 1) / QUANTUM == (other + 1) / QUANTUM
//@ requires NARROW_CLASSES <= class && serves(class, size, QUANTUM, entropy)
pub fn wide_route_serves(class: usize, size: usize, other: usize, entropy: Entropy) {
    assert!(serves(class, other, QUANTUM, entropy));
}

/// At every offset that can be drawn, the block is aligned, its slot has room for it and both
/// canaries, and its record can hold it.
//@ requires is_request(size, align) && is_entropy(entropy) && serves(class, size, align, entropy)
//@ requires is_base(base, slot_size(class)) && base < 1 << 63
//@ requires choice < 1 << offset_bits(class, entropy)
pub fn fits(class: usize, size: usize, align: usize, entropy: Entropy, base: usize, choice: usize) {
    let offset = block_offset(base % align, align, choice);
    assert!((base + offset) % align == 0);
    assert!(offset + size + CANARY_BYTES <= slot_size(class));
    if class < NARROW_CLASSES {
        assert!(offset == 0);
        narrow_reads_back(size, slot_size(class), 0, 0);
    } else {
        wide_reads_back(size, offset, 0, 0);
    }
}

//@ requires misalignment < align && align <= MAX_ALIGN && low < high && high < 1 << 15
pub fn offsets_differ(misalignment: usize, align: usize, low: usize, high: usize) {
    assert!(block_offset(misalignment, align, low) < block_offset(misalignment, align, high));
}

/// A pool's members times a slot's offsets are 2^`bits` places, and one random word has the bits
/// for all the draws that it serves.
//@ requires is_entropy(entropy)
pub fn pools_reach_the_entropy(class: usize, entropy: Entropy) {
    let bits = pool_bits(class, entropy);
    let members: usize = 1 << bits;
    assert!(members << offset_bits(class, entropy) == 1 << entropy.bits);
    assert!(draws_per_word(members) >= 4 && draws_per_word(members) * bits <= 64);
    assert!(!entropy.full_pools || bits == entropy.bits);
}

/// The table in `docs/security.md`: at 8 bits, a block is drawn from 2^`bits` distinct slots.
//@ requires is_request(size, align) && align <= QUANTUM
pub fn pools_are_as_documented(size: usize, align: usize) {
    let entropy = Entropy { bits: 8, full_pools: false };
    let Some(tight) = tight_class(size, align, entropy) else { return };
    let bits = pool_bits(tight, entropy);
    assert!(size > 1022 || bits == 8);
    assert!(size <= 1022 || size > 4046 || bits == 6);
    assert!(size <= 4046 || bits == 5 || bits == 4);
}

/// That table's rows for the roomy classes, which serve rare sizes.
//@ requires FIRST_ROOMY <= class && class < FIRST_ALIGNED
pub fn roomy_pools_are_as_documented(class: usize) {
    let (bits, slot) = (pool_bits(class, Entropy { bits: 8, full_pools: false }), slot_size(class));
    assert!(slot > 512 || bits == 6);
    assert!(slot <= 512 || slot > 1024 || bits == 5);
    assert!(slot <= 1024 || slot > 5120 || bits == 4);
    assert!(slot <= 5120 || bits == 2);
}
