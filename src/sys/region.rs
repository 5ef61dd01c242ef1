//! Regions: mappings of slabs, each for one class of one arena, and the way from an address to
//! its record.

use core::ptr::NonNull;

use super::cell::{HistoryCell, Link};
use super::extent::{Contents, Extent};
use super::lock::Lock;
use super::page_map::PageMap;
use super::roots::{self, Rooted};
use super::{memory, process, store};
use crate::block::{Block, History};
use crate::logic::class::ZERO_CLASS;
use crate::logic::geometry::{FIRST_SLOT, Geometry, Position};
use crate::logic::record;
use crate::mode::Mode;
use crate::sync::{AcqRel, Acquire, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Relaxed, Release};

/// For each granule, the region that was last put there. No two regions share one.
pub(super) type RegionMap = PageMap<Link<Region>>;

// SAFETY: the part is its own.
unsafe impl Rooted for RegionMap {
    const PART: (usize, usize) = roots::part::REGION_MAP;
}

/// Stands in the page map where a destroyed heap's regions were.
pub(super) static TOMBSTONE: Region = Region::new(&[], &[]);
/// Held to give a region its histories.
pub(super) static ADDING_HISTORIES: Lock<()> = Lock::new(());

/// Which heap, and which of its arenas and classes, a region serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    /// Zero is the default heap.
    pub(crate) heap: u32,
    pub(crate) arena: usize,
    pub(crate) class: usize,
}

/// A region's description.
///
/// Any thread may look up any address while a region is being unmapped. So a description and its
/// records are never freed, only reused, and its fields are atomic. Such a thread reads stale
/// numbers, but stays within the records. It may find the record of another address's block, so
/// whoever claims a record has to see the same `era` before the lookup and after. The fields don't
/// change while any slot is out of the bitmaps.
#[repr(C)]
pub(crate) struct Region {
    /// The start of the first slot.
    first_slot: AtomicPtr<u8>,
    /// One of these two is empty.
    narrow: &'static [AtomicU8],
    stride_reciprocal: AtomicUsize,
    slot_reciprocal: AtomicUsize,
    stride: AtomicU32,
    slot_size: AtomicU32,
    slots_per_slab: AtomicU32,
    /// For narrow records and for wide ones: `len` if it has those and is in the default heap.
    default_lens: [AtomicU32; 2],
    class: AtomicU32,
    era: AtomicU32,
    wide: &'static [AtomicU32],
    /// Zero while the description is not in use.
    len: AtomicU32,
    heap: AtomicU32,
    arena: AtomicU32,
    /// For its bin to use.
    pub(crate) rank: AtomicUsize,
    histories: Link<&'static [HistoryCell]>,
    pub(super) next_unused: Link<Region>,
}

/// Where a record is kept. A store releases and a load acquires, so whoever reads a state also
/// sees the canaries or the zeros that it promises.
#[derive(Clone, Copy)]
pub(super) enum RecordCell {
    Narrow(&'static AtomicU8),
    Wide(&'static AtomicU32),
}

impl RecordCell {
    #[inline(always)]
    pub(super) fn load(self) -> usize {
        match self {
            Self::Narrow(cell) => cell.load(Acquire).into(),
            Self::Wide(cell) => cell.load(Acquire) as usize,
        }
    }

    #[inline(always)]
    pub(super) fn store(self, record: usize) {
        match self {
            Self::Narrow(cell) => cell.store(record as u8, Release),
            Self::Wide(cell) => cell.store(record as u32, Release),
        }
    }

    /// Stores `new` if the record is still `old`.
    #[inline(always)]
    pub(super) fn replace(self, old: usize, new: usize) -> bool {
        match self {
            Self::Narrow(c) => c.compare_exchange(old as u8, new as u8, AcqRel, Relaxed).is_ok(),
            Self::Wide(c) => c.compare_exchange(old as u32, new as u32, AcqRel, Relaxed).is_ok(),
        }
    }

    /// The offset from the slot's base, and the size, of the block in `record`.
    #[inline(always)]
    pub(super) fn bounds(self, record: usize, slot_size: usize) -> (usize, usize) {
        match self {
            Self::Narrow(_) => (0, slot_size.wrapping_sub(1 + record::narrow_room(record))),
            Self::Wide(_) => (record::wide_offset(record), record::wide_size(record)),
        }
    }

    /// The extent of the block in `record`, in the slot at `start`. An empty block has no canaries,
    /// since its slot may be inaccessible.
    ///
    /// # Safety
    /// `record` is or was this cell's, for a block in that slot. The result is used only as far as
    /// the caller has the right.
    #[inline(always)]
    pub(super) unsafe fn extent(self, record: usize, start: *mut u8, slot_size: usize) -> Extent {
        let (offset, size) = self.bounds(record, slot_size);
        let (room, has_lead) = match self {
            Self::Narrow(_) => (record::narrow_room(record), true),
            Self::Wide(_) if size == 0 => (0, false),
            Self::Wide(_) => (slot_size - 1 - offset - size, true),
        };
        // SAFETY: the block lies inside the slot.
        let block = unsafe { NonNull::new_unchecked(start.add(1 + offset)) };
        Extent { block, size, room, has_lead, contents: Contents::Unknown }
    }
}

/// A slot, found from an address within it. It gives no access to the slot.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(super) region: &'static Region,
    pub(super) cell: RecordCell,
    pub(super) position: Position,
    pub(super) start: *mut u8,
    /// From the region's first slot.
    pub(super) offset: usize,
    /// Among the region's records.
    pub(super) index: usize,
    pub(super) slot_size: usize,
    pub(super) era: u32,
}

/// The region that was last put near `address`. It need not contain the address.
#[inline(always)]
pub(crate) fn near(address: usize) -> Option<&'static Region> {
    roots::get::<RegionMap>()?.get(address)?.get()
}

