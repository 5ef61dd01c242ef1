//! Records: what is known of each slot, kept where the program can't overwrite it.
//!
//! | Width | Bits, from the top |
//! |---|---|
//! | narrow, 1 byte | tag (3), slot size less block size less 2 (5) |
//! | wide, 4 bytes | tag (3), offset in steps of 16 (12), block size (17) |
//!
//! States with no block have tag 0 and a number in the low bits.

use crate::class::{CANARY_BYTES, QUANTUM};
use crate::inspect::stack::StackId;
use crate::sync::{AcqRel, Acquire, AtomicU8, AtomicU32, Relaxed, Release};

/// How a block was allocated, and so how it must be freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Malloc,
    New,
    NewArray,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Never handed out.
    Unused,
    /// Being examined by the holder of the pin lock, who will put the record back.
    Pinned,
    /// Out of use for good, after damage.
    Retired,
    /// Never to be handed out, because of `overprovision`.
    Spacer,
    /// Being handed out, resized or freed by one thread.
    Claimed,
    /// Freed and zeroed.
    Wiped,
    /// Freed with its contents.
    Dirty,
    Live(Family),
    /// Live, with damage that has been reported. It is retired when it is freed.
    Damaged,
}

impl State {
    #[inline(always)]
    pub(crate) fn is_live(self) -> bool {
        matches!(self, Self::Live(_) | Self::Damaged)
    }

    /// Whether the record tells a size and an offset.
    #[inline(always)]
    pub(crate) fn has_block(self) -> bool {
        self.code().0 != 0
    }

    /// The tag, and the low bits of a state with no block.
    #[inline(always)]
    fn code(self) -> (u32, u32) {
        match self {
            Self::Unused => (0, 0),
            Self::Pinned => (0, 1),
            Self::Retired => (0, 2),
            Self::Spacer => (0, 3),
            Self::Claimed => (1, 0),
            Self::Wiped => (2, 0),
            Self::Dirty => (3, 0),
            Self::Live(family) => (4 + family as u32, 0),
            Self::Damaged => (7, 0),
        }
    }

    #[inline(always)]
    fn from_code(tag: u32, low: u32) -> Self {
        const STATES: [State; 11] = [
            State::Unused,
            State::Pinned,
            State::Retired,
            State::Spacer,
            State::Claimed,
            State::Wiped,
            State::Dirty,
            State::Live(Family::Malloc),
            State::Live(Family::New),
            State::Live(Family::NewArray),
            State::Damaged,
        ];
        STATES[if tag == 0 { low % 4 } else { 3 + tag % 8 } as usize]
    }
}

/// A decoded record. A freed slot keeps the size and offset of its last block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) state: State,
    pub(crate) size: usize,
    pub(crate) offset: usize,
}

/// The most bytes by which a block with a narrow record can be shorter than its slot.
pub(crate) const NARROW_SLACK: usize = 31 + CANARY_BYTES;

impl Record {
    pub(crate) const fn bare(state: State) -> Self {
        Self { state, size: 0, offset: 0 }
    }

    #[inline(always)]
    pub(crate) fn with(self, state: State) -> Self {
        if state.has_block() { Self { state, ..self } } else { Self::bare(state) }
    }

    #[inline(always)]
    pub(crate) fn to_narrow(self, slot_size: usize) -> Narrow {
        match self.state.code() {
            (0, low) => Narrow(low as u8),
            (tag, _) => Narrow((tag << 5) as u8 | (slot_size - self.size - CANARY_BYTES) as u8),
        }
    }

    #[inline(always)]
    pub(crate) fn to_wide(self) -> u32 {
        match self.state.code() {
            (0, low) => low,
            (tag, _) => tag << 29 | ((self.offset / QUANTUM) as u32) << 17 | self.size as u32,
        }
    }

    #[inline(always)]
    pub(crate) fn from_wide(bits: u32) -> Self {
        let (size, offset) = (Wide(bits).size(), Wide(bits).offset());
        let state = State::from_code(bits >> 29, bits);
        Self { state, size, offset }.with(state)
    }
}

/// A one-byte record, which the fast path reads without decoding it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Narrow(pub(crate) u8);

