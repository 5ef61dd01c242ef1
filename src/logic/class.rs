//! Size classes, and how each reaches its entropy. A class is a number below [`CLASSES`].
//!
//! | Kind | Slot sizes | Serves |
//! |---|---|---|
//! | tight | 176 fine ones | Sizes in common use |
//! | roomy | Four to each doubling | Rare sizes, from a small pool, at a random offset |
//! | aligned | The same | Alignments above 16 that leave no room for offsets, from a full pool |
//! | zero | 16 inaccessible bytes | Blocks of size zero |

/// The alignment of every slot whose size is a multiple of it, and the step between offsets.
pub(crate) const QUANTUM: usize = 16;
/// A slot holds at least one canary byte on each side of its block.
pub(crate) const CANARY_BYTES: usize = 2;
/// Small blocks are shorter than this.
pub(crate) const SMALL_LIMIT: usize = 128 << 10;
/// The largest alignment that a slot offers.
pub(crate) const MAX_ALIGN: usize = 64 << 10;
/// Random offsets stay below this.
pub(crate) const MAX_REACH: usize = 16 << 10;
/// The largest block whose tight class has narrow records.
pub(crate) const NARROW_LIMIT: usize = 256;
/// The slot of that block.
pub(crate) const MAX_NARROW_SLOT: usize = NARROW_LIMIT + QUANTUM;

/// Class 0 is never used, since a trailing canary needs a slot of 16 bytes.
pub(crate) const FIRST_CLASS: usize = 1;
/// The classes below this have narrow records, which leave no room for an offset.
pub(crate) const NARROW_CLASSES: usize = 33;
/// The classes below this are tight.
pub(crate) const FIRST_ROOMY: usize = 176;
/// The number of roomy classes, and of aligned ones.
const COARSE_CLASSES: usize = 44;
pub(crate) const FIRST_ALIGNED: usize = FIRST_ROOMY + COARSE_CLASSES;
pub(crate) const ZERO_CLASS: usize = FIRST_ALIGNED + COARSE_CLASSES;
pub(crate) const CLASSES: usize = ZERO_CLASS + 1;

/// The options that decide how classes reach their entropy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entropy {
    /// At most 15.
    pub(crate) bits: usize,
    pub(crate) full_pools: bool,
}

#[inline(always)]
pub(crate) fn slot_size(class: usize) -> usize {
    if class < 32 {
        (8 * (class + 1)).max(QUANTUM)
    } else if class < FIRST_ROOMY {
        (17 + class % 16) << (class / 16 + 2)
    } else if class < ZERO_CLASS {
        let rank = (class - FIRST_ROOMY) % COARSE_CLASSES;
        (4 + rank % 4) << (rank / 4 + 5)
    } else {
        QUANTUM
    }
}

/// The slot for 1 to [`NARROW_LIMIT`] bytes, aligned to at most 16, in their tight class.
//@ requires 1 <= size && size <= NARROW_LIMIT
pub(crate) fn narrow_slot_size(size: usize, align: usize) -> usize {
    let last = size + CANARY_BYTES - 1;
    if align > 8 || last < 8 || last >= NARROW_LIMIT {
        last / 16 * 16 + 16
    } else {
        last / 8 * 8 + 8
    }
}

/// The class of that slot.
//@ requires 1 <= size && size <= NARROW_LIMIT
pub(crate) fn narrow_class(size: usize, align: usize) -> usize {
    (narrow_slot_size(size, align) / 8 - 1).min(NARROW_CLASSES - 1)
}

/// The tight class for a small block that is not empty and aligned to at most 16. The few longest
/// have none.
//@ requires is_request(size, align) && align <= QUANTUM && is_entropy(entropy)
//@ ensures let Some(class) = result ==> class < FIRST_ROOMY && serves(class, size, align, entropy)
//@ ensures let Some(class) = result ==> class <= NARROW_CLASSES || size > capacity(class - 1, QUANTUM, entropy)
//@ ensures result != None || size > capacity(FIRST_ROOMY - 1, QUANTUM, entropy)
#[inline(always)]
pub(crate) fn tight_class(size: usize, align: usize, entropy: Entropy) -> Option<usize> {
    if size <= NARROW_LIMIT {
        return Some(narrow_class(size, align));
    }
    let last = size + CANARY_BYTES - 1;
    let shift = last.ilog2() as usize - 4;
    let mut class = ((last >> shift) + 16 * (shift - 3)).max(NARROW_CLASSES);
    if class < FIRST_ROOMY && size > capacity(class, QUANTUM, entropy) {
        class += 1;
    }
    if class < FIRST_ROOMY { Some(class) } else { None }
}

