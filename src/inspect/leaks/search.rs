//! The search for lost blocks: any aligned word that points into a block keeps it reachable.

use core::ops::Range;

use super::census::{Census, Occupant, Verdict};
use super::error::Error;
use super::roots;
use crate::inspect::stack::StackId;
use crate::inspect::view;
use crate::os::maps::Pages;
use crate::os::probe;
use crate::os::threads::{Pause, StillThread};
use crate::sys::{MappedVec, page_size, racy};

const WORD: usize = size_of::<usize>();
/// Blocks are indexed by the ranges of this length that they start in.
const SPAN_BITS: u32 = 12;

/// Takes a census and gives each block its verdict.
#[inline(never)]
pub(super) fn run(me: StillThread) -> Result<Census, Error> {
    // With the locks held first, no thread is paused half-way through changing a heap's shape.
    view::holding_all_locks(|| {
        let pause = Pause::begin();
        let mut census = Census::of_each_heap().ok_or(Error::OutOfMemory)?;
        let mut search = Search::new(&mut census.0).ok_or(Error::OutOfMemory)?;
        let pages = Pages::open();
        // SAFETY: the range was readable just now. Only a thread that could not be paused can have
        // unmapped it since.
        roots::visit(me, &pause, &pages, |range| unsafe { search.read(range, 0) })?;
        // A coroutine's stack may be a block.
        pause.threads().chain([me]).for_each(|thread| search.reach(thread.stack_pointer));
        search.follow(&pages);
        search.attribute_lost(&pages).ok_or(Error::OutOfMemory)?;
        Ok(census)
    })
}

struct Search<'a> {
    /// In the order of their addresses.
    entries: &'a mut [Occupant],
    /// From the first block to the end of the last.
    bounds: Range<usize>,
    /// A hash table from each span that a block starts in to the first such block, plus one.
    spans: MappedVec<u32>,
    /// The blocks that were reached and are still to be read. It has room for all.
    pending: MappedVec<u32>,
    /// What a block becomes when a pointer to it is found.
    verdict: Verdict,
}

impl<'a> Search<'a> {
    fn new(entries: &'a mut [Occupant]) -> Option<Self> {
        u32::try_from(entries.len() + 1).ok()?;
        entries.sort_unstable_by_key(|entry| entry.address);
        let end = entries.last().map_or(0, |last| last.address + last.size + 1);
        let bounds = entries.first().map_or(0, |first| first.address)..end;
        let (mut spans, mut pending) = (MappedVec::new(), MappedVec::new());
        pending.reserve(entries.len())?;
        let groups = || entries.chunk_by(|a, b| a.address >> SPAN_BITS == b.address >> SPAN_BITS);
        (0..(4 * groups().count()).next_power_of_two()).try_for_each(|_| spans.push(0))?;
        let mut first = 0;
        for group in groups() {
            let cell = cell(group.first()?.address, spans.len());
            *spans.get_mut(cell)? = first + 1;
            first += group.len() as u32;
        }
        for (index, _) in
            entries.iter().enumerate().filter(|(_, e)| e.verdict != Verdict::Unreached)
        {
            pending.push(index as u32)?;
        }
        Some(Self { entries, bounds, spans, pending, verdict: Verdict::Reached })
    }

    /// The last block that starts at or before `address`.
    fn find(&self, address: usize) -> Option<usize> {
        let is_before = |entry: &Occupant| entry.address <= address;
        // The table saves most cache misses. It has collisions, and spans where no block starts.
        let first = (*self.spans.get(cell(address, self.spans.len()))? as usize).wrapping_sub(1);
        let (skipped, rest) = match self.entries.get(first..) {
            Some(rest @ [entry, ..]) if entry.address >> SPAN_BITS == address >> SPAN_BITS => {
                let far = |&len: &usize| rest.get(len).is_none_or(|entry| !is_before(entry));
                let len = (4..).map(|bits| 1 << bits).find(far)?;
                (first, rest.get(..len).unwrap_or(rest))
            }
            _ => (0, &*self.entries),
        };
        (skipped + rest.partition_point(is_before)).checked_sub(1)
    }

