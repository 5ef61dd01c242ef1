//! Walking a heap: listing its blocks, checking them all, and explaining a bad access.

use super::registry::{self, DESTROYED, Handle};
use super::{DEFAULT, HeapState, general, thread};
use crate::block::Block;
use crate::call::Call;
use crate::class::Class;
use crate::fault::{Detail, Fault, FaultKind};

use crate::inspect::report;
use crate::large::{self, LARGE};
use crate::record::State;
use crate::region::{Place, Region, page_map};
use crate::small::bin::Bin;
use crate::small::examine;
use crate::sys::guard::Fence;

/// The slots of the slabs that `wanted` accepts.
fn places(bin: &Bin, wanted: impl Fn(usize) -> bool) -> impl Iterator<Item = Place> {
    let (shelf, slots) = (&bin.shelf, bin.shelf.geometry.slots_per_slab);
    (0..shelf.slabs.len())
        .filter(move |&slab| wanted(slab))
        .flat_map(move |slab| (0..slots).filter_map(move |slot| shelf.place(slab, slot)))
}

/// Visits the live blocks of one bin.
pub(crate) fn for_each_block_in(bin: &Bin, mut visit: impl FnMut(&Block)) {
    places(bin, |slab| !bin.shelf.slabs[slab].is_empty())
        .filter_map(|place| place.block(examine::settled_record(&place)))
        .filter(|block| block.state.is_live())
        .for_each(|block| visit(&block));
}

impl HeapState {
    /// Visits the live blocks. `visit` runs under a lock, so it must not call the allocator.
    pub(crate) fn for_each_block(&self, mut visit: impl FnMut(&Block)) {
        self.for_each_bin(|bin| for_each_block_in(bin, &mut visit));
        let large = LARGE.lock();
        let blocks = large.table.entries.iter().map(|entry| &entry.block);
        blocks.filter(|block| block.heap == self.id && block.state.is_live()).for_each(visit);
    }

    /// As [`Self::for_each_block`], with the blocks that a call has claimed too.
    pub(crate) fn for_each_occupant(&self, mut visit: impl FnMut(&Block)) {
        let occupies = |block: &Block| block.state.is_live() || block.state == State::Claimed;
        self.for_each_bin(|bin| {
            places(bin, |slab| !bin.shelf.slabs[slab].is_empty())
                .filter_map(|place| place.block(examine::settled_record(&place)))
                .filter(occupies)
                .for_each(|block| visit(&block));
        });
        let large = LARGE.lock();
        let blocks = large.table.entries.iter().map(|entry| &entry.block);
        blocks.filter(|block| block.heap == self.id && occupies(block)).for_each(visit);
    }

    /// Finds damage, sets it aside, and gives it to `found` until that returns `None`.
    fn find_damage(&self, mut found: impl FnMut(Fault) -> Option<()>) -> Option<()> {
        let has_canaries = self.mode().canary();
        for cell in self.cells() {
            let bin = cell.bin.lock();
            let Some(bin) = bin.as_ref().filter(|bin| bin.shelf.class != Class::ZERO) else {
                continue;
            };
            for place in places(bin, |slab| bin.shelf.slabs[slab].closed == Fence::Open) {
                // SAFETY: the slab is open, and the bin's lock keeps it so.
                let result = unsafe {
                    match place.record.load().state {
                        State::Live(_) if has_canaries => examine::check_live(place, Detail::None),
                        _ => examine::check_freed(place),
                    }
                };
                result.err().map_or(Some(()), &mut found)?;
            }
        }
        let mut large = LARGE.lock();
        let own =
            large.table.entries.iter_mut().filter(|e| has_canaries && e.block.heap == self.id);
        own.filter_map(|entry| large::check(entry).err()).try_for_each(found)
    }
}

/// Checks every canary and freed slot of a heap, reports each fault, and returns their number.
pub(crate) fn check_heap(handle: Handle, call: Call) -> usize {
    let mut total = 0;
    loop {
        let heap = match general::enter_or_fault(handle, thread::existing()) {
            Ok(heap) => heap,
            Err(fault) => {
                general::raise(None, &fault, call);
                return total + 1;
            }
        };
        // Reports have to wait until the locks are released, so they are gathered a few at a time.
        let mut faults = [None; 8];
        let mut room = faults.iter_mut();
        let finished = heap.find_damage(|fault| {
            *room.next()? = Some(fault);
            (room.len() > 0).then_some(())
        });
        let heap = heap.leave();
        for fault in faults.iter().flatten() {
            general::raise(Some(heap), fault, call);
            total += 1;
        }
        if finished.is_some() {
            return total;
        }
    }
}

/// The block, live or freed, in the slot or mapping that has `address`.
pub(crate) fn block_near(address: usize) -> Option<Block> {
    match page_map::lookup(address).filter(|region| region.contains(address)) {
        Some(region) => {
            let place = region.place(address)?;
            place.block(examine::settled_record(&place))
        }
        None => large::find(address).map(|entry| entry.block).filter(|b| b.state != State::Unused),
    }
}

/// Reports a segmentation fault at an address of ours. The thread may hold any lock.
pub(super) fn explain_access(address: usize, access: report::Access) {
    let region = page_map::lookup(address);
    let large = || {
        // Another thread holds the lock only briefly, but this one would hold it for ever.
        let large = (0..1 << 20).find_map(|_| LARGE.try_lock())?;
        Some(large.table.find(address)?.1.block).filter(|block| block.state != State::Unused)
    };
    let (heap, block) = match region.filter(|region| region.contains(address)) {
        Some(region) => (region.owner().heap, nearest_block(region, address)),
        None => match large() {
            Some(block) => (block.heap, Some(block)),
            None if region.is_some_and(Region::is_tombstone) => (DESTROYED, None),
            None => return,
        },
    };
    let kind = match block {
        _ if heap == DESTROYED => FaultKind::DestroyedHeap,
        Some(block) if !block.state.is_live() => FaultKind::UseAfterFree,
        _ => FaultKind::GuardPage,
    };
    let fault =
        block.map_or(Fault::new(kind, address), |b| b.fault_at(kind, address, Detail::None));
    let state = registry::state(heap);
    let name = state.and_then(|heap| Some(heap.settings.try_lock()?.as_ref()?.name));
    let depth = state.unwrap_or(&DEFAULT).stack_depth();
    report::explain(&fault, access, name.as_ref().map_or("", |name| name.as_str()), depth);
}

/// The block in the slot at `address`, or for a guard page, the last live one before it.
fn nearest_block(region: &'static Region, address: usize) -> Option<Block> {
    let block_at =
        |address| region.place(address).and_then(|place| place.block(place.record.load()));
    if region.place(address).is_some() {
        return block_at(address);
    }
    let geometry = region.geometry();
    let slab = address - (address - region.start()).checked_rem(geometry.stride)?;
    let slots =
        (0..geometry.slots_per_slab).rev().map(|slot| slab + 16 + slot * geometry.slot_size);
    slots.filter(|&base| base < address).filter_map(block_at).find(|block| block.state.is_live())
}
