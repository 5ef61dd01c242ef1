//! The records of large blocks, and the way from any address to one, which takes no lock.

use core::cell::UnsafeCell;
use core::mem::offset_of;
use core::ops::Range;

use super::beacon::{Beacon, address};
use super::bytes::{PAGE, computed_once};
use super::cell::{HistoryCell, Link, Zeroable};
use super::lock::{AnyLock, Lock};
use super::lock_free_table::LockFreeTable;
use super::mapping::Mapping;
use super::metadata::map_metadata;
use super::page_map::{GRANULE, PageMap, granules};
use super::roots::{self, Rooted};
use super::store;
use crate::beacon::Word;
use crate::block::Block;
use crate::logic::record;
use crate::sync::{Acquire, AtomicBool, AtomicU32, AtomicUsize, Relaxed, Release};

/// What is known of one mapping and its block. It is never freed, only reused.
pub(crate) struct Entry {
    /// The block's address, above its state. So a claim can't hit a later block by mistake.
    pub(super) record: AtomicUsize,
    pub(super) size: AtomicUsize,
    pub(super) heap: AtomicU32,
    pub(crate) history: HistoryCell,
    /// These four repeat the mapping's figures, for threads that don't own it.
    start: AtomicUsize,
    len: AtomicUsize,
    pub(super) data_len: AtomicUsize,
    pub(super) guarded: AtomicUsize,
    pub(super) is_isolated: AtomicBool,
    /// Whether a page of the guards, or of the freed block, has been [opened](Entry::open_page).
    pub(super) is_opened: AtomicBool,
    /// It belongs to whoever owns the record.
    pub(super) mapping: UnsafeCell<core::mem::MaybeUninit<Mapping>>,
    next: Link<Entry>,
    next_unused: Link<Entry>,
    next_stray: Link<Entry>,
    /// Whether it is one of the index's spares, and in use.
    is_taken_spare: AtomicBool,
    /// Whether it is a spare that has been used, and so has joined the chain of all entries.
    is_chained_spare: AtomicBool,
}

// SAFETY: as the field says.
unsafe impl Sync for Entry {}
// SAFETY: its fields are zeroable, or `MaybeUninit`.
unsafe impl Zeroable for Entry {}

/// A mapping that covers a whole granule is entered once, so that a long one costs little.
struct Granule {
    whole: Link<Entry>,
    pages: Link<[Link<Entry>; GRANULE / PAGE]>,
}

#[repr(C)]
struct Index {
    /// The newest of all entries.
    first: Link<Entry>,
    /// The entries that can be had without the lock.
    spares: LockFreeTable<Entry, 256>,
    /// The chain of entries whose mappings are not entered, for lack of memory or of the lock. One can
    /// join it without the lock.
    strays: Link<Entry>,
    /// Held to change the rest. It has the chain of entries that are not in use.
    unused: Lock<Link<Entry>>,
    granules: PageMap<Granule>,
}

// SAFETY: its fields are zeroable.
unsafe impl Zeroable for Granule {}
// SAFETY: likewise.
unsafe impl Zeroable for Index {}
// SAFETY: the part is its own.
unsafe impl Rooted for Index {
    const PART: (usize, usize) = roots::part::LARGE_INDEX;
}

pub(super) fn lock() -> Option<&'static dyn AnyLock> {
    Some(&roots::get::<Index>()?.unused)
}

pub(super) fn describe(beacon: &Beacon) {
    beacon.set(&[
        (Word::FirstEntry, roots::get::<Index>().map_or(0, |index| address(&index.first))),
        (Word::EntryNext, offset_of!(Entry, next)),
        (Word::EntryRecord, offset_of!(Entry, record)),
        (Word::EntrySize, offset_of!(Entry, size)),
        (Word::EntryHeap, offset_of!(Entry, heap)),
        (Word::EntryStart, offset_of!(Entry, start)),
        (Word::EntryLen, offset_of!(Entry, len)),
    ]);
}

