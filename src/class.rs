//! Size classes, and how each reaches its entropy.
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
pub(crate) const MAX_ALIGN: usize = 4096;
/// The largest block whose tight class has one-byte records.
pub(crate) const NARROW_LIMIT: usize = 256;

pub(crate) const TIGHT: usize = 176;
const NARROW: usize = 33;
const COARSE: usize = 42;
pub(crate) const CLASSES: usize = TIGHT + 2 * COARSE + 1;

/// A slot size of some kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class(u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Tight,
    Roomy,
    Aligned,
    Zero,
}

const SLOT_SIZES: [u32; CLASSES] = {
    let mut sizes = [QUANTUM as u32; CLASSES];
    let mut i = 0;
    while i < TIGHT {
        sizes[i] = if i < 32 { 8 * (i + 1) } else { (17 + i % 16) << (i / 16 + 2) } as u32;
        i += 1;
    }
    i = 0;
    while i < COARSE {
        sizes[TIGHT + i] = (4 + i as u32 % 4) << (i / 4 + 5);
        sizes[TIGHT + COARSE + i] = sizes[TIGHT + i];
        i += 1;
    }
    sizes
};

/// The longest block that fits at every offset of each tight class.
const TIGHT_CAPACITIES: [u32; TIGHT] = {
    let mut capacities = [0; TIGHT];
    let mut i = 0;
    while i < TIGHT {
        let reach = (QUANTUM << Class(i as u16).tight_offset_bits()) - QUANTUM;
        capacities[i] = SLOT_SIZES[i] - (reach + CANARY_BYTES) as u32;
        i += 1;
    }
    capacities
};

/// The first tight class with room for each multiple of 16 bytes up to 8 KiB, canaries included.
const TIGHT_BY_SIZE: [u8; 512] = {
    let mut classes = [0; 512];
    let (mut step, mut class) = (0, 0);
    while step < classes.len() {
        while TIGHT_CAPACITIES[class] as usize + CANARY_BYTES < (step + 1) * QUANTUM {
            class += 1;
        }
        classes[step] = class as u8;
        step += 1;
    }
    classes
};

impl Class {
    pub(crate) const ZERO: Self = Self(CLASSES as u16 - 1);

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES).map(Self::from_index)
    }

    /// The inverse of [`index`](Self::index).
    #[inline(always)]
    pub(crate) fn from_index(index: usize) -> Self {
        Self(index.min(CLASSES - 1) as u16)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        usize::from(self.0).min(CLASSES - 1)
    }

    #[inline(always)]
    pub(crate) fn slot_size(self) -> usize {
        SLOT_SIZES[self.index()] as usize
    }

    #[inline(always)]
    pub(crate) fn kind(self) -> Kind {
        match usize::from(self.0) {
            i if i < TIGHT => Kind::Tight,
            i if i < TIGHT + COARSE => Kind::Roomy,
            i if i < TIGHT + 2 * COARSE => Kind::Aligned,
            _ => Kind::Zero,
        }
    }

    /// Whether its records take one byte, which leaves no room for an offset.
    #[inline(always)]
    pub(crate) fn is_narrow(self) -> bool {
        usize::from(self.0) < NARROW
    }

    /// The tight class and its slot size for 1 to [`NARROW_LIMIT`] bytes, aligned to at most 16.
    #[inline(always)]
    pub(crate) fn narrow(size: usize, align: usize) -> (Self, usize) {
        let last = (size + CANARY_BYTES - 1) | if align > 8 { 15 } else { 7 };
        let class = Self((last / 8).min(NARROW - 1) as u16);
        (class, if align > 8 { last + 1 } else { class.slot_size() })
    }

    /// The first tight class whose slots have `bytes`, which is over 256.
    #[inline(always)]
    fn fine_index(bytes: usize) -> usize {
        let shift = (bytes - 1).ilog2() as usize - 4;
        ((bytes - 1) >> shift) + 16 * (shift - 3)
    }

    /// The position among the roomy or aligned classes of the first whose slots have `bytes`.
    fn coarse_index(bytes: usize) -> usize {
        let last = bytes.max(128) - 1;
        let shift = last.ilog2() as usize - 2;
        ((last >> shift) + 4 * shift - 23).min(COARSE - 1)
    }

    /// The bits of offset in a tight class. A full pool of long slots would cost megabytes, and
    /// a few offsets cost them about 2%.
    #[inline(always)]
    const fn tight_offset_bits(self) -> u32 {
        const BY_GROUP: [u8; 16] = [0, 0, 0, 0, 2, 2, 3, 3, 4, 4, 4, 0, 0, 0, 0, 0];
        BY_GROUP[self.0 as usize / 16 % 16] as u32
    }
}

