//! Large and isolated blocks: one mapping each, between guard pages.
//!
//! One lock covers the records of all heaps. Canaries are read and written under it.

#[cfg(any(test, fuzzing))]
pub(crate) mod audit;
mod index;
pub(crate) mod mapping;
mod place;
mod stock;
pub(crate) mod table;
#[cfg(test)]
mod tests;

use mapping::Mapping;
pub(crate) use place::{allocate, data_len_for};
use stock::Stock;
use table::{Entry, LONGEST_HELD, Table};

use crate::block::Block;
use crate::bytes;
use crate::canary::Extent;
use crate::fault::{Detail, Fault, FaultKind};
use crate::mode::{Claim, Mode, Request};
use crate::record::{History, State};
use crate::sys::memory::{self, Access};
use crate::sys::{Lock, page_size};

pub(crate) static LARGE: Lock<Large> =
    Lock::new(Large { table: Table::new(), stock: Stock::new() });

pub(crate) struct Large {
    pub(crate) table: Table,
    pub(crate) stock: Stock,
}

impl Entry {
    fn extent(&self) -> Extent {
        Extent { block: self.block.address, size: self.block.size, limit: self.mapping.data().end }
    }
}

/// The entry whose mapping has `address`, guards included.
pub(crate) fn find(address: usize) -> Option<Entry> {
    Some(LARGE.lock().table.find(address)?.1)
}

/// Changes the history of the live block at `address`.
pub(crate) fn set_history(address: usize, history: History) {
    let table = &mut LARGE.lock().table;
    if let Some((id, _)) = table.find(address) {
        table.entries[id].block.history = history;
    }
}

/// Checks the canaries of an entry's block, if it is live, and marks it if they are damaged.
pub(crate) fn check(entry: &mut Entry) -> Result<(), Fault> {
    if matches!(entry.block.state, State::Live(_)) {
        // SAFETY: a live block is mapped, and only the table's lock gives out its entry.
        if let Some(offset) = unsafe { entry.extent().damage() } {
            entry.block.state = State::Damaged;
            return Err(entry.block.damage(offset, Detail::None));
        }
    }
    Ok(())
}

/// A block whose record this thread changed from live to claimed, so that nobody else may use it.
#[must_use]
pub(crate) struct Claimed {
    id: usize,
    /// As it was while live.
    entry: Entry,
}

/// Takes the block of `heap` at `address` from the program, and checks its canaries. After a fault
/// the block is as it was, but marked if it is damaged.
pub(crate) fn claim(address: usize, heap: u32, claim: Claim, mode: Mode) -> Result<Claimed, Fault> {
    let table = &mut LARGE.lock().table;
    let found = table.find(address).filter(|(_, entry)| entry.block.heap == heap);
    let Some((id, entry)) = found.filter(|(_, entry)| entry.block.state != State::Unused) else {
        return Err(Fault::with_detail(FaultKind::InvalidFree, address, Detail::Foreign));
    };
    if let Some(fault) = entry.block.refusal(address, claim) {
        return Err(fault);
    }
    if mode.canary() {
        check(&mut table.entries[id])?;
    }
    table.entries[id].block.state = State::Claimed;
    Ok(Claimed { id, entry })
}

impl Claimed {
    pub(crate) fn block(&self) -> &Block {
        &self.entry.block
    }

    /// The bytes that it may keep resident.
    pub(crate) fn committed(&self) -> usize {
        self.entry.mapping.data().len()
    }

    /// Gives the block back to the program.
    pub(crate) fn restore(self) {
        LARGE.lock().table.entries[self.id].block.state = self.entry.block.state;
    }

    /// Gives the block back with a new size, without copying it. Returns its address, and the
    /// bytes that it may keep resident.
    pub(crate) fn resize(mut self, request: Request, mode: Mode) -> Result<(usize, usize), Self> {
        let Entry { mapping: old, block, is_isolated, .. } = self.entry;
        let keeps_alignment = request.align <= page_size() && block.address % request.align == 0;
        if is_isolated || block.state == State::Damaged || !keeps_alignment {
            return Err(self);
        }
        let offset = block.address - old.data().start;
        let data_len = place::data_len(offset, request.size);
        // The lock stays held, since another thread may map the old range as soon as it is free.
        let mut large = LARGE.lock();
        let mut mapping = old;
        // SAFETY: the block is claimed, so the mapping is ours.
        let resized = large.table.reserve().is_some()
            && unsafe { mapping.set_data_len(data_len, place::data_len(0, request.size / 2)) };
        large.table.update(self.id, mapping);
        if !resized {
            // The attempt may have changed the fences, and what is charged for them.
            self.entry.mapping = mapping;
            return Err(self);
        }
        let address = mapping.data().start + offset;
        // Whatever lay beyond the data pages is gone.
        let kept = Extent {
            block: address,
            size: block.size.min(data_len - offset),
            limit: mapping.data().end,
        };
        // SAFETY: the extent is ours, and `data_len` has room for the new size.
        unsafe { kept.resize(request.size, mode) };
        let state = State::Live(request.family);
        large.table.entries[self.id].block = Block { address, size: request.size, state, ..block };
        if mapping.start != old.start {
            large.hold_vacated(old, block);
            drop(large);
            unmap_due(false);
        }
        Ok((address, data_len))
    }

