//! From a refusal to a fault.
//!
//! A step that refuses a call only says that something is wrong. [`HeapCall::diagnose`] looks again to find out
//! what, and [`Process::raise`] has the report written and ends the process.

use super::heap_call::{HeapCall, Refused};
use super::observer::{Inspector, Observer};
use super::request::FAMILIES_ARE_MIXED;
use super::state::{HeapState, Name};
use super::thread::Process;
use crate::block::{self, Block, DESTROYED};
use crate::call::{Call, Family, Function};
use crate::fault::{Detail, Fault, FaultKind};
use crate::loader::operators;
use crate::logic::geometry::FIRST_SLOT;
use crate::logic::record;
use crate::options::{Id, OnFault};
use crate::sync::Relaxed;
use crate::sys::examine::{self, Damage};
use crate::sys::region::{self, MaybeRegion, Place, Region};
use crate::sys::{self, large};

/// The region that `address` is in.
pub(crate) fn region_at(address: usize) -> Option<&'static Region> {
    region::near(address).filter(|region| region.contains(address))
}

/// The block, live or freed, in the slot or mapping that has `address`. It takes no lock.
pub(crate) fn block_near(address: usize) -> Option<Block> {
    match region_at(address) {
        Some(region) => region.lookup().place(address)?.block(),
        None => large::find(address)?.block(),
    }
}

/// How far from a live block a range may start, and still be put down to it.
const NEARBY: usize = 4096;

/// The block that a range which doesn't fit at `start` was most likely meant for.
pub(crate) fn block_meant(start: usize, len: usize) -> Option<Block> {
    let own = block_near(start);
    if own.is_some_and(|block| {
        start <= block.address + block.size && (block.is_live() || start >= block.address)
    }) {
        return own;
    }
    // It starts between blocks. One that it runs into comes first, and else the nearest.
    let steps = || (0..=NEARBY).step_by(8);
    let live = |address| block_near(address).filter(Block::is_live);
    let after = steps().filter_map(|step| live(start + step)).find(|block| block.address > start);
    let before = steps()
        .filter_map(|step| live(start.checked_sub(step)?))
        .find(|block| block.address <= start);
    let distance =
        |block: &Block| start.abs_diff(start.clamp(block.address, block.address + block.size));
    let nearest = || [after, before].into_iter().flatten().min_by_key(distance);
    after
        .filter(|block| distance(block) < len)
        .or(own.filter(|block| !block.is_live()))
        .or_else(nearest)
        .or(own)
}