/// The options that decide how classes reach their entropy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entropy {
    pub(crate) bits: u32,
    pub(crate) full_pools: bool,
}

impl Entropy {
    /// A block starts at one of 2^this offsets in its slot.
    #[inline(always)]
    pub(crate) fn offset_bits(self, class: Class) -> u32 {
        match class.kind() {
            _ if self.full_pools => 0,
            Kind::Tight => class.tight_offset_bits().min(self.bits),
            Kind::Roomy => self.bits.saturating_sub(self.roomy_pool_bits(class)),
            Kind::Aligned | Kind::Zero => 0,
        }
    }

    /// A pool has 2^this slots.
    pub(crate) fn pool_bits(self, class: Class) -> u32 {
        self.bits - self.offset_bits(class)
    }

    /// About 32 KiB at 8 bits. Half of any further bits go to the pool.
    #[inline(always)]
    fn roomy_pool_bits(self, class: Class) -> u32 {
        // 5 KiB slots still serve blocks of 4 KiB.
        let at_8_bits = match class.slot_size() {
            ..=512 => 6,
            513..=1024 => 5,
            1025..=5120 => 4,
            _ => 2,
        };
        at_8_bits + self.bits.saturating_sub(7) / 2
    }

    /// The longest block that fits at every offset, when offsets are multiples of `align`.
    #[inline(always)]
    pub(crate) fn capacity(self, class: Class, align: usize) -> usize {
        let reach = (align.max(QUANTUM) << self.offset_bits(class)) - QUANTUM;
        class.slot_size().saturating_sub(reach + CANARY_BYTES)
    }

    /// The tight class for a small block that is not empty and aligned to at most 16. The few
    /// longest have none.
    #[inline(always)]
    pub(crate) fn tight(self, size: usize, align: usize) -> Option<Class> {
        if size <= NARROW_LIMIT {
            return Some(Class::narrow(size, align).0);
        }
        if !self.full_pools
            && let Some(&index) = TIGHT_BY_SIZE.get((size + CANARY_BYTES - 1) / QUANTUM)
        {
            return Some(Class(u16::from(index).clamp(NARROW as u16, TIGHT as u16 - 1)));
        }
        let mut index = Class::fine_index(size + CANARY_BYTES).max(NARROW);
        if !self.full_pools {
            index += usize::from(size > *TIGHT_CAPACITIES.get(index)? as usize);
        }
        (index < TIGHT).then_some(Class(index as u16))
    }

    /// The class that serves the sizes of `tight` while they are rare.
    pub(crate) fn stand_in(self, tight: Class) -> Class {
        // Each class in use keeps a pool resident, so few of them stand in. The longer the slots,
        // the fewer, since the pages at the end of a long slot cost nothing until they are touched.
        let is_chosen = |slot: usize| match slot {
            ..=256 => slot.is_power_of_two(),
            257..=3072 => slot >> slot.trailing_zeros() <= 3,
            _ => slot >> slot.trailing_zeros() == 5,
        };
        let size = self.capacity(tight, QUANTUM);
        self.roomy(size, QUANTUM).find(|class| is_chosen(class.slot_size())).unwrap_or(tight)
    }

    /// The class for a small block with no tight one, aligned to at most [`MAX_ALIGN`].
    pub(crate) fn coarse(self, size: usize, align: usize) -> Class {
        let padded = size + CANARY_BYTES + align.max(QUANTUM) - QUANTUM;
        let aligned = Class((TIGHT + COARSE + Class::coarse_index(padded)) as u16);
        let is_worthwhile = |roomy: &Class| roomy.slot_size() <= 2 * aligned.slot_size();
        self.roomy(size, align).next().filter(is_worthwhile).unwrap_or(aligned)
    }

    /// The roomy classes that have room for a block at every offset, shortest first.
    fn roomy(self, size: usize, align: usize) -> impl Iterator<Item = Class> {
        let first = if self.full_pools { COARSE } else { Class::coarse_index(size + CANARY_BYTES) };
        (first..COARSE).map(|i| Class((TIGHT + i) as u16)).filter(move |&class| {
            self.capacity(class, align) >= size
                && align << self.offset_bits(class) <= Self::MAX_REACH
        })
    }

    /// Offsets stay below this, so that a record can hold them.
    pub(crate) const MAX_REACH: usize = 64 << 10;
}
