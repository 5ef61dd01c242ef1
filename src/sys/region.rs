//! Regions: mappings of slabs, each for one class of one arena, and the way from an address to
//! its record.

use core::mem::offset_of;
use core::ptr::NonNull;

use super::beacon::{Beacon, address};
use super::cell::{HistoryCell, Link};
use super::lock::Lock;
use super::page_map::PageMap;
use super::record_cell::RecordCell;
use super::roots::Rooted;
use super::shape::{Shape, Width};
use super::{memory, process, roots, store};
use crate::beacon::{MAP_LEAVES, Word};
use crate::block::{Block, DESTROYED, History};
use crate::logic::geometry::{FIRST_SLOT, Geometry, MAX_REGION, Position};
use crate::logic::record;
use crate::mode::usually;
use crate::sync::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Relaxed};

/// The page map of regions. For each granule it has the region that was last put there. No two regions share
/// a granule.
pub(super) type RegionMap = PageMap<Link<Region>>;

// SAFETY: the part is its own.
unsafe impl Rooted for RegionMap {
    const PART: (usize, usize) = roots::part::REGION_MAP;
}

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
/// records are never freed, and are reused only for a region of the same class and geometry. Such a
/// thread stays within the records, but may find that of another address's block. So whoever claims
/// a record has to see the same `first_slot` before the lookup and after. While any slot is out of the
/// bitmaps, no field changes but `len`, which may leave out slabs that were never opened.
///
/// What a lookup in the cached path reads comes first, in one cache line.
#[repr(C)]
pub(crate) struct Region {
    /// The start of the first slot.
    first_slot: AtomicPtr<u8>,
    /// `record_count` of them, of the width that `shape` gives.
    pub(super) records: NonNull<u8>,
    /// If it serves the default heap, its shape, and the bytes of the slabs that it has records for.
    cached_shape: Shape,
    cached_len: usize,
    pub(crate) geometry: Geometry,
    pub(crate) class: usize,
    pub(crate) shape: Shape,
    pub(super) record_count: usize,
    /// Zero while the description is not in use. There are records for all of it.
    len: AtomicU32,
    heap: AtomicU32,
    arena: AtomicU32,
    /// The region's position in its bin's list.
    pub(crate) rank: AtomicUsize,
    histories: Link<&'static [HistoryCell]>,
    pub(super) next_unused: Link<Region>,
}

// SAFETY: the pointer never changes, and leads to atomics.
unsafe impl Sync for Region {}

/// A region, with what a lookup needs of it. Once the compiler has seen the shape's width tested, it
/// leaves out the code for the other.
#[derive(Clone, Copy)]
pub(crate) struct RegionLookup {
    region: &'static Region,
    shape: Shape,
    /// Whether the region is the default heap's, and `cached_len` bounds the lookup.
    is_cached: bool,
}

/// A slot, found from an address within it. It gives no access to the slot.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(super) region: &'static Region,
    /// The region's `first_slot` at the time of the lookup.
    pub(super) first_slot: *mut u8,
    pub(super) cell: RecordCell,
    pub(super) position: Position,
    pub(super) base: *mut u8,
}

/// The region that was last put near an address. It need not contain the address.
pub(crate) type MaybeRegion = Option<&'static Region>;

#[inline(always)]
pub(crate) fn near(address: usize) -> MaybeRegion {
    roots::region_map::<RegionMap>().get(address)?.get()
}

/// As [`near`], but the compiler shares no work with an earlier lookup, and so keeps no register for it.
#[inline(always)]
pub(crate) fn near_again(address: usize) -> MaybeRegion {
    near(super::bytes::computed_once(address))
}

pub(super) fn describe(beacon: &Beacon) {
    const { assert!(size_of::<RegionMap>() == MAP_LEAVES * size_of::<Link<Region>>()) };
    beacon.set(&[
        (Word::RegionMap, address(roots::region_map::<RegionMap>())),
        (Word::RegionStart, offset_of!(Region, first_slot)),
        (Word::RegionLen, offset_of!(Region, len)),
        (Word::RegionHeap, offset_of!(Region, heap)),
        (Word::RegionClass, offset_of!(Region, class)),
        (Word::RegionSlotSize, offset_of!(Region, geometry.slot_size)),
        (Word::RegionRecords, offset_of!(Region, records)),
        (Word::RegionRecordCount, offset_of!(Region, record_count)),
    ]);
}