impl Place {
    #[inline(always)]
    pub(crate) fn of(address: usize, mode: Mode) -> Option<Self> {
        near(address)?.place(address, mode)
    }

    /// The block, live or freed, unless the slot was never used.
    pub(crate) fn block(&self) -> Option<Block> {
        self.block_in(self.cell.load())
    }

    pub(super) fn block_in(&self, record: usize) -> Option<Block> {
        let (state, (offset, size)) =
            (record::state(record), self.cell.bounds(record, self.slot_size));
        let (address, heap) =
            (self.start.addr().wrapping_add(1 + offset), self.region.owner().heap);
        let history = self.region.history(self.index).map_or(History::NONE, HistoryCell::get);
        (state != record::UNUSED).then_some(Block { address, size, state, history, heap })
    }

    /// The bytes from the address to the end of the live block that it is in, or zero.
    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        let record = self.cell.load();
        let (offset, size) = self.cell.bounds(record, self.slot_size);
        let into = self.position.within.wrapping_sub(1 + offset);
        if record::is_live(record::state(record)) { size.saturating_sub(into) } else { 0 }
    }
}

impl Region {
    pub(super) const fn new(narrow: &'static [AtomicU8], wide: &'static [AtomicU32]) -> Self {
        Self {
            first_slot: AtomicPtr::new(core::ptr::null_mut()),
            narrow,
            stride_reciprocal: AtomicUsize::new(0),
            slot_reciprocal: AtomicUsize::new(0),
            stride: AtomicU32::new(0),
            slot_size: AtomicU32::new(0),
            slots_per_slab: AtomicU32::new(0),
            default_lens: [const { AtomicU32::new(0) }; 2],
            class: AtomicU32::new(0),
            era: AtomicU32::new(0),
            wide,
            len: AtomicU32::new(0),
            heap: AtomicU32::new(0),
            arena: AtomicU32::new(0),
            rank: AtomicUsize::new(0),
            histories: Link::new(),
            next_unused: Link::new(),
        }
    }

    /// Fills the description in. Entering it in the page map publishes it.
    pub(super) fn describe(&self, start: usize, len: usize, geometry: Geometry, owner: Owner) {
        self.first_slot.store(memory::pointer(start + FIRST_SLOT), Relaxed);
        self.stride_reciprocal.store(geometry.stride_reciprocal, Relaxed);
        self.slot_reciprocal.store(geometry.slot_reciprocal, Relaxed);
        self.stride.store(geometry.stride as u32, Relaxed);
        self.slot_size.store(geometry.slot_size as u32, Relaxed);
        self.slots_per_slab.store(geometry.slots_per_slab as u32, Relaxed);
        self.class.store(owner.class as u32, Relaxed);
        self.heap.store(owner.heap, Relaxed);
        self.arena.store(owner.arena as u32, Relaxed);
        self.len.store(len as u32, Relaxed);
        self.default_len().store(if owner.heap == 0 { len as u32 } else { 0 }, Relaxed);
        self.era.fetch_add(1, Release);
    }

    /// Undoes `describe`, and clears the first `used` records.
    pub(super) fn erase(&self, used: usize) {
        self.default_len().store(0, Relaxed);
        self.len.store(0, Relaxed);
        let (page, bytes) =
            (process::page_size(), size_of_val(self.narrow) + size_of_val(self.wide));
        let first =
            if self.is_narrow() { self.narrow.as_ptr().addr() } else { self.wide.as_ptr().addr() };
        if bytes > store::LARGEST && bytes.is_multiple_of(page) {
            // SAFETY: the records have these pages to themselves, and are atomic.
            unsafe { memory::discard(first, bytes) };
        }
        // Storing only where needed keeps untouched pages out of memory.
        let cells = (0..used).filter_map(|index| self.cell(index, Mode::PLAIN));
        cells.filter(|cell| cell.load() != 0).for_each(|cell| cell.store(0));
        let histories = (0..used).map_while(|index| self.history(index));
        histories
            .filter(|cell| cell.get() != History::NONE)
            .for_each(|cell| cell.set(History::NONE));
    }

