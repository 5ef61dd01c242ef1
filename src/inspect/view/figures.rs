//! The figures, and the forms that they are written in.

/// The exact figures of a heap or of one class. Reading them visits every slot in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Blocks that are allocated and not yet freed.
    pub live_blocks: usize,
    /// The bytes that were asked for them.
    pub live_bytes: usize,
    /// Slots that exist, live or free. A large block counts as one.
    pub slots: usize,
    /// For a class, the most bytes of slots that were in use at once. For a heap, the most that
    /// were resident. A reset starts it again.
    pub peak_bytes: usize,
    /// What live blocks take beyond their size: canaries, offsets and rounding.
    pub waste_bytes: usize,
    /// Records, bitmaps and pools.
    pub metadata_bytes: usize,
    /// Pages that are in use or not yet returned to the kernel. Those that the program never
    /// touched are counted too, so this is an upper bound.
    pub resident_bytes: usize,
    /// Address space, with guard pages and unused room.
    pub mapped_bytes: usize,
    /// Guard pages that are in place.
    pub guard_pages: usize,
    /// Faults detected. One about a foreign pointer counts for the default heap, in no class.
    pub faults: usize,
}

/// How a class serves its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClassKind {
    /// Slots that just fit, for a common size.
    Tight,
    /// Larger slots with the block at a random offset, for rare sizes.
    Roomy,
    /// Slots with room for an alignment above 16.
    Aligned,
    /// Inaccessible slots, for blocks of size zero.
    Zero,
    /// Large and isolated blocks, each in a mapping of its own.
    Large,
}

/// The figures of one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassStats {
    /// How it serves its blocks.
    pub kind: ClassKind,
    /// The size of each slot, or zero for [`ClassKind::Zero`] and [`ClassKind::Large`].
    pub slot_size: usize,
    /// The figures.
    pub stats: Stats,
}

/// Figures that come from counters, without visiting any slot. They suit metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Bytes of the slots that are live or in a thread's cache.
    pub small_bytes: usize,
    /// Live large blocks.
    pub large_blocks: usize,
    /// Bytes of their pages.
    pub large_bytes: usize,
    /// As [`Stats::resident_bytes`].
    pub resident_bytes: usize,
    /// The most that `resident_bytes` has been. For several heaps, the sum of their peaks.
    pub peak_bytes: usize,
    /// As [`Stats::mapped_bytes`].
    pub mapped_bytes: usize,
    /// As [`Stats::faults`].
    pub faults: usize,
    /// In the whole process: the guard pages that were left out, because the kernel has no guard
    /// regions and mappings ran short. If this is not zero, that defence has thinned out.
    pub guards_skipped: usize,
}

/// The form of written statistics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A table with bars, for people.
    Text,
    /// One line of JSON.
    Json,
}

impl Stats {
    pub(in crate::inspect) fn add(&mut self, other: &Self) {
        self.live_blocks += other.live_blocks;
        self.live_bytes += other.live_bytes;
        self.slots += other.slots;
        self.peak_bytes += other.peak_bytes;
        self.waste_bytes += other.waste_bytes;
        self.metadata_bytes += other.metadata_bytes;
        self.resident_bytes += other.resident_bytes;
        self.mapped_bytes += other.mapped_bytes;
        self.guard_pages += other.guard_pages;
        self.faults += other.faults;
    }
}
