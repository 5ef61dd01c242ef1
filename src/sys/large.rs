//! The life of a large block, which mirrors that of a slot.

use core::ptr::NonNull;

use super::cell::HistoryCell;
use super::claimed_block::ClaimedBlock;
use super::examine::{Damage, PINS};
use super::extent::{Abandoned, Contents, Extent, Untrusted, WORD};
pub(crate) use super::large_index::{Entry, enter_strays, entries, find, surely_fits};
use super::mapping::Mapping;
use super::mapping::closed::Part;
use super::memory::{self, Access};
use super::process::page_size;
use super::record_cell::{Bounds, after_step};
use super::{guard, roots};
use crate::block::{Block, DESTROYED, Expected, History, Live};
use crate::logic::record::{self, CLAIMED, STATES, Step};
use crate::mode::Mode;
use crate::sync::{AcqRel, Acquire, Relaxed, Release};

/// A large block whose record this thread made [`CLAIMED`], so that it owns the entry.
#[must_use]
pub(crate) struct Large {
    entry: &'static Entry,
    /// The state that it had before it was claimed.
    state: usize,
    extent: Extent,
}

/// The inaccessible mapping of a freed block, which keeps its address from being reused. It is
/// unmapped when dropped.
pub(crate) struct Held(&'static Entry);

/// Why a block has a mapping of its own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// For its size or alignment.
    Plain,
    Isolated,
    /// It is [served aside](crate::heap::aside), so making it must take no lock.
    Aside,
}

/// The number of the heap that a block is for, and its mode.
pub(crate) type User = (u32, Mode);

/// Whether a block was resized, and if it moved for that, the range that it left.
type Resized = Result<Option<Held>, ()>;

impl Entry {
    /// # Safety
    /// The caller owns the entry, which has a mapping, and lets go of the result before the entry.
    #[expect(clippy::mut_from_ref, reason = "ownership goes by the record")]
    unsafe fn owned(&self) -> &mut Mapping {
        // SAFETY: as the caller promised.
        unsafe { (*self.mapping.get()).assume_init_mut() }
    }

    /// Takes an entry for a mapping, with its record claimed.
    fn with_mapping(mapping: Mapping, kind: Kind, block: &Block) -> Option<&'static Self> {
        let take = if kind == Kind::Aside { Self::take_spare } else { Self::take };
        let entry = take(mapping.range())?;
        entry.size.store(block.size, Relaxed);
        entry.heap.store(block.heap, Relaxed);
        entry.is_isolated.store(kind == Kind::Isolated, Relaxed);
        entry.history.set(block.history);
        entry.record.store(block.address * STATES + block.state, Release);
        if kind != Kind::Aside {
            entry.set_range(mapping.range());
        }
        entry.copy_lengths(&mapping);
        // SAFETY: `take` gave us the entry.
        unsafe { (*entry.mapping.get()).write(mapping) };
        Some(entry)
    }

    fn copy_lengths(&self, mapping: &Mapping) {
        self.data_len.store(mapping.data().len(), Relaxed);
        self.guarded.store(mapping.guarded(), Relaxed);
    }

    /// # Safety
    /// As for [`owned`](Self::owned), and the entry has a block at `address`.
    unsafe fn extent(&self, address: usize) -> Extent {
        // SAFETY: as the caller promised.
        let (data, size) = (unsafe { self.owned() }.data(), self.size.load(Relaxed));
        let block = NonNull::new(memory::pointer(address)).unwrap_or(NonNull::dangling());
        let (room, has_lead) = (data.end - address - size, address > data.start);
        Extent { has_lead, ..Extent::new(block, size, room, WORD) }
    }

    /// Checks the canaries of the block, if it is live, and marks it if they are damaged. The pin
    /// comes first, since it is what keeps the block mapped.
    pub(crate) fn check(&self, heap: u32, mode: Mode) -> Option<Damage> {
        let (_pins, found) = (PINS.lock_unless_held()?, self.record.load(Acquire));
        let (address, state) = (found / STATES, record::state(found));
        let pinned = record::next(state, Step::Pin).filter(|_| record::is_live(state))?;
        let pinned_record = record::with_state(found, pinned);
        self.record.compare_exchange(found, pinned_record, AcqRel, Relaxed).ok()?;
        let is_due = self.heap.load(Relaxed) == heap && !record::is_damaged(state);
        // SAFETY: the pin makes the entry ours, and the canaries are read through `racy`.
        let damaged = is_due.then(|| unsafe { self.extent(address) }.damage(mode)).flatten();
        let damage = damaged.map(|address| Damage { address, block: self.block() });
        let after = record::next(pinned, Step::Unpin(state, damage.is_some()))?;
        self.record.store(record::with_state(found, after), Release);
        damage
    }

    /// Makes the page of `address` accessible, if it is an isolated block's or the address is within half a page of
    /// those. So an access that runs on from one block's guard into the next one's is not let through.
    pub(crate) fn open_page(&self, address: usize) -> bool {
        let page = page_size();
        let is_near = |block: Block| {
            let (start, end) =
                (block.address / page * page, (block.address + block.size).next_multiple_of(page));
            (start - page / 2..end + page / 2).contains(&address)
        };
        let open = || {
            self.is_isolated.load(Relaxed) && self.block().is_some_and(is_near) && {
                self.is_opened.store(true, Relaxed);
                let start = address / page * page;
                // SAFETY: the page is in our range, and this takes no access away. An isolated block's range is
                // never resized or recycled, and is closed or renewed as a whole before another block gets it.
                unsafe {
                    guard::remove_regions(start, page)
                        && memory::protect(start, page, Access::ReadWrite)
                }
            }
        };
        self.holding(address, open) == Some(true)
    }

    /// Faults in the block's pages, for a process that has locked its memory.
    pub(crate) fn prefault(&self) {
        if let Some(block) = self.block().filter(Block::is_live) {
            let start = block.address / page_size() * page_size();
            memory::populate(start, block.address + block.size - start);
        }
    }

    /// Makes a block of an abandoned heap that of no heap, and claims it if it is live.
    pub(crate) fn abandon(&'static self, heap: &Abandoned) -> Option<Large> {
        let block = self.block().filter(|block| block.heap == heap.0)?;
        // SAFETY: nothing will use a block of that heap again.
        let mut pointer = unsafe { Untrusted::new(memory::pointer(block.address)) };
        let large = Large::new(&mut pointer, self, heap.0, Expected::default());
        let _ = self.heap.compare_exchange(heap.0, DESTROYED, Relaxed, Relaxed);
        large
    }
}