impl Narrow {
    /// Claimed, with no size yet.
    pub(crate) const CLAIMED: Self = Self(1 << 5);

    /// Whether the state is [`State::Live`].
    #[inline(always)]
    pub(crate) fn is_sound(self) -> bool {
        (4 << 5..7 << 5).contains(&self.0)
    }

    #[inline(always)]
    pub(crate) fn size(self, slot_size: usize) -> usize {
        slot_size.wrapping_sub(CANARY_BYTES + usize::from(self.0 & 31))
    }

    /// The same block in another state that has one.
    #[inline(always)]
    pub(crate) fn with(self, state: State) -> Self {
        Self((state.code().0 << 5) as u8 | self.0 & 31)
    }

    #[inline(always)]
    pub(crate) fn decode(self, slot_size: usize) -> Record {
        let state = State::from_code((self.0 >> 5).into(), self.0.into());
        Record { state, size: self.size(slot_size), offset: 0 }.with(state)
    }
}

/// A four-byte record, likewise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wide(pub(crate) u32);

impl Wide {
    /// Claimed, with no size yet.
    pub(crate) const CLAIMED: Self = Self(1 << 29);

    /// Whether the state is [`State::Live`].
    #[inline(always)]
    pub(crate) fn is_sound(self) -> bool {
        (4 << 29..7 << 29).contains(&self.0)
    }

    #[inline(always)]
    pub(crate) fn is_unused(self) -> bool {
        self.0 == Record::bare(State::Unused).to_wide()
    }

    #[inline(always)]
    pub(crate) fn is_wiped(self) -> bool {
        self.0 >> 29 == State::Wiped.code().0
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        self.0 as usize & 0x1_ffff
    }

    #[inline(always)]
    pub(crate) fn offset(self) -> usize {
        (self.0 as usize >> 17 & 0xfff) * QUANTUM
    }

    /// The same block in another state that has one.
    #[inline(always)]
    pub(crate) fn with(self, state: State) -> Self {
        Self(state.code().0 << 29 | self.0 & !(7 << 29))
    }
}

/// Where a record is kept.
///
/// A store releases, and a load acquires, so whoever reads a state also sees the canaries or the
/// zeros that it promises.
#[derive(Clone, Copy)]
pub(crate) enum RecordCell {
    Narrow { cell: &'static AtomicU8, slot_size: usize },
    Wide(&'static AtomicU32),
}

impl RecordCell {
    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        match self {
            Self::Narrow { cell, .. } => core::ptr::from_ref(cell) as usize,
            Self::Wide(cell) => core::ptr::from_ref(cell) as usize,
        }
    }

    #[inline(always)]
    pub(crate) fn load(self) -> Record {
        match self {
            Self::Narrow { cell, slot_size } => Narrow(cell.load(Acquire)).decode(slot_size),
            Self::Wide(cell) => Record::from_wide(cell.load(Acquire)),
        }
    }

    #[inline(always)]
    pub(crate) fn store(self, record: Record) {
        match self {
            Self::Narrow { cell, slot_size } => cell.store(record.to_narrow(slot_size).0, Release),
            Self::Wide(cell) => cell.store(record.to_wide(), Release),
        }
    }

    /// Stores `new` if the record is still `old`.
    #[inline(always)]
    pub(crate) fn replace(self, old: Record, new: Record) -> bool {
        match self {
            Self::Narrow { cell, slot_size } => {
                let (old, new) = (old.to_narrow(slot_size).0, new.to_narrow(slot_size).0);
                cell.compare_exchange(old, new, AcqRel, Relaxed).is_ok()
            }
            Self::Wide(cell) => {
                cell.compare_exchange(old.to_wide(), new.to_wide(), AcqRel, Relaxed).is_ok()
            }
        }
    }
}

/// Who allocated and freed a block. It is kept only while a heap records stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct History {
    pub(crate) allocated_at: StackId,
    pub(crate) freed_at: StackId,
    /// The last checkpoint before the block was allocated.
    pub(crate) checkpoint: u32,
}

impl History {
    pub(crate) const NONE: Self =
        Self { allocated_at: StackId::NONE, freed_at: StackId::NONE, checkpoint: 0 };
}