    /// Frees the block. Its address is inaccessible from now on, and held back for a while.
    pub(crate) fn free(self, mode: Mode, history: History) {
        let Self { id, entry } = self;
        let (mut mapping, data) = (entry.mapping, entry.mapping.data());
        let (is_wanted, is_crowded) = {
            let mut large = LARGE.lock();
            let is_reusable = !entry.is_isolated && entry.block.state != State::Damaged;
            (is_reusable && large.stock.wants(data.len()), large.table.is_crowded())
        };
        // SAFETY: the block is claimed, so the mapping and whatever is moved out of it are ours.
        let stocked = unsafe {
            if is_wanted && mode.wipe() {
                let (start, len) = entry.extent().with_canaries();
                bytes::wipe(start, len);
            }
            let stocked = if is_wanted { mapping.move_out() } else { None };
            mapping.seal(!is_crowded || mapping.len > LONGEST_HELD);
            stocked
        };
        let mut large = LARGE.lock();
        if mapping.len > LONGEST_HELD && large.table.reserve().is_some() {
            // SAFETY: it is ours, and the lock keeps the freed range out of the table meanwhile.
            unsafe { mapping.truncate(LONGEST_HELD) };
        }
        large.table.update(id, mapping);
        large.table.entries[id].block = Block { state: State::Wiped, history, ..entry.block };
        large.table.hold(id);
        let evicted = stocked.and_then(|mapping| large.stock.add(mapping));
        drop(large);
        if let Some(mapping) = evicted {
            // SAFETY: the stock gave it up.
            unsafe { mapping.unmap() };
        }
        unmap_due(false);
    }
}

impl Large {
    /// Holds back the range that a block moved out of, unless another thread took it first.
    fn hold_vacated(&mut self, old: Mapping, block: Block) {
        let len = old.len.min(LONGEST_HELD);
        let Some(start) = memory::map_near(old.start, len, Access::None) else { return };
        let mapping = Mapping::bare(start, len);
        let freed = Block { state: State::Wiped, ..block };
        match (start == old.start).then(|| self.table.add(mapping, freed, false)).flatten() {
            Some(id) => self.table.hold(id),
            // SAFETY: it was mapped just above.
            None => unsafe { mapping.unmap() },
        }
    }
}

fn unmap_each(mut next: impl FnMut(&mut Large) -> Option<Mapping>) {
    loop {
        let Some(mapping) = next(&mut LARGE.lock()) else { return };
        // SAFETY: the table or the stock gave it up.
        unsafe { mapping.unmap() };
    }
}

/// Unmaps what has been held for long enough, or with `all`, everything that has no block.
pub(crate) fn unmap_due(all: bool) {
    unmap_each(|large| large.table.take_due(all).or_else(|| large.stock.take_excess()));
}

/// Unmaps the stock until no more than `bytes` are left.
pub(crate) fn shrink_stock(bytes: usize) {
    unmap_each(|large| (large.stock.bytes() > bytes).then(|| large.stock.take_oldest())?);
}

/// Frees every block of a heap without checking it.
///
/// # Safety
/// Nothing will use those blocks again.
pub(crate) unsafe fn free_all(heap: u32, mode: Mode, owner_after: u32) {
    for id in 0.. {
        let mut large = LARGE.lock();
        let Some(entry) = large.table.entries.get_mut(id) else { return };
        if entry.block.heap == heap {
            entry.block.heap = owner_after;
            if entry.block.state.is_live() {
                let claimed = Claimed { id, entry: *entry };
                entry.block.state = State::Claimed;
                drop(large);
                let history = claimed.block().history;
                claimed.free(mode, history);
            }
        }
    }
}