/// The class that serves the sizes of `tight` while they are rare.
//@ requires tight < FIRST_ROOMY && is_entropy(entropy)
//@ ensures result == tight || FIRST_ROOMY <= result && result < FIRST_ALIGNED
//@ ensures capacity(result, QUANTUM, entropy) >= capacity(tight, QUANTUM, entropy)
//@ ensures entropy.full_pools ==> result == tight
pub(crate) fn stand_in(tight: usize, entropy: Entropy) -> usize {
    let size = capacity(tight, QUANTUM, entropy);
    let mut class = FIRST_ROOMY;
    //@ invariant class >= FIRST_ROOMY
    //@ decreases FIRST_ALIGNED - class
    while class < FIRST_ALIGNED && !entropy.full_pools {
        if may_stand_in(class) && capacity(class, QUANTUM, entropy) >= size {
            return class;
        }
        class += 1;
    }
    tight
}

/// Each class in use keeps a pool resident, so few of them stand in. The longer the slots, the
/// fewer, since the pages at the end of a long slot cost nothing until they are touched.
//@ requires FIRST_ROOMY <= roomy && roomy < FIRST_ALIGNED
//@ ensures result == is_stand_in_size(slot_size(roomy))
fn may_stand_in(roomy: usize) -> bool {
    let (size, step) = (slot_size(roomy), (roomy - FIRST_ROOMY) % 4);
    if size <= 3072 { step == 0 || step == 2 && size > 256 } else { step == 1 }
}

/// The class for a small block with no tight one, aligned to at most [`MAX_ALIGN`].
//@ requires is_request(size, align) && is_entropy(entropy)
//@ ensures result >= FIRST_ROOMY && serves(result, size, align, entropy)
//@ ensures entropy.full_pools ==> result >= FIRST_ALIGNED
pub(crate) fn coarse_class(size: usize, align: usize, entropy: Entropy) -> usize {
    let step = align.max(QUANTUM);
    let rank = coarse_rank(size + CANARY_BYTES + step - QUANTUM);
    // A roomy class is worth up to twice the slot size, which is four ranks on.
    let mut class = FIRST_ROOMY + rank;
    //@ invariant class >= FIRST_ROOMY
    //@ decreases FIRST_ALIGNED - class
    while class < FIRST_ALIGNED && class <= FIRST_ROOMY + rank + 4 && !entropy.full_pools {
        let reach = step << offset_bits(class, entropy);
        if reach <= MAX_REACH && capacity(class, align, entropy) >= size {
            return class;
        }
        // No later class has a shorter reach.
        class = (class + 1).max(FIRST_ROOMY + coarse_rank(size + CANARY_BYTES + reach - QUANTUM));
    }
    FIRST_ALIGNED + rank
}

/// Which of the roomy classes, or of the aligned ones, is the first whose slots have `bytes`.
fn coarse_rank(bytes: usize) -> usize {
    let last = bytes.max(128) - 1;
    let shift = last.ilog2() as usize - 2;
    (last >> shift) + 4 * shift - 23
}

/// A block starts at one of 2^this offsets in its slot.
#[inline(always)]
pub(crate) fn offset_bits(class: usize, entropy: Entropy) -> usize {
    if entropy.full_pools || class < 64 || class >= FIRST_ALIGNED {
        0
    } else if class < FIRST_ROOMY {
        // A full pool of long slots would cost megabytes, and a few offsets cost them about 2%.
        (class / 32).min(4).min(entropy.bits)
    } else {
        entropy.bits.saturating_sub(roomy_pool_bits(class, entropy))
    }
}

/// A pool has 2^this slots.
pub(crate) fn pool_bits(class: usize, entropy: Entropy) -> usize {
    entropy.bits - offset_bits(class, entropy)
}

/// About 32 KiB at 8 bits. Half of any further bits go to the pool.
fn roomy_pool_bits(roomy: usize, entropy: Entropy) -> usize {
    let size = slot_size(roomy);
    let at_8_bits = if size <= 512 {
        6
    } else if size <= 1024 {
        5
    } else if size <= 5120 {
        // 5 KiB slots still serve blocks of 4 KiB.
        4
    } else {
        2
    };
    at_8_bits + entropy.bits.saturating_sub(7) / 2
}

/// The longest block that fits at every offset, when offsets are multiples of `align`.
//@ requires align <= MAX_ALIGN && is_entropy(entropy)
#[inline(always)]
pub(crate) fn capacity(class: usize, align: usize, entropy: Entropy) -> usize {
    let reach = (align.max(QUANTUM) << offset_bits(class, entropy)) - QUANTUM;
    slot_size(class).saturating_sub(reach + CANARY_BYTES)
}

/// How far into its slot a block starts. `align` is a power of two, `misalignment` is the slot's
/// base modulo that, and `choice` is below 2^[`offset_bits`].
//@ requires misalignment < align && align <= MAX_ALIGN && choice < 1 << 15
pub(crate) fn block_offset(misalignment: usize, align: usize, choice: usize) -> usize {
    let padding = if misalignment == 0 { 0 } else { align - misalignment };
    padding + choice * align.max(QUANTUM)
}
