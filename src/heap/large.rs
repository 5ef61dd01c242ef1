//! Large blocks: one mapping each, with the block's end against a guard page. They are freed and held back
//! here, and so are [isolated](super::isolation) ones.
//!
//! All heaps share this. No system call is made under its main lock.

#[cfg(any(test, fuzzing))]
mod audit;

use core::mem::offset_of;

use super::hold::Hold;
use super::isolation::Isolation;
use super::request::Request;
use super::stock::Stock;
use crate::logic::class::QUANTUM;
use crate::mode::Mode;
use crate::sys::large::{Kind, User};
use crate::sys::{
    ADDRESS_LIMIT, AnyLock, ClaimedBlock, Held, Large, Lock, Mapping, Purpose, Random, page_size,
    process, unmap_unused_cells,
};

/// The most pages that are shared out at random between a block's two guards.
const LONGEST_GAP: usize = 64;
/// A growing block with this much room, or more, has first claim on a mapping that can be moved.
const LONG_ROOM: usize = 1 << 20;
/// The hold of ordinary blocks takes a sixteenth of the address space, within these bounds.
const LEAST_HELD: usize = 64 << 20;
const MOST_HELD: usize = 64 << 30;
/// The hold of isolated blocks has at least this many, and one for each 256 bytes of the `quarantine`, which
/// is about the metadata that one takes. On average each may have 32 KiB of addresses.
const LEAST_ISOLATED_HELD: usize = 16_384;

struct Freed {
    stock: Stock,
    /// For ordinary blocks, and for isolated ones.
    holds: [Hold; 2],
}

pub(super) struct LargeBlocks {
    pub(super) isolation: Isolation,
    freed: Lock<Freed>,
    /// The most address space that is held back for one freed block.
    longest_held: usize,
}

/// The block's offset in its data pages, and their length, when it ends as near to their end as
/// `step` allows.
pub(super) fn lay_out(size: usize, step: usize) -> (usize, usize) {
    let padded = size.next_multiple_of(step.min(page_size()));
    let len = padded.max(1).next_multiple_of(page_size());
    (len - padded, len)
}

/// The data pages that a new block would get.
pub(crate) fn data_len_for(size: usize) -> Option<usize> {
    (size < ADDRESS_LIMIT).then(|| lay_out(size, QUANTUM).1)
}

/// Maps `len` bytes of data between guards, so that the byte at `offset` in them is aligned. The
/// back guard gets `room` more bytes.
pub(super) fn map(data: (usize, usize), align: usize, room: usize) -> Option<Mapping> {
    let purpose = match room {
        0 => Purpose::Any,
        1..LONG_ROOM => Purpose::Moving,
        _ => Purpose::MovingLong,
    };
    map_for(purpose, data, align, room)
}

fn map_for(purpose: Purpose, data: (usize, usize), align: usize, room: usize) -> Option<Mapping> {
    let ((offset, len), page, random) = (data, page_size(), Random::new()?);
    let gap = LONGEST_GAP.min(len / page / 2);
    let mapping =
        Mapping::map((2 + gap) * page + align.saturating_sub(page) + len + room, purpose)?;
    let earliest = mapping.start() + (1 + random.below(gap + 1)) * page;
    let start = (earliest + offset).next_multiple_of(align) - offset;
    mapping.enclose(start..start + len)
}

impl LargeBlocks {
    pub(super) fn new(quarantine: usize) -> Self {
        let most_held = (process::address_space() / 16).clamp(LEAST_HELD, MOST_HELD);
        let turns = (quarantine / 256).max(LEAST_ISOLATED_HELD);
        let isolated = Hold::new(turns, turns.saturating_mul(32 << 10).min(most_held));
        let holds = [Hold::new(64, most_held), isolated];
        let freed = Lock::new(Freed { stock: Stock::default(), holds });
        Self { isolation: Isolation::new(), freed, longest_held: most_held / 2 }
    }

    pub(super) fn locks(&self) -> [&dyn AnyLock; 2] {
        [self.isolation.lock(), &self.freed]
    }