/// The entry whose mapping has `address`, guards included.
pub(crate) fn find(address: usize) -> Option<&'static Entry> {
    let index = roots::get::<Index>()?;
    let entered = || index.entered(address).filter(|entry| entry.range().contains(&address));
    // A stray is entered before it leaves the chain, so one that moves meanwhile is seen by the second look.
    entered().or_else(|| index.search(address)).or_else(entered)
}

/// Whether `address` is in no mapping, or `len` bytes from it lie in a live block. It may say no to
/// save a search.
#[inline(always)]
pub(crate) fn surely_fits(address: usize, len: usize) -> bool {
    roots::get::<Index>().is_none_or(|index| match index.entered(computed_once(address)) {
        Some(entry) => entry.room(address) >= len,
        None => index.strays.get().is_none(),
    })
}

impl Index {
    fn entered(&self, address: usize) -> Option<&'static Entry> {
        let granule = self.granules.get(address)?;
        granule.whole.get().or_else(|| granule.pages.get()?[address % GRANULE / PAGE].get())
    }

    /// An entry that leaves the chain keeps its link, so a search that is at it goes on with the rest.
    fn search(&self, address: usize) -> Option<&'static Entry> {
        let mut strays = core::iter::successors(self.strays.get(), |entry| entry.next_stray.get());
        strays.find(|entry| entry.range().contains(&address))
    }
}

/// Every entry, in use or not.
pub(crate) fn entries() -> impl Iterator<Item = &'static Entry> {
    core::iter::successors(roots::get::<Index>().and_then(|index| index.first.get()), |entry| {
        entry.next.get()
    })
}

/// Enters the strays that there is memory for.
pub(crate) fn enter_strays() {
    let Some(index) = roots::get::<Index>().filter(|it| it.strays.get().is_some()) else { return };
    let Some(_lock) = index.unused.lock_unless_held() else { return };
    for entry in core::iter::successors(index.strays.get(), |entry| entry.next_stray.get()) {
        if index.add_nodes(entry.range()).is_some() {
            index.mark(entry.range(), Some(entry));
            index.set_stray(entry, false);
        }
    }
}

