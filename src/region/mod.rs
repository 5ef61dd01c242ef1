//! Regions: mappings of slabs, each for one class of one arena, with their records.

pub(crate) mod geometry;
pub(crate) mod page_map;
#[expect(unsafe_code, reason = "unmaps regions")]
pub(crate) mod placement;

use geometry::{FIRST_SLOT, Geometry, Position};

use crate::class::Class;
use crate::inspect::stack::StackId;
use crate::record::{History, RecordCell};
use crate::sync::{Acquire, AtomicU8, AtomicU32, AtomicUsize, Relaxed, Release};
use crate::sys::{Link, store};

/// Which heap, and which of its arenas, a region belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    /// Zero is the default heap.
    pub(crate) heap: u32,
    pub(crate) arena: u32,
}

/// A region's description.
///
/// Any thread may look up any address while a region is being unmapped. So a description and its
/// records are never freed, only reused, and its fields are atomic. Such a thread reads stale
/// numbers, but stays within the records. So it may find the record of another address's block:
/// whoever takes a record has to see the same [`era`](Self::era) before the lookup and after.
#[repr(C)]
pub(crate) struct Region {
    /// The address of the first slot's block.
    first_block: AtomicUsize,
    /// `len` if the fast path for narrow records may free into this region, and otherwise zero.
    fast_len: AtomicU32,
    era: AtomicU32,
    stride_reciprocal: AtomicUsize,
    slot_reciprocal: AtomicUsize,
    stride: AtomicU32,
    slot_size: AtomicU32,
    slots_per_slab: AtomicU32,
    class: AtomicU32,
    /// One of these two is empty.
    narrow: &'static [AtomicU8],
    wide: &'static [AtomicU32],
    /// Like `fast_len`, for wide records.
    fast_wide_len: AtomicU32,
    /// Zero while the description is not in use.
    len: AtomicUsize,
    heap: AtomicU32,
    arena: AtomicU32,
    /// The number, in its bin, of the first slab. Guarded by the bin's lock.
    pub(crate) first_slab: AtomicU32,
    histories: Link<&'static [[AtomicU32; 3]]>,
    next_unused: Link<Region>,
}

/// Stands in the page map where a destroyed heap's regions were.
static TOMBSTONE: Region = Region::new(&[], &[]);

/// A slot, found from an address within it.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) region: &'static Region,
    pub(crate) position: Position,
    /// The slot's aligned address, one byte after its start.
    pub(crate) base: usize,
    pub(crate) record: RecordCell,
    /// The region's, when the slot was found.
    pub(crate) era: u32,
}

impl Place {
    #[inline(always)]
    pub(crate) fn of(address: usize) -> Option<Self> {
        page_map::lookup(address)?.place(address)
    }

    pub(crate) fn history(&self) -> History {
        self.region.history(self.record.address())
    }

    pub(crate) fn set_history(&self, history: History) {
        self.region.set_history(self.record.address(), history);
    }
}

impl Region {
    const fn new(narrow: &'static [AtomicU8], wide: &'static [AtomicU32]) -> Self {
        Self {
            first_block: AtomicUsize::new(0),
            fast_len: AtomicU32::new(0),
            era: AtomicU32::new(0),
            stride_reciprocal: AtomicUsize::new(0),
            slot_reciprocal: AtomicUsize::new(0),
            stride: AtomicU32::new(0),
            slot_size: AtomicU32::new(0),
            slots_per_slab: AtomicU32::new(0),
            class: AtomicU32::new(0),
            narrow,
            wide,
            fast_wide_len: AtomicU32::new(0),
            len: AtomicUsize::new(0),
            heap: AtomicU32::new(0),
            arena: AtomicU32::new(0),
            first_slab: AtomicU32::new(0),
            histories: Link::new(),
            next_unused: Link::new(),
        }
    }

    /// Fills the description in. Entering it in the page map publishes it.
    fn describe(&self, start: usize, len: usize, class: Class, geometry: Geometry, owner: Owner) {
        self.first_block.store(start + FIRST_SLOT + 1, Relaxed);
        self.stride_reciprocal.store(geometry.stride_reciprocal, Relaxed);
        self.slot_reciprocal.store(geometry.slot_reciprocal, Relaxed);
        self.stride.store(geometry.stride as u32, Relaxed);
        self.slot_size.store(geometry.slot_size as u32, Relaxed);
        self.slots_per_slab.store(geometry.slots_per_slab as u32, Relaxed);
        self.class.store(class.index() as u32, Relaxed);
        self.heap.store(owner.heap, Relaxed);
        self.arena.store(owner.arena, Relaxed);
        self.len.store(len, Relaxed);
        if owner.heap == 0 && class != Class::ZERO {
            if class.is_narrow() { &self.fast_len } else { &self.fast_wide_len }
                .store(len as u32, Relaxed);
        }
        self.era.fetch_add(1, Release);
    }

    /// How many regions this has described. Reading it makes the last one's numbers visible.
    #[inline(always)]
    pub(crate) fn era(&self) -> u32 {
        self.era.load(Acquire)
    }

    /// Undoes `describe`, and clears the records that were used.
    fn erase(&self) {
        self.fast_len.store(0, Relaxed);
        self.fast_wide_len.store(0, Relaxed);
        self.len.store(0, Relaxed);
        // Storing only where needed keeps untouched pages out of memory.
        self.narrow.iter().filter(|c| c.load(Relaxed) != 0).for_each(|c| c.store(0, Relaxed));
        let histories = self.histories.get().map_or(&[][..], |all| all.as_flattened());
        let words = self.wide.iter().chain(histories);
        words.filter(|c| c.load(Relaxed) != 0).for_each(|c| c.store(0, Relaxed));
    }