impl Large {
    /// Makes a block `at` these bounds in the data of a mapping, which is all zero, if it fits.
    pub(crate) fn make_block(mapping: Mapping, at: Bounds, kind: Kind, user: User) -> Option<Self> {
        let (data, (offset, size), (heap, mode)) = (mapping.data(), at, user);
        if data.is_empty() || offset.checked_add(size)? > data.len() {
            return None;
        }
        let (address, state) = (data.start + offset, record::next(record::UNUSED, Step::Take)?);
        let block = Block { address, size, state, history: History::NONE, heap };
        let entry = Entry::with_mapping(mapping, kind, &block)?;
        // SAFETY: the entry is ours, with that block.
        let mut extent = Extent { contents: Contents::Zero, ..unsafe { entry.extent(address) } };
        extent.set_canaries(mode, false);
        Some(Self { entry, state, extent })
    }

    /// Takes a block from the program, if it is the live one of `entry`, in `heap`, and is as
    /// `expected`. Of all the threads that try, one succeeds, and its `pointer` is spent.
    #[inline(always)]
    pub(crate) fn new(
        pointer: &mut Untrusted,
        entry: &'static Entry,
        heap: u32,
        expected: Expected,
    ) -> Option<Self> {
        let (found, address) = (entry.record.load(Acquire), pointer.address());
        let state = record::state(found);
        let is_named = found / STATES == address && entry.heap.load(Relaxed) == heap;
        if !is_named || !expected.accepts(entry.size.load(Relaxed), state) {
            return None;
        }
        let claimed = record::with_state(found, record::next(state, Step::Claim)?);
        if roots::is_single_threaded() {
            entry.record.store(claimed, Relaxed);
        } else {
            entry.record.compare_exchange(found, claimed, AcqRel, Relaxed).ok()?;
        }
        // SAFETY: the record was live with this address, and no other thread can have taken it.
        Some(Self { entry, state, extent: unsafe { entry.extent(pointer.spend()) } })
    }

    pub(crate) fn data_len(&self) -> usize {
        self.entry.data_len.load(Relaxed)
    }

    pub(crate) fn missing_guards(&self) -> usize {
        // SAFETY: the entry is ours.
        unsafe { self.entry.owned() }.has_guards().into_iter().filter(|has| !has).count()
    }

    pub(crate) fn is_isolated(&self) -> bool {
        self.entry.is_isolated.load(Relaxed)
    }

    fn set_state(&self, step: Step) {
        self.entry.record.store(after_step(self.extent.address() * STATES, CLAIMED, step), Release);
    }

    /// Changes the block's size, if its end stays in the same page. That takes no system call and no lock.
    #[inline(always)]
    pub(crate) fn move_end(&mut self, size: usize, mode: Mode) -> bool {
        let spare = (self.extent.size + self.extent.room).checked_sub(size);
        let fits = spare.is_some_and(|spare| spare < page_size());
        if fits {
            self.set_size(size, mode);
        }
        fits
    }