    /// Makes a block whose size and alignment are each below 2^48. If it `is_growing`, it gets room
    /// in its back guard: where `mremap` can't be had, only that keeps growth from being quadratic.
    pub(super) fn allocate(&self, request: Request, is_growing: bool, user: User) -> Option<Large> {
        let Request { size, align } = request;
        let (offset, len) = lay_out(size, align.max(QUANTUM));
        let room = if is_growing { len / 2 } else { 0 };
        let stocked = self.freed.lock_unless_held().filter(|_| align <= page_size());
        let mapping = (stocked.and_then(|mut freed| freed.stock.take(len)))
            .and_then(|mut mapping| mapping.set_data_len(len, room).then_some(mapping))
            .or_else(|| map((offset, len), align, room))
            .or_else(|| (room > 0).then(|| map((offset, len), align, 0))?)?;
        Large::make_block(mapping, (offset, size), Kind::Plain, user)
    }

    /// Makes a block without taking any lock, for a call that is [served aside](super::aside).
    pub(super) fn allocate_aside(Request { size, align }: Request, user: User) -> Option<Large> {
        let (offset, len) = lay_out(size, align.max(QUANTUM));
        let mapping = map_for(Purpose::Rare, (offset, len), align, 0)?;
        Large::make_block(mapping, (offset, size), Kind::Aside, user)
    }

    /// Changes a block's size without copying it.
    #[inline(always)]
    pub(super) fn resize(&self, large: &mut Large, size: usize, mode: Mode) -> bool {
        let Ok(vacated) = large.resize(size, self.longest_held, mode) else { return false };
        vacated.into_iter().for_each(|held| self.hold(held, false));
        true
    }

    /// Frees a block. Its address is inaccessible from now on, and held back for a while.
    pub(super) fn free(&self, large: Large) {
        let (len, is_isolated) = (large.data_len(), large.is_isolated());
        let recycles = !is_isolated
            && !large.state().is_damaged()
            && self.freed.lock_unless_held().is_some_and(|mut freed| freed.stock.wants(len));
        let (held, recycled) = large.release(recycles, self.longest_held);
        if is_isolated {
            self.isolation.note_freed();
        }
        if let Some(mapping) = recycled {
            let freed = self.freed.lock_unless_held();
            drop(freed.map(|mut freed| freed.stock.add(mapping, len)));
            self.shrink_stock(usize::MAX);
        }
        self.hold(held, is_isolated);
    }

    fn hold(&self, held: Held, is_isolated: bool) {
        let (mut held, Some(random)) = (Some(held), Random::new()) else { return };
        self.unmap_each(|freed| {
            let hold = &mut freed.holds[usize::from(is_isolated)];
            held.take().and_then(|held| hold.add(held).err()).or_else(|| hold.take_due(&random))
        });
    }

    /// Calls `next` under the lock until it gives nothing. Each thing that it gives is dropped, and so
    /// unmapped, once the lock is released.
    fn unmap_each<T>(&self, mut next: impl FnMut(&mut Freed) -> Option<T>) {
        while self.freed.lock_unless_held().and_then(|mut freed| next(&mut freed)).is_some() {}
    }

    /// Where the stock's list is in `Self`.
    pub(super) const STOCK_LIST: usize =
        offset_of!(Self, freed) + Lock::<Freed>::VALUE + offset_of!(Freed, stock.listed);

    pub(super) fn stock_bytes(&self) -> usize {
        self.freed.lock_unless_held().map_or(0, |freed| freed.stock.bytes())
    }

    /// Unmaps the stock until no more than `bytes` are left.
    pub(super) fn shrink_stock(&self, bytes: usize) {
        self.unmap_each(|freed| freed.stock.take_excess(bytes));
    }

    /// Unmaps the stock that has been unused for a second.
    pub(super) fn age_stock(&self) {
        self.unmap_each(|freed| freed.stock.take_old());
    }

    /// Gives back address space: what is held beyond the least, or with `all`, everything that has
    /// no block.
    pub(super) fn unmap_held(&self, all: bool) {
        self.shrink_stock(0);
        self.unmap_each(|freed| freed.holds[0].take_beyond(if all { 0 } else { LEAST_HELD }));
        if all {
            self.unmap_each(|freed| freed.holds[1].take_beyond(0));
            self.isolation.empty_pools();
            unmap_unused_cells();
        }
    }
}

#[cfg(test)]
mod tests;