impl Place {
    #[inline(always)]
    pub(crate) fn of(address: usize) -> Option<Self> {
        near(address)?.lookup().place(address)
    }

    /// The block, live or freed, unless the slot was never used.
    pub(crate) fn block(&self) -> Option<Block> {
        self.block_in(self.cell.load())
    }

    pub(crate) fn history(&self) -> Option<&'static HistoryCell> {
        self.region.history(self.position.index)
    }

    pub(super) fn block_in(&self, record: usize) -> Option<Block> {
        let (offset, size) = self.cell.bounds(record);
        let (address, heap) = (self.base.addr().wrapping_add(offset), self.region.owner().heap);
        let (history, state) =
            (self.history().map_or(History::NONE, HistoryCell::get), record::state(record));
        (state != record::UNUSED).then_some(Block { address, size, state, history, heap })
    }

    /// How far into the slot's block the address is, and the block's size, if that is live. An
    /// address before the block is a huge distance into it.
    #[inline(always)]
    fn in_live_block(&self) -> Option<(usize, usize)> {
        let record = self.cell.load();
        let (state, (offset, size)) = (record::state(record), self.cell.bounds(record));
        // A block is pinned only for a moment.
        let is_live = usually(state >= record::LIVE) || record::is_live(state);
        is_live.then_some((self.position.within.wrapping_sub(1 + offset), size))
    }

    /// The bytes from the address to the end of the live block that it is in, or zero.
    pub(crate) fn room(&self) -> usize {
        self.in_live_block().map_or(0, |(into, size)| size.saturating_sub(into))
    }
}

impl RegionLookup {
    pub(crate) fn shape(self) -> Shape {
        self.shape
    }

    pub(crate) fn class(self) -> usize {
        self.region.class
    }

    /// Whether `len` bytes from `address` lie in a live block of the region.
    #[inline(always)]
    pub(crate) fn holds(self, address: usize, len: usize) -> bool {
        let block = self.place(address).and_then(|place| place.in_live_block());
        let room = block.and_then(|(into, size)| size.checked_sub(into));
        room.is_some_and(|room| usually(len <= room))
    }

    /// The slot that holds `address`.
    #[inline(always)]
    pub(crate) fn place(self, address: usize) -> Option<Place> {
        let (Self { region, shape, is_cached }, first_slot) = (self, self.region.first_slot());
        let offset = address.wrapping_sub(first_slot.addr());
        if offset >= if is_cached { region.cached_len } else { region.len.load(Relaxed) as usize } {
            return None;
        }
        let position = region.geometry.locate(offset)?;
        // SAFETY: `locate` is proved to divide exactly below `MAX_REGION`, which neither length
        // passes. The records cover each slab that starts within either.
        let record = unsafe { region.records.add(position.index * shape.width() as usize) };
        let cell = RecordCell { address: record, shape };
        let base = first_slot.with_addr(address.wrapping_sub(position.within).wrapping_add(1));
        Some(Place { region, first_slot, cell, position, base })
    }
}

impl Region {
    /// A description for regions that have this class and geometry, and up to `record_count` slots.
    /// They are all in the default heap, or all in named ones.
    pub(super) fn new(owner: Owner, geometry: Geometry, record_count: usize) -> Option<Self> {
        let shape = Shape::of(owner.class);
        let records = match shape.width() {
            Width::Narrow => NonNull::from(store::keep_zeroed::<AtomicU8>(record_count)?).cast(),
            Width::Wide => NonNull::from(store::keep_zeroed::<AtomicU32>(record_count)?).cast(),
        };
        let covered = (record_count / geometry.slots_per_slab * geometry.stride).min(MAX_REGION);
        Some(Self {
            first_slot: AtomicPtr::new(core::ptr::null_mut()),
            records,
            cached_shape: if owner.heap == 0 { shape } else { Shape::NONE },
            cached_len: if owner.heap == 0 { covered } else { 0 },
            geometry,
            class: owner.class,
            shape,
            record_count,
            len: AtomicU32::new(0),
            heap: AtomicU32::new(owner.heap),
            arena: AtomicU32::new(0),
            rank: AtomicUsize::new(0),
            histories: Link::new(),
            next_unused: Link::new(),
        })
    }

