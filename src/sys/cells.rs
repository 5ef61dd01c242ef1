//! Cells: ranges of addresses for large blocks that take none of the process's 65,530 mappings.
//!
//! The kernel merges neighbouring mappings only if their pages have a common origin, which those that
//! were mapped apart don't. So a *chunk* is mapped as a whole, and cut into cells of one length. A cell is
//! never moved. Fresh pages that are mapped over it merge with the rest again.
//!
//! In a forked child they wouldn't. So a child gives up each cell that it inherited when its block goes.
//!
//! The cells of a [closed](super::mapping::closed) chunk are inaccessible while they are not out.
//!
//! A few cells must not keep the address space of a whole chunk. So a chunk is *broken up* when most of its
//! cells are back: those are unmapped, and the others become *loose*. A loose cell may cost a mapping, so
//! there are only so many, and each is unmapped when it comes back.

#[cfg(any(test, fuzzing))]
pub(super) mod audit;

use core::mem::MaybeUninit;

use super::cell::Zeroable;
use super::guard::Guard;
use super::lock::{AnyLock, Lock};
use super::mapped_vec::PackedVec;
use super::mapping::closed;
use super::memory::{self, Access};
use super::process::page_size;
use super::roots::{self, Rooted};

/// A length's first chunk has at least this many bytes.
const FIRST_CHUNK: usize = 1 << 20;
const MOST_LOOSE: usize = 8192;
/// Cutting off a chunk's fresh cells soon leads to another chunk, so that stops once there are this many.
const MOST_CUT: usize = 512;

struct Chunk {
    start: usize,
    cell_len: usize,
    cells: usize,
    /// The cells from this one on were never used.
    fresh: usize,
    /// The cells that came back. It has room for all.
    unused: PackedVec<u32>,
    /// `Absent` unless it is a closed chunk.
    closed_by: Guard,
    /// It is inherited or has a spoiled cell, and gives out no more.
    is_retired: bool,
}

impl Chunk {
    fn len(&self) -> usize {
        self.cells * self.cell_len
    }

    fn out(&self) -> usize {
        self.fresh - self.unused.len()
    }

    fn has(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.len()
    }

    /// Maps `count` cells, or fewer if the kernel refuses that many.
    fn map(cell_len: usize, count: usize, is_closed: bool) -> Option<Self> {
        let fewer = |&count: &usize| (count > 1).then_some(count / 2);
        let map = if is_closed { closed::map_chunk } else { Self::map_open };
        core::iter::successors(Some(count), fewer).find_map(|cells| {
            let unused = PackedVec::with_capacity(cells)?;
            let (start, closed_by) = map(cells * cell_len)?;
            Some(Self { start, cell_len, cells, fresh: 0, unused, closed_by, is_retired: false })
        })
    }

    fn map_open(len: usize) -> Option<(usize, Guard)> {
        let start = memory::map(len, Access::ReadWrite)?;
        // The first touch of a mapping gives it its origin, so that has to come before any split.
        // SAFETY: the page was mapped just above, and stays zero.
        unsafe {
            memory::pointer(start).write_volatile(0);
            memory::discard(start, page_size());
        }
        Some((start, Guard::Absent))
    }

    /// # Safety
    /// The cells are not out, and are never given out again.
    unsafe fn unmap(&self, first: usize, count: usize) {
        // SAFETY: as the caller promised.
        unsafe { memory::give_up(self.start + first * self.cell_len, count * self.cell_len) };
    }

    fn unmap_fresh(&mut self) {
        let count = core::mem::replace(&mut self.cells, self.fresh) - self.fresh;
        // SAFETY: they were never out, and are no longer the chunk's.
        unsafe { self.unmap(self.fresh, count) };
    }

    /// Unmaps every cell that is not out. Each run goes whole, so that no more pieces arise than stay.
    fn break_up(mut self) {
        self.unmap_fresh();
        self.unused.sort_unstable();
        for run in self.unused.chunk_by(|one, next| one + 1 == *next) {
            // SAFETY: they came back, and the chunk ends here.
            run.first().inspect(|&&first| unsafe { self.unmap(first as usize, run.len()) });
        }
    }
}

#[derive(Default)]
struct Chunks {
    list: PackedVec<Chunk>,
    loose: usize,
}

impl Chunks {
    fn position_of(&self, address: usize) -> Option<usize> {
        self.list.iter().position(|chunk| chunk.has(address))
    }

    /// Takes a chunk away to be broken up, if its cells that are out can become loose.
    fn remove(&mut self, position: usize) -> Option<Chunk> {
        let loose = self.loose + self.list.get(position)?.out();
        if loose > MOST_LOOSE {
            return None;
        }
        self.loose = loose;
        self.list.swap_remove(position)
    }
}

/// The chunks, and whether they have been made. That happens when they are first needed.
struct Root(MaybeUninit<Chunks>, bool);

// SAFETY: zeros say that there are none yet.
unsafe impl Zeroable for Root {}
// SAFETY: the part is its own.
unsafe impl Rooted for Lock<Root> {
    const PART: (usize, usize) = roots::part::CELLS;
}