impl Entry {
    /// An entry that is not in use, which the caller now owns, and can enter for `range`.
    pub(super) fn take(range: Range<usize>) -> Option<&'static Self> {
        let index = roots::get::<Index>()?;
        let unused = index.unused.lock_unless_held()?;
        index.add_nodes(range)?;
        if let Some(entry) = unused.get() {
            unused.set(entry.next_unused.get());
            return Some(entry);
        }
        let entry = store::keep_zeroed::<Self>(1)?.first()?;
        index.first.push(entry, &entry.next);
        Some(entry)
    }

    /// As `take`, but it takes no lock, and the entry already stands for `range`, as a stray.
    pub(super) fn take_spare(range: Range<usize>) -> Option<&'static Self> {
        let index = roots::get::<Index>()?;
        let claim = |entry: &Self| !entry.is_taken_spare.swap(true, Acquire);
        // SAFETY: `map_metadata` gives zeroed pages, which only the table knows of.
        let entry = unsafe { index.spares.find(claim, map_metadata) }?;
        if !entry.is_chained_spare.swap(true, Relaxed) {
            index.first.push(entry, &entry.next);
        }
        entry.start.store(range.start, Relaxed);
        entry.len.store(range.len(), Relaxed);
        index.strays.push(entry, &entry.next_stray);
        Some(entry)
    }

    /// The caller owns the entry, which has no mapping any more.
    pub(super) fn give_back(&'static self) {
        self.record.store(record::UNUSED, Relaxed);
        if !self.is_taken_spare.swap(false, Release)
            && let Some(unused) = roots::get::<Index>().and_then(|i| i.unused.lock_unless_held())
        {
            self.next_unused.set(unused.get());
            unused.set(Some(self));
        }
    }

    /// Empty while the entry is not in the index.
    pub(crate) fn range(&self) -> Range<usize> {
        let start = self.start.load(Relaxed);
        start..start + self.len.load(Relaxed)
    }

    /// The bytes of the data pages, and of the guards that are in place.
    pub(crate) fn lengths(&self) -> (usize, usize) {
        (self.data_len.load(Relaxed), self.guarded.load(Relaxed))
    }

    /// The block, live or freed.
    pub(crate) fn block(&self) -> Option<Block> {
        let record = self.record.load(Acquire);
        let (address, state) = (record / record::STATES, record::state(record));
        let (size, heap) = (self.size.load(Relaxed), self.heap.load(Relaxed));
        let history = self.history.get();
        (state != record::UNUSED).then_some(Block { address, size, state, history, heap })
    }

    /// The number of that block's heap.
    pub(crate) fn heap(&self) -> Option<u32> {
        (self.record.load(Acquire) != record::UNUSED).then(|| self.heap.load(Relaxed))
    }

    /// The bytes from `address` to the end of the block, if that is live and has the address.
    pub(crate) fn room(&self, address: usize) -> usize {
        let record = self.record.load(Acquire);
        let into = address.wrapping_sub(record / record::STATES);
        let is_live = record::is_live(record::state(record));
        if is_live { self.size.load(Relaxed).saturating_sub(into) } else { 0 }
    }

    /// Runs `work` if the entry's range has `address`, and keeps it so meanwhile.
    pub(super) fn holding<T>(&self, address: usize, work: impl FnOnce() -> T) -> Option<T> {
        let _lock = roots::get::<Index>()?.unused.lock_unless_held()?;
        self.range().contains(&address).then(work)
    }

    /// Enters the entry for `range`, in place of the range that it had. An owner takes it out, with
    /// an empty range, before any of its addresses can become another's.
    pub(super) fn set_range(&'static self, range: Range<usize>) {
        let Some(index) = roots::get::<Index>() else { return };
        let (guard, old) = (index.unused.lock_unless_held(), self.range());
        index.mark(old, None);
        self.len.store(0, Relaxed);
        self.start.store(range.start, Relaxed);
        self.len.store(range.len(), Relaxed);
        let is_stray =
            !range.is_empty() && (guard.is_none() || index.add_nodes(range.clone()).is_none());
        index.mark(range, Some(self));
        index.set_stray(self, is_stray);
    }
}

impl Index {
    fn set_stray(&self, entry: &'static Entry, is_stray: bool) {
        let link_to_entry = || {
            let mut links =
                core::iter::successors(Some(&self.strays), |it| Some(&it.get()?.next_stray));
            links.find(|link| link.get().is_some_and(|next| core::ptr::eq(next, entry)))
        };
        if is_stray && link_to_entry().is_none() {
            self.strays.push(entry, &entry.next_stray);
        }
        // This is tried again if a spare has just joined the chain.
        while !is_stray && let Some(link) = link_to_entry() {
            link.replace(Some(entry), entry.next_stray.get());
        }
    }

    fn add_nodes(&self, range: Range<usize>) -> Option<()> {
        for start in granules(range.start, range.len()) {
            let granule = self.granules.get_or_add(start)?;
            if start < range.start || start + GRANULE > range.end {
                store::get_or_zeroed(&granule.pages)?;
            }
        }
        Some(())
    }

    /// Marks as much of a range as has its nodes.
    fn mark(&self, range: Range<usize>, entry: Option<&'static Entry>) {
        for start in granules(range.start, range.len()) {
            let part =
                range.start.saturating_sub(start) / PAGE..GRANULE.min(range.end - start) / PAGE;
            match self.granules.get(start) {
                Some(granule) if part.len() == GRANULE / PAGE => granule.whole.set(entry),
                granule => {
                    let pages = granule.and_then(|granule| granule.pages.get()?.get(part));
                    pages.into_iter().flatten().for_each(|page| page.set(entry));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