    /// Whether a copy would serve better than a [`resize`](Self::resize).
    pub(crate) fn is_better_copied(&self, size: usize) -> bool {
        // SAFETY: the entry is ours.
        let mapping = unsafe { self.entry.owned() };
        let end = self.extent.address() - mapping.data().start + size.min(self.extent.size);
        mapping.is_better_copied(end.next_multiple_of(page_size()))
    }

    /// Changes the block's size without copying it. If it moves, the result holds the first `longest`
    /// bytes of the range that it left.
    pub(crate) fn resize(&mut self, size: usize, longest: usize, mode: Mode) -> Resized {
        if self.move_end(size, mode) {
            return Ok(None);
        }
        self.change_pages(size, longest).inspect(|_| self.set_size(size, mode))
    }

    #[inline(always)]
    fn set_size(&mut self, size: usize, mode: Mode) {
        self.extent.set_size(size, mode);
        self.entry.size.store(self.extent.size, Relaxed);
    }

    #[inline(never)]
    fn change_pages(&mut self, size: usize, longest: usize) -> Resized {
        // SAFETY: the entry is ours, and the extent is made anew before it is used.
        let (entry, mapping) = (self.entry, unsafe { self.entry.owned() });
        let (old, offset) = (mapping.range(), self.extent.address() - mapping.data().start);
        let end = offset.saturating_add(size);
        let data_len = end.checked_next_multiple_of(page_size()).ok_or(())?;
        let (freed, changes_range) = (entry.block(), !mapping.keeps_range_for(data_len));
        if changes_range {
            entry.set_range(0..0);
        }
        // The room makes growth take linear time.
        let is_changed = mapping.set_data_len(data_len, data_len / 2);
        let (new, data) = (mapping.range(), mapping.data());
        if data.len() < entry.lengths().0 {
            mapping.let_children_have_guard();
        }
        entry.copy_lengths(mapping);
        entry.size.store(self.extent.size.min(data.len() - offset), Relaxed);
        entry.record.store((data.start + offset) * STATES + CLAIMED, Release);
        if changes_range {
            entry.set_range(new.clone());
        }
        // SAFETY: the entry is ours, with that block.
        self.extent = unsafe { entry.extent(data.start + offset) };
        if !is_changed {
            return Err(());
        }
        let vacated = old.start..old.start + old.len().min(longest.next_multiple_of(page_size()));
        let vacated = (new.start != old.start).then(|| Mapping::reserve(vacated)).flatten();
        Ok(vacated.zip(freed).and_then(|(mapping, block)| {
            Entry::with_mapping(mapping, Kind::Plain, &Block { state: record::WIPED, ..block })
                .map(Held)
        }))
    }

    /// Frees the block, whose address is inaccessible from now on. With `recycles`, its pages may
    /// come back too, wiped and at another address. `longest` is [`Mapping::seal`]'s.
    pub(crate) fn release(self, recycles: bool, longest: usize) -> (Held, Option<Mapping>) {
        self.set_state(Step::Release(true));
        // SAFETY: the entry stays ours, since no step but a pin leads on from that state, and
        // `check` pins only live blocks.
        let mapping = unsafe { self.entry.owned() };
        let (recycled, range) = (recycles.then(|| mapping.recycle()).flatten(), mapping.range());
        if range.len() > longest {
            self.entry.set_range(0..0);
        }
        if self.entry.is_opened.load(Relaxed) {
            mapping.close_cell(Part::Whole);
        } else if self.extent.size >= page_size() {
            mapping.close_cell(Part::MarkedData);
        }
        mapping.seal(longest, self.is_isolated());
        if range.len() > longest {
            self.entry.set_range(mapping.range());
        }
        self.entry.copy_lengths(mapping);
        (Held(self.entry), recycled)
    }
}

// SAFETY: the entry was ours until then.
unsafe impl ClaimedBlock for Large {
    fn extent(&self) -> &Extent {
        &self.extent
    }

    fn state(&self) -> Live {
        Live::of(self.state)
    }

    fn history(&self, _: bool) -> Option<&'static HistoryCell> {
        Some(&self.entry.history)
    }

    fn publish(self, live: Live) -> NonNull<u8> {
        self.set_state(Step::Publish(live.state()));
        self.extent.block
    }
}

impl Held {
    pub(crate) fn len(&self) -> usize {
        self.0.range().len()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.set_range(0..0);
        // SAFETY: the entry is ours, and its mapping is not used again.
        let mut mapping = unsafe { (*self.0.mapping.get()).assume_init_read() };
        if self.0.is_opened.swap(false, Relaxed) {
            mapping.close_cell(Part::Whole);
        }
        drop(mapping);
        self.0.give_back();
    }
}