/// What an address is in.
#[derive(Clone, Copy)]
pub(super) enum Container {
    Region(&'static Region),
    Mapping(&'static large::Entry),
}

impl Container {
    /// What `address` is in, with the number of its heap. The error is the fault that freeing it would be.
    /// `region` is what the page map has for the address.
    #[inline(always)]
    pub(super) fn new(address: usize, region: MaybeRegion) -> Result<(Self, u32), Fault> {
        if let Some(region) = region.filter(|region| region.contains(address)) {
            return Ok((Self::Region(region), region.owner().heap));
        }
        match large::find(address).and_then(|entry| Some((entry, entry.heap()?))) {
            Some((entry, heap)) if heap != DESTROYED => Ok((Self::Mapping(entry), heap)),
            None if !region.is_some_and(Region::is_tombstone) => {
                Err(Fault::new(FaultKind::InvalidFree, address, Detail::Foreign))
            }
            _ => Err(Fault::new(FaultKind::DestroyedHeap, address, Detail::None)),
        }
    }

    fn look_up(address: usize) -> Result<(Self, u32), Fault> {
        Self::new(address, region::near(address))
    }
}

impl Damage {
    pub(super) fn fault(&self, detail: Detail) -> Fault {
        let Some(block) = self.block else {
            return Fault::new(FaultKind::Overflow, self.address, Detail::FreeSlot);
        };
        let kind = match block.state {
            record::WIPED | record::PINNED_FREE => FaultKind::WriteAfterFree,
            _ if self.address < block.address => FaultKind::Underflow,
            _ => FaultKind::Overflow,
        };
        block.fault(kind, self.address, detail)
    }
}

impl HeapCall<'_> {
    /// The fault behind a refusal, and whether to try the call again. Damage is marked as it is found, so
    /// the next try gets past it.
    #[cold]
    pub(super) fn diagnose(&self, refused: Refused) -> (Option<Fault>, bool) {
        let address = self.argument.pointer.address();
        match refused {
            Refused::Written(slot) => {
                let damage = slot.damage(self.mode);
                slot.retire();
                (damage.map(|damage| damage.fault(Detail::None)), true)
            }
            Refused::Canary(damaged) => {
                let damage = Damage { address: damaged, block: block_near(address) };
                (Some(damage.fault(Detail::None)), true)
            }
            Refused::Neighbor(damage) => (Some(damage.fault(Detail::Neighbor)), true),
            Refused::Pointer => match self.find_misuse(address) {
                // The record was pinned, or has changed since.
                None => (None, examine::wait_for_pins()),
                fault => (fault, false),
            },
            Refused::OutOfMemory | Refused::Impossible => {
                self.request.inspect(|&request| self.trace(|| self.event([0, address], request)));
                (None, false)
            }
        }
    }

    fn find_misuse(&self, address: usize) -> Option<Fault> {
        let expected = self.expected();
        // The heap may have been reset between the lookup and the claim.
        if let Err(fault) = Container::look_up(address) {
            return Some(fault);
        }
        let Some(block) = block_near(address).filter(|block| block.heap == self.heap.id) else {
            let detail = region_at(address).map_or(Detail::Foreign, |_| Detail::NeverHandedOut);
            return Some(Fault::new(FaultKind::InvalidFree, address, detail));
        };
        let (kind, detail) = match (block::family(block.state), expected.size) {
            _ if address != block.address => (FaultKind::InvalidFree, Detail::Interior),
            _ if !block.is_live() => (FaultKind::DoubleFree, Detail::None),
            (Some(own), _) if expected.family.is_some_and(|claimed| claimed != own) => {
                if self.may_be_private_operator(&block, own) {
                    FAMILIES_ARE_MIXED.store(true, Relaxed);
                    return None;
                }
                let allocators = [Function::Malloc, Function::New, Function::NewArray];
                (FaultKind::WrongFamily, Detail::AllocatedBy(allocators[own as usize].name()))
            }
            (_, Some(size)) if size != block.size => {
                (FaultKind::WrongSize, Detail::ClaimedSize(size))
            }
            _ => return None,
        };
        Some(block.fault_at(kind, address, detail))
    }

    /// Whether this call and the block's family may differ only because a module has operators of its own.
    fn may_be_private_operator(&self, block: &Block, own: Family) -> bool {
        let (site, other) = match (own, self.call.function.family()) {
            (Family::Malloc, other) => {
                (Inspector::innermost_frame(block.history.allocated_at), other)
            }
            (other, Family::Malloc) => (self.call.return_address(), other),
            _ => return false,
        };
        operators::may_be_private(site, other == Family::NewArray)
    }
}

impl Process {
    /// The one exit for every fault: it counts and reports it, and then aborts unless `on_fault` says
    /// otherwise. The fault may belong to no heap. The caller holds no lock.
    #[cold]
    pub(crate) fn raise(&self, heap: Option<&HeapState>, fault: &Fault, call: Call) {
        let reallocates = matches!(call.function, Function::Realloc | Function::RustRealloc);
        let (kind, detail) = match fault.kind {
            FaultKind::InvalidFree if reallocates => (FaultKind::InvalidRealloc, fault.detail),
            FaultKind::DoubleFree if reallocates => (FaultKind::InvalidRealloc, Detail::Freed),
            kind => (kind, fault.detail),
        };
        let fault = Fault { kind, detail, ..*fault };
        let name = heap.map_or(Name::EMPTY, HeapState::name);
        let class = region_at(fault.address).map(|region| region.class);
        heap.and_then(|heap| heap.faults_in(class)).map(|count| count.fetch_add(1, Relaxed));
        let heap = heap.unwrap_or(self.heaps.default);
        heap.faults.get(fault.kind as usize).map(|count| count.fetch_add(1, Relaxed));
        let on_fault =
            heap.with_settings(|settings| settings.options.on_fault).unwrap_or(OnFault::Abort);
        Inspector::fault(&fault, call, name.as_str(), on_fault, heap.stack_depth());
        if on_fault == OnFault::Abort {
            sys::abort();
        }
    }

    /// Lets a bad access to `address` go through, if its block's heap has `resume_segv`. Returns whether it can.
    pub(crate) fn resume_access(&self, address: usize) -> bool {
        let Some(entry) = large::find(address) else { return false };
        let resumes = |heap: &HeapState| {
            heap.options.get(Id::resume_segv) != 0
                && heap.options.get(Id::on_fault) == OnFault::Report as usize
        };
        let Some(heap) =
            entry.heap().and_then(|id| self.heaps.state(id)).filter(|heap| resumes(heap))
        else {
            return false;
        };
        // A loop that got here went over the canary, which is no second fault.
        entry.check(heap.id, heap.mode());
        entry.open_page(address)
    }

    /// What an access to `address` did wrong, and in which heap, if that address is ours and in no
    /// live block. It takes no lock.
    pub(crate) fn bad_access(&self, address: usize) -> Option<(Fault, Option<&'static HeapState>)> {
        let heap = match Container::look_up(address) {
            Err(fault) if fault.kind != FaultKind::DestroyedHeap => return None,
            found => found.ok().map(|(_, heap)| heap),
        };
        let block = block_near(address).or_else(|| last_live_before(region_at(address)?, address));
        let kind = match block {
            _ if heap.is_none() => FaultKind::DestroyedHeap,
            Some(block) if !block.is_live() => FaultKind::UseAfterFree,
            _ => FaultKind::GuardPage,
        };
        let of_block = block.map(|block| block.fault_at(kind, address, Detail::None));
        let fault = of_block.unwrap_or(Fault::new(kind, address, Detail::None));
        Some((fault, heap.and_then(|id| self.heaps.state(id))))
    }
}

/// For an address that is in no slot: the last live block of its slab that comes before it.
fn last_live_before(region: &'static Region, address: usize) -> Option<Block> {
    if region.lookup().place(address).is_some() {
        return None;
    }
    let geometry = region.geometry;
    let first = address - (address - region.start()).checked_rem(geometry.stride)? + FIRST_SLOT;
    let starts = (0..geometry.slots_per_slab).rev().map(|slot| first + slot * geometry.slot_size);
    let places = starts.filter(|&start| start < address).filter_map(Place::of);
    places.filter_map(|place| place.block()).find(Block::is_live)
}

#[cfg(test)]
mod tests;
