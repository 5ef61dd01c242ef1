//! Cells: ranges of addresses for large blocks that take none of the process's 65,530 mappings.
//!
//! The kernel merges neighbouring mappings only if their pages have a common origin, which those that
//! were mapped apart don't. So a *chunk* is mapped as a whole, and cut into cells of one length. A cell is
//! never unmapped or moved. Fresh pages that are mapped over it merge with the rest again.
//!
//! In a forked child they wouldn't. So a child gives up each cell that it inherited when its block goes.

#[cfg(any(test, fuzzing))]
#[path = "../../verification/spec/audit/cells.rs"]
pub(super) mod audit;

use core::mem::MaybeUninit;

use super::cell::Zeroable;
use super::lock::{AnyLock, Lock};
use super::mapped_vec::PackedVec;
use super::memory::{self, Access};
use super::process::page_size;
use super::roots::{self, Rooted};

/// A length's first chunk has at least this many bytes.
const FIRST_CHUNK: usize = 1 << 20;

struct Chunk {
    start: usize,
    cell_len: usize,
    /// The cells from this one on were never used.
    fresh: usize,
    /// The cells that came back. It has room for all.
    unused: PackedVec<u32>,
    is_inherited: bool,
}

impl Chunk {
    fn len(&self) -> usize {
        self.unused.capacity() * self.cell_len
    }

    fn has(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.len()
    }

    /// Maps `count` cells, or fewer if the kernel refuses that many.
    fn map(cell_len: usize, count: usize) -> Option<Self> {
        let fewer = |&count: &usize| (count > 1).then_some(count / 2);
        core::iter::successors(Some(count), fewer).find_map(|count| {
            let unused = PackedVec::with_capacity(count)?;
            let start = memory::map(count * cell_len, Access::ReadWrite)?;
            // The first touch of a mapping gives it its origin, so that has to come before any split.
            // SAFETY: the page was mapped just above, and stays zero.
            unsafe {
                memory::pointer(start).write_volatile(0);
                memory::discard(start, page_size());
            }
            Some(Self { start, cell_len, fresh: 0, unused, is_inherited: false })
        })
    }
}

/// The chunks, which are made when they are first needed.
struct Chunks(MaybeUninit<PackedVec<Chunk>>, bool);

// SAFETY: zeros say that there are none yet.
unsafe impl Zeroable for Chunks {}
// SAFETY: the part is its own.
unsafe impl Rooted for Lock<Chunks> {
    const PART: (usize, usize) = roots::part::CELLS;
}

pub(super) fn lock() -> Option<&'static dyn AnyLock> {
    Some(roots::get::<Lock<Chunks>>()?)
}

fn with_chunks<T>(work: impl FnOnce(&mut PackedVec<Chunk>) -> Option<T>) -> Option<T> {
    let Chunks(chunks, is_made) =
        &mut *roots::get_or_start::<Lock<Chunks>>()?.lock_unless_held()?;
    if !core::mem::replace(is_made, true) {
        chunks.write(PackedVec::new());
    }
    // SAFETY: it has been made.
    work(unsafe { chunks.assume_init_mut() })
}

/// A cell, which its holder owns.
pub(super) struct Taken {
    pub(super) start: usize,
    pub(super) len: usize,
    /// If not, it is as the last holder left it.
    pub(super) is_fresh: bool,
}

/// Takes a cell of at least `len` bytes, which are whole pages and fewer than 2^50. There are eight lengths
/// to each doubling. Each chunk adds half to the cells of its length, so chunks are few.
pub(super) fn take(len: usize) -> Option<Taken> {
    let len = len.next_multiple_of((1 << len.checked_ilog2()? >> 3).max(page_size()));
    with_chunks(|chunks| take_from(chunks, len))
}

fn take_from(chunks: &mut PackedVec<Chunk>, len: usize) -> Option<Taken> {
    let suits = |chunk: &Chunk| chunk.cell_len == len && !chunk.is_inherited;
    let has_room =
        |chunk: &Chunk| !chunk.unused.is_empty() || chunk.fresh < chunk.unused.capacity();
    let found = chunks.iter().position(|chunk| suits(chunk) && has_room(chunk));
    if found.is_none() {
        chunks.reserve(1)?;
        let mapped: usize = chunks.iter().filter(|chunk| suits(chunk)).map(Chunk::len).sum();
        let chunk = Chunk::map(len, (mapped / 2).max(FIRST_CHUNK).div_ceil(len).min(1 << 20))?;
        chunks.push(chunk)?;
    }
    let position = found.unwrap_or(chunks.len() - 1);
    let chunk = chunks.get_mut(position)?;
    let used = chunk.unused.pop();
    let number = used.map_or(chunk.fresh, |number| number as usize);
    chunk.fresh += usize::from(used.is_none());
    Some(Taken { start: chunk.start + number * len, len, is_fresh: used.is_none() })
}

/// Whether fresh pages over the cell at `start` would not merge with its neighbours.
pub(super) fn is_inherited(start: usize) -> bool {
    with_chunks(|chunks| Some(chunks.iter().find(|chunk| chunk.has(start))?.is_inherited))
        == Some(true)
}

/// Takes a cell back, and unmaps its chunk if that was the last one out.
///
/// # Safety
/// `take` gave the cell, it is still mapped, and nothing refers to it.
pub(super) unsafe fn give_back(start: usize) {
    let emptied = with_chunks(|chunks| {
        let (position, chunk) =
            chunks.iter_mut().enumerate().find(|(_, chunk)| chunk.has(start))?;
        chunk.unused.push_within_capacity(((start - chunk.start) / chunk.cell_len) as u32).ok()?;
        if chunk.unused.len() == chunk.fresh { chunks.swap_remove(position) } else { None }
    });
    // SAFETY: all its cells are back.
    emptied.inspect(|chunk| unsafe { memory::give_up(chunk.start, chunk.len()) });
}

pub(super) fn after_fork_in_child() {
    with_chunks(|chunks| {
        chunks.iter_mut().for_each(|chunk| chunk.is_inherited = true);
        Some(())
    });
}