    #[inline]
    fn reach(&mut self, address: usize) {
        if self.bounds.contains(&address)
            && crate::inspect::view::is_ours(address)
            && let Some(index) = self.find(address)
            && let Some(entry) = self.entries.get_mut(index)
            && entry.verdict == Verdict::Unreached
            && (address - entry.address < entry.size.max(1) || is_empty_array(entry, address))
        {
            entry.verdict = self.verdict;
            let _ = self.pending.push(index as u32);
        }
    }

    /// Follows the words of a range that start `skew` bytes after an aligned address.
    ///
    /// # Safety
    /// The range is readable.
    unsafe fn read(&mut self, range: Range<usize>, skew: usize) {
        for word in (range.start - skew).div_ceil(WORD)..(range.end - skew) / WORD {
            // SAFETY: it is in the range. A thread that could not be paused may be writing it.
            self.reach(unsafe { racy::read_word(word * WORD + skew) });
        }
    }

    fn follow(&mut self, pages: &Pages) {
        while let Some(&entry) = self.pending.pop().and_then(|i| self.entries.get(i as usize)) {
            let (range, skew) = (entry.address..entry.address + entry.size, entry.address % WORD);
            if entry.size < page_size() && entry.verdict != Verdict::Busy {
                // SAFETY: the block is live, and shares each of its pages with memory of ours.
                unsafe { self.read_block(range, skew) }
            } else {
                // The program may have protected pages of it, or never have touched them.
                let mut end = 0;
                pages.visit(
                    range,
                    false,
                    |_| false,
                    |part| {
                        // A skewed word may lie on two pages.
                        let start = if part.start == end { end - WORD } else { part.start };
                        end = part.end;
                        // SAFETY: as for the roots in `run`.
                        unsafe { self.read_block(start..end, skew) }
                    },
                );
            }
        }
    }

    /// With `exact`, a block may start `skew` bytes after a word, and then so do its fields.
    ///
    /// # Safety
    /// The range is readable.
    unsafe fn read_block(&mut self, range: Range<usize>, skew: usize) {
        // SAFETY: as the caller promised.
        unsafe {
            self.read(range.clone(), 0);
            if skew != 0 {
                self.read(range, skew);
            }
        }
    }

    /// Divides the unreached blocks into as few as can be that are lost directly, and those that
    /// they lead to. Addresses are random, so a cycle is charged to its oldest call site.
    fn attribute_lost(&mut self, pages: &Pages) -> Option<()> {
        let mut starts = MappedVec::<(StackId, u32)>::new();
        for (index, entry) in self.entries.iter().enumerate() {
            if entry.verdict == Verdict::Unreached {
                starts.push((entry.stack, index as u32))?;
            }
        }
        starts.sort_unstable();
        starts.retain(|&(_, index)| self.lose_from(index, pages));
        // None of those that are left leads to a later one, but it may lead to an earlier one.
        let lost = self.entries.iter_mut().filter(|e| matches!(e.verdict, Verdict::Lost(_)));
        lost.for_each(|entry| entry.verdict = Verdict::Unreached);
        for &(_, index) in starts.iter().rev() {
            self.lose_from(index, pages);
        }
        Some(())
    }

    /// If a block is unreached, makes it lost with all that it leads to, and returns true.
    fn lose_from(&mut self, index: u32, pages: &Pages) -> bool {
        let entry = self.entries.get(index as usize).filter(|e| e.verdict == Verdict::Unreached);
        let Some(&Occupant { address, .. }) = entry else { return false };
        self.verdict = Verdict::Lost(index);
        self.reach(address);
        self.follow(pages);
        true
    }
}

/// Whether `address` is what `new T[0]` gave for this block, where `T` has a destructor. Such a block has only
/// the count of elements, after padding for the alignment of `T`, and the pointer is to its end.
fn is_empty_array(block: &Occupant, address: usize) -> bool {
    address == block.address + block.size
        && block.size.is_power_of_two()
        && (WORD..=page_size()).contains(&block.size)
        && probe::read_word(address - WORD) == Some(0)
}

fn cell(address: usize, cells: usize) -> usize {
    let span = address >> SPAN_BITS;
    span.wrapping_add((span >> 16).wrapping_mul(0x9e37_79b9)) & (cells - 1)
}
