//! Faults: one type for every misuse that the heap detects.

/// A stored stack, which only the observer can read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(pub u32);

impl StackId {
    /// No stack was recorded.
    pub(crate) const NONE: Self = Self(0);
    /// Stands where a block was freed, if the program has said that it may never be.
    pub(crate) const NEVER: Self = Self(u32::MAX);
}

/// What the program did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// A write after the end of a block, or a read there by a checked copy.
    Overflow,
    /// A write before the start of a block, or a read there by a checked copy.
    Underflow,
    /// A free of a block that is already free.
    DoubleFree,
    /// A free of an address that is not the start of a block.
    InvalidFree,
    /// A `realloc` of an address that is not the start of a live block.
    InvalidRealloc,
    /// A write to a freed block, found afterwards.
    WriteAfterFree,
    /// A free that states another size than the block has.
    WrongSize,
    /// A free by a function that doesn't match the one that allocated the block.
    WrongFamily,
    /// An access to a freed block, which raised `SIGSEGV` or was a checked copy.
    UseAfterFree,
    /// An access to a guard page.
    GuardPage,
    /// Use of a destroyed heap's handle or block.
    DestroyedHeap,
}

impl FaultKind {
    /// The words that a report starts with.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Overflow => "overflow",
            Self::Underflow => "underflow",
            Self::DoubleFree => "double free",
            Self::InvalidFree => "invalid free",
            Self::InvalidRealloc => "invalid realloc",
            Self::WriteAfterFree => "write after free",
            Self::WrongSize => "wrong size",
            Self::WrongFamily => "wrong family",
            Self::UseAfterFree => "use after free",
            Self::GuardPage => "guard page hit",
            Self::DestroyedHeap => "destroyed heap",
        }
    }
}

/// What more is known about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    None,
    /// The address is in none of our mappings.
    Foreign,
    /// The address is in a slot, but not where its block starts.
    Interior,
    NeverHandedOut,
    /// The block has been freed.
    Freed,
    /// The damage is to a block beside the one in the call.
    Neighbor,
    /// The damage is to a free slot.
    FreeSlot,
    /// The address is a heap's handle.
    Handle,
    ClaimedSize(usize),
    AllocatedBy(&'static str),
    /// A call of libc's was about to touch `len` bytes from the fault's address.
    Range {
        function: &'static str,
        len: usize,
        is_write: bool,
    },
}

/// A misuse of the heap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) address: usize,
    /// The size of the block.
    pub(crate) size: Option<usize>,
    /// From the start of the block to the damage, or to the pointer.
    pub(crate) offset: Option<isize>,
    pub(crate) detail: Detail,
    pub(crate) allocated_at: StackId,
    pub(crate) freed_at: StackId,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, address: usize, detail: Detail) -> Self {
        let (allocated_at, freed_at) = (StackId::NONE, StackId::NONE);
        Self { kind, address, size: None, offset: None, detail, allocated_at, freed_at }
    }
}