pub(super) fn lock() -> Option<&'static dyn AnyLock> {
    Some(roots::get::<Lock<Root>>()?)
}

fn with_chunks<T>(work: impl FnOnce(&mut Chunks) -> Option<T>) -> Option<T> {
    let Root(chunks, is_made) = &mut *roots::get_or_start::<Lock<Root>>()?.lock_unless_held()?;
    if !core::mem::replace(is_made, true) {
        chunks.write(Chunks::default());
    }
    // SAFETY: it has been made.
    work(unsafe { chunks.assume_init_mut() })
}

/// A cell, which its holder owns.
pub(super) struct Taken {
    pub(super) start: usize,
    pub(super) len: usize,
    /// Whether it was never used. Otherwise it is as its last holder left it.
    pub(super) is_fresh: bool,
    pub(super) closed_by: Guard,
}

/// Takes a cell of at least `len` bytes, which are whole pages and fewer than 2^50. There are eight lengths
/// to each doubling. Each chunk adds half to the cells of its length, so chunks are few.
pub(super) fn take(len: usize, is_closed: bool) -> Option<Taken> {
    let len = len.next_multiple_of((1 << len.checked_ilog2()? >> 3).max(page_size()));
    with_chunks(|chunks| take_from(&mut chunks.list, len, is_closed))
}

fn take_from(chunks: &mut PackedVec<Chunk>, len: usize, is_closed: bool) -> Option<Taken> {
    let suits = |chunk: &Chunk| {
        chunk.cell_len == len
            && (chunk.closed_by != Guard::Absent) == is_closed
            && !chunk.is_retired
    };
    let has_room = |chunk: &Chunk| !chunk.unused.is_empty() || chunk.fresh < chunk.cells;
    let found = chunks.iter().position(|chunk| suits(chunk) && has_room(chunk));
    if found.is_none() {
        chunks.reserve(1)?;
        let mapped: usize = chunks.iter().filter(|chunk| suits(chunk)).map(Chunk::len).sum();
        let count = (mapped / 2).max(FIRST_CHUNK).div_ceil(len).min(1 << 20);
        chunks.push(Chunk::map(len, count, is_closed)?)?;
    }
    let position = found.unwrap_or(chunks.len() - 1);
    let chunk = chunks.get_mut(position)?;
    let used = chunk.unused.pop();
    let number = used.map_or(chunk.fresh, |number| number as usize);
    chunk.fresh += usize::from(used.is_none());
    let (start, closed_by) = (chunk.start + number * len, chunk.closed_by);
    Some(Taken { start, len, is_fresh: used.is_none(), closed_by })
}

/// Whether fresh pages may be mapped over the cell at `start`. They would split an inherited chunk.
pub(super) fn can_be_renewed(start: usize) -> bool {
    let splits = |chunk: &Chunk| chunk.is_retired && chunk.has(start);
    with_chunks(|chunks| Some(chunks.list.iter().any(splits))) == Some(false)
}

/// Makes the cell at `start` loose if it can, so that its holder may unmap its end.
pub(super) fn loosen(start: usize) -> bool {
    let chunk = with_chunks(|chunks| match chunks.position_of(start) {
        Some(position) => chunks.remove(position).map(Some),
        None => Some(None),
    });
    chunk.map(|chunk| chunk.map(Chunk::break_up)).is_some()
}

/// Takes a cell back. Its chunk is broken up if three quarters of those that were used are back now.
///
/// # Safety
/// `take` gave the cell, it is still mapped, and nothing refers to it. A closed one is as it was
/// given, unless it `is_spoiled`.
pub(super) unsafe fn give_back(start: usize, len: usize, is_spoiled: bool) {
    let mut is_loose = false;
    let drained = with_chunks(|chunks| {
        let Some(position) = chunks.position_of(start) else {
            (is_loose, chunks.loose) = (true, chunks.loose - 1);
            return None;
        };
        let chunk = chunks.list.get_mut(position)?;
        chunk.is_retired |= is_spoiled;
        chunk.unused.push_within_capacity(((start - chunk.start) / chunk.cell_len) as u32).ok()?;
        if chunk.out() <= chunk.fresh / 4 { chunks.remove(position) } else { None }
    });
    drained.into_iter().for_each(Chunk::break_up);
    if is_loose {
        // SAFETY: the caller gave it up, and no chunk has it.
        unsafe { memory::give_up(start, len) };
    }
}

/// Unmaps as many as it can of the cells that are not out, when a mapping has failed.
pub(crate) fn unmap_unused_cells() {
    with_chunks(|chunks| {
        for position in (0..chunks.list.len()).rev() {
            let may_cut = chunks.list.len() < MOST_CUT;
            let chunk = chunks.list.get_mut(position)?;
            if may_cut {
                chunk.unmap_fresh();
            }
            if !chunk.unused.is_empty() {
                chunks.remove(position).into_iter().for_each(Chunk::break_up);
            }
        }
        Some(())
    });
}

pub(super) fn after_fork_in_child() {
    with_chunks(|chunks| {
        chunks.list.iter_mut().for_each(|chunk| chunk.is_retired = true);
        Some(())
    });
}