    /// The history of the slot whose record is at the address `record`.
    #[inline]
    fn history_cells(&self, record: usize) -> Option<&'static [AtomicU32; 3]> {
        let (first, width) = self.records();
        self.histories.get()?.get(record.wrapping_sub(first) >> width.trailing_zeros())
    }

    fn history(&self, record: usize) -> History {
        self.history_cells(record).map_or(History::NONE, |[allocated, freed, checkpoint]| History {
            allocated_at: StackId(allocated.load(Relaxed)),
            freed_at: StackId(freed.load(Relaxed)),
            checkpoint: checkpoint.load(Relaxed),
        })
    }

    /// Does nothing if there is no memory for it.
    #[inline]
    pub(crate) fn set_history(&self, record: usize, history: History) {
        if self.histories.get().is_none() && history != History::NONE {
            self.add_histories();
        }
        if let Some([allocated, freed, checkpoint]) = self.history_cells(record) {
            allocated.store(history.allocated_at.0, Relaxed);
            freed.store(history.freed_at.0, Relaxed);
            checkpoint.store(history.checkpoint, Relaxed);
        }
    }

    /// Adds to the history of a block that is being freed.
    #[inline]
    pub(crate) fn set_freed_at(&self, record: usize, stack: StackId) {
        match self.history_cells(record) {
            Some([_, freed, _]) => freed.store(stack.0, Relaxed),
            None => self.set_history(record, History { freed_at: stack, ..History::NONE }),
        }
    }

    #[cold]
    fn add_histories(&self) {
        let _placement = placement::PLACEMENT.lock();
        if self.histories.get().is_none() {
            let all = store::keep_zeroed(self.narrow.len() + self.wide.len());
            self.histories.set(all.and_then(store::keep));
        }
    }

    pub(crate) fn is_tombstone(&self) -> bool {
        core::ptr::eq(self, &TOMBSTONE)
    }

    pub(crate) fn start(&self) -> usize {
        self.first_block.load(Relaxed).wrapping_sub(FIRST_SLOT + 1)
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start()) < self.len()
    }

    #[inline(always)]
    pub(crate) fn class(&self) -> Class {
        Class::from_index(self.class.load(Relaxed) as usize)
    }

    /// The class of a region with narrow records. The mask spares a check of bounds.
    #[inline(always)]
    pub(crate) fn narrow_class(&self) -> Class {
        Class::from_index(self.class.load(Relaxed) as usize % 64)
    }

    #[inline(always)]
    pub(crate) fn owner(&self) -> Owner {
        Owner { heap: self.heap.load(Relaxed), arena: self.arena.load(Relaxed) }
    }

    #[inline(always)]
    pub(crate) fn geometry(&self) -> Geometry {
        Geometry {
            slot_size: self.slot_size.load(Relaxed) as usize,
            slots_per_slab: self.slots_per_slab.load(Relaxed) as usize,
            stride: self.stride.load(Relaxed) as usize,
            slot_reciprocal: self.slot_reciprocal.load(Relaxed),
            stride_reciprocal: self.stride_reciprocal.load(Relaxed),
        }
    }

    /// The slot that holds `address`.
    #[inline(always)]
    pub(crate) fn place(&'static self, address: usize) -> Option<Place> {
        let era = self.era();
        let offset = address.wrapping_sub(self.first_block.load(Relaxed)).wrapping_add(1);
        if offset >= self.len() {
            return None;
        }
        let geometry = self.geometry();
        let position = geometry.locate(offset)?;
        let index = position.slab * geometry.slots_per_slab + position.slot;
        let record = match self.wide.get(index) {
            Some(cell) => RecordCell::Wide(cell),
            None => {
                RecordCell::Narrow { cell: self.narrow.get(index)?, slot_size: geometry.slot_size }
            }
        };
        let base = address.wrapping_sub(position.within).wrapping_add(1);
        Some(Place { region: self, position, base, record, era })
    }

    /// The record and slot size for `block`, if it is the aligned address of a slot of the default
    /// heap that has a narrow record.
    #[inline(always)]
    pub(crate) fn narrow_slot(&self, block: usize) -> Option<(&'static AtomicU8, usize)> {
        let offset = block.wrapping_sub(self.first_block.load(Relaxed));
        if offset >= self.fast_len.load(Relaxed) as usize {
            return None;
        }
        let geometry = self.geometry();
        let position = geometry.locate(offset).filter(|position| position.within == 0)?;
        let cell = self.narrow.get(position.slab * geometry.slots_per_slab + position.slot)?;
        Some((cell, geometry.slot_size))
    }

    /// The record, base and size of the slot that holds `address`, if it is an accessible slot of
    /// the default heap that has a wide record.
    #[inline(always)]
    pub(crate) fn wide_slot(&self, address: usize) -> Option<(&'static AtomicU32, usize, usize)> {
        let offset = address.wrapping_sub(self.first_block.load(Relaxed));
        if offset >= self.fast_wide_len.load(Relaxed) as usize {
            return None;
        }
        let geometry = self.geometry();
        let position = geometry.locate(offset)?;
        let cell = self.wide.get(position.slab * geometry.slots_per_slab + position.slot)?;
        Some((cell, address.wrapping_sub(position.within), geometry.slot_size))
    }

    /// The bytes of a slot's record and history.
    pub(crate) fn metadata_per_slot(&self) -> usize {
        self.records().1 + self.histories.get().map_or(0, |_| size_of::<[AtomicU32; 3]>())
    }

    /// The address of the first record, and the bytes that each takes.
    pub(crate) fn records(&self) -> (usize, usize) {
        if self.wide.is_empty() {
            (self.narrow.as_ptr() as usize, size_of::<AtomicU8>())
        } else {
            (self.wide.as_ptr() as usize, size_of::<AtomicU32>())
        }
    }
}