    #[inline(always)]
    pub(super) fn cell(&self, index: usize, mode: Mode) -> Option<RecordCell> {
        let narrow = || self.narrow.get(index).map(RecordCell::Narrow);
        let wide = || self.wide.get(index).map(RecordCell::Wide);
        match (mode.is_narrow_only(), mode.is_wide_only()) {
            (true, _) => narrow(),
            (_, true) => wide(),
            _ => narrow().or_else(wide),
        }
    }

    #[inline(always)]
    fn default_len(&self) -> &AtomicU32 {
        &self.default_lens[usize::from(!self.is_narrow())]
    }

    #[inline(always)]
    pub(super) fn is_narrow(&self) -> bool {
        self.wide.is_empty()
    }

    pub(super) fn record_count(&self) -> usize {
        self.narrow.len() + self.wide.len()
    }

    #[inline]
    pub(super) fn history(&self, index: usize) -> Option<&'static HistoryCell> {
        self.histories.get()?.get(index)
    }

    /// `None` means that there is no memory for histories.
    #[inline]
    pub(super) fn history_to_set(&self, index: usize) -> Option<&'static HistoryCell> {
        if self.histories.get().is_none() {
            let _adding = ADDING_HISTORIES.lock_unless_held()?;
            if self.histories.get().is_none() {
                let all = store::keep_zeroed(self.record_count())?;
                self.histories.set(store::keep(|| all));
            }
        }
        self.history(index)
    }

    /// The bytes of a slot's record and history.
    pub(crate) fn metadata_per_slot(&self) -> usize {
        let history = self.histories.get().map_or(0, |_| size_of::<HistoryCell>());
        history + if self.is_narrow() { 1 } else { 4 }
    }

    pub(crate) fn is_tombstone(&self) -> bool {
        core::ptr::eq(self, &TOMBSTONE)
    }

    #[inline(always)]
    pub(super) fn era(&self) -> u32 {
        self.era.load(Acquire)
    }

    #[inline(always)]
    pub(super) fn first_slot(&self) -> *mut u8 {
        self.first_slot.load(Relaxed)
    }

    pub(crate) fn start(&self) -> usize {
        self.first_slot().addr().wrapping_sub(FIRST_SLOT)
    }

    #[inline]
    pub(crate) fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start()) < self.len.load(Relaxed) as usize
    }

    #[inline(always)]
    pub(crate) fn owner(&self) -> Owner {
        let (arena, class) = (self.arena.load(Relaxed) as usize, self.class.load(Relaxed) as usize);
        Owner { heap: self.heap.load(Relaxed), arena, class }
    }

    #[inline(always)]
    pub(crate) fn class(&self) -> usize {
        self.class.load(Relaxed) as usize
    }

    #[inline(always)]
    pub(crate) fn arena(&self) -> usize {
        self.arena.load(Relaxed) as usize
    }

    #[inline(always)]
    pub(super) fn is_accessible(&self) -> bool {
        self.class() != ZERO_CLASS
    }

    #[inline(always)]
    pub(crate) fn slot_size(&self) -> usize {
        self.slot_size.load(Relaxed) as usize
    }

    #[inline(always)]
    pub(crate) fn geometry(&self) -> Geometry {
        Geometry {
            slot_size: self.slot_size(),
            slots_per_slab: self.slots_per_slab.load(Relaxed) as usize,
            stride: self.stride.load(Relaxed) as usize,
            slot_reciprocal: self.slot_reciprocal.load(Relaxed),
            stride_reciprocal: self.stride_reciprocal.load(Relaxed),
        }
    }

    /// The slot that holds `address`. A mode for the default heap finds no other heap's.
    #[inline(always)]
    pub(crate) fn place(&'static self, address: usize, mode: Mode) -> Option<Place> {
        let (era, first_slot) = (self.era(), self.first_slot());
        let offset = address.wrapping_sub(first_slot.addr());
        let len = match mode {
            _ if !mode.is_cached() => &self.len,
            _ if mode.is_narrow_only() => &self.default_lens[0],
            _ if mode.is_wide_only() => &self.default_lens[1],
            _ => self.default_len(),
        };
        if offset >= len.load(Relaxed) as usize {
            return None;
        }
        let geometry = self.geometry();
        let position = geometry.locate(offset)?;
        let index = position.slab * geometry.slots_per_slab + position.slot;
        let (cell, offset) = (self.cell(index, mode)?, offset.wrapping_sub(position.within));
        let (start, slot_size) = (first_slot.wrapping_add(offset), geometry.slot_size);
        Some(Place { region: self, cell, position, start, offset, index, slot_size, era })
    }
}