    /// Whether [`new`](Self::new) would make one like this, given that the class is the same.
    pub(super) fn is_like(&self, owner: Owner, geometry: Geometry, record_count: usize) -> bool {
        (self.owner().heap == 0, self.geometry, self.record_count)
            == (owner.heap == 0, geometry, record_count)
    }

    /// Fills the description in. Entering it in the page map publishes it.
    ///
    /// # Safety
    /// It has records for the slabs in `len` bytes, which are at most [`MAX_REGION`].
    pub(super) unsafe fn describe(&self, start: usize, len: usize, owner: Owner) {
        self.first_slot.store(memory::pointer(start + FIRST_SLOT), Relaxed);
        self.heap.store(owner.heap, Relaxed);
        self.arena.store(owner.arena as u32, Relaxed);
        self.len.store(len as u32, Relaxed);
    }

    /// Undoes `describe`, and clears the first `used` records.
    pub(super) fn erase(&self, used: usize) {
        self.len.store(0, Relaxed);
        let bytes = self.record_count * self.shape.width() as usize;
        if bytes > store::LARGEST && bytes.is_multiple_of(process::page_size()) {
            // SAFETY: the records have these pages to themselves, and are atomic.
            unsafe { memory::discard(self.records.addr().get(), bytes) };
        }
        // Storing only where needed keeps untouched pages out of memory.
        let cells = (0..used).filter_map(|index| self.cell(index));
        cells.filter(|cell| cell.load() != 0).for_each(|cell| cell.store(0));
        let histories = (0..used).map_while(|index| self.history(index));
        histories.filter(|old| old.get() != History::NONE).for_each(|old| old.set(History::NONE));
    }

    pub(super) fn cell(&self, index: usize) -> Option<RecordCell> {
        // SAFETY: it has that record, of its own width.
        let address = || unsafe { self.records.add(index * self.shape.width() as usize) };
        (index < self.record_count).then(|| RecordCell { address: address(), shape: self.shape })
    }

    pub(super) fn history(&self, index: usize) -> Option<&'static HistoryCell> {
        self.histories.get()?.get(index)
    }

    /// `None` means that there is no memory for histories.
    pub(super) fn history_to_set(&self, index: usize) -> Option<&'static HistoryCell> {
        if self.histories.get().is_none() {
            let _adding = ADDING_HISTORIES.lock_unless_held()?;
            if self.histories.get().is_none() {
                let all = store::keep_zeroed(self.record_count)?;
                self.histories.set(store::keep(|| all));
            }
        }
        self.history(index)
    }

    /// The bytes of a slot's record and history.
    pub(crate) fn metadata_per_slot(&self) -> usize {
        self.histories.get().map_or(0, |_| size_of::<HistoryCell>()) + self.shape.width() as usize
    }

    /// Whether it only stands in the page map where a destroyed heap's regions were.
    pub(crate) fn is_tombstone(&self) -> bool {
        self.heap.load(Relaxed) == DESTROYED
    }

    #[inline(always)]
    pub(super) fn first_slot(&self) -> *mut u8 {
        self.first_slot.load(Relaxed)
    }

    pub(crate) fn start(&self) -> usize {
        self.first_slot().addr().wrapping_sub(FIRST_SLOT)
    }

    /// The bytes of its slabs, opened or not.
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed) as usize
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start()) < self.len()
    }

    pub(crate) fn owner(&self) -> Owner {
        let (heap, arena) = (self.heap.load(Relaxed), self.arena.load(Relaxed) as usize);
        Owner { heap, arena, class: self.class }
    }

    /// For a lookup in a region of any heap and width.
    pub(crate) fn lookup(&'static self) -> RegionLookup {
        RegionLookup { region: self, shape: self.shape, is_cached: false }
    }

    /// For a lookup, if the region is the default heap's and its records have this width. That may
    /// also give a place beyond the region's end, whose record is unused.
    #[inline(always)]
    pub(crate) fn for_cached_path(&'static self, width: Width) -> Option<RegionLookup> {
        let shape = Some(self.cached_shape).filter(|shape| shape.width() == width)?;
        // SAFETY: the slot size of every class is a multiple of 8.
        unsafe { core::hint::assert_unchecked(shape.slot_size().is_multiple_of(8)) };
        Some(RegionLookup { region: self, shape, is_cached: true })
    }
}
