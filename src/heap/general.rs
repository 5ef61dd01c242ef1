//! The general path: a loop around an attempt that holds the heap.
//!
//! An attempt that meets a fault lets go of everything, so that the report runs with no lock held.
//! Damage is set aside as it is found, so the next attempt gets past it. A bad call is refused.

use super::DEFAULT;
use super::attempt::{Attempt, Failure, Untrusted};
use super::registry::{self, DESTROYED, Entered, Handle};
use super::thread::{self, Thread};
use crate::call::Call;
use crate::fault::{Detail, Fault, FaultKind};
use crate::large;
use crate::mode::Request;
use crate::options::Options;
use crate::record::State;
use crate::region::{Place, page_map};

/// Allocates in the thread's current heap. Failure is zero.
#[inline(never)]
pub(crate) fn allocate(size: usize, align: usize, call: Call, options: &Options) -> usize {
    let thread = thread::get(options);
    let heap = thread.map_or(Handle::DEFAULT, Thread::current);
    allocate_in(heap, thread, Request::new(size, align, call.function), call)
}

pub(crate) fn allocate_in(
    heap: Handle,
    thread: Option<&'static Thread>,
    request: Request,
    call: Call,
) -> usize {
    let enter = || Ok((enter_or_fault(heap, thread)?, ()));
    persist(thread, call, request, 0, enter, |attempt, ()| attempt.allocate(request))
}

/// `size` is the size that the caller claims, if it gives one.
#[inline(never)]
pub(crate) fn free(address: usize, size: Option<usize>, call: Call, options: &Options) {
    if address == 0 {
        return;
    }
    let thread = thread::get_to_free(options);
    loop {
        let (heap, fault) = match enter_owner(address, size, thread) {
            Ok((heap, pointer)) => {
                let attempt = Attempt::new(heap, thread, call);
                let Err(fault) = attempt.free(pointer) else { return };
                (Some(attempt.heap.leave()), fault)
            }
            Err(fault) => (None, fault),
        };
        raise(heap, &fault, call);
        if !fault.is_damage() {
            return;
        }
    }
}

/// Resizes a block within its own heap. Failure is zero, and leaves the block alone.
#[inline(never)]
pub(crate) fn reallocate(
    address: usize,
    old_size: Option<usize>,
    request: Request,
    call: Call,
    options: &Options,
) -> usize {
    let thread = thread::get(options);
    let enter = || enter_owner(address, old_size, thread);
    persist(thread, call, request, address, enter, |attempt, old| attempt.reallocate(old, request))
}

/// Makes attempts until one gives a block, or there is no hope.
#[inline(always)]
fn persist<T>(
    thread: Option<&'static Thread>,
    call: Call,
    request: Request,
    old_address: usize,
    enter: impl Fn() -> Result<(Entered, T), Fault>,
    work: impl Fn(&Attempt, T) -> Result<usize, Failure>,
) -> usize {
    let mut has_reclaimed = false;
    loop {
        let (heap, fault) = match enter() {
            Ok((heap, found)) => {
                let attempt = Attempt::new(heap, thread, call);
                match work(&attempt, found) {
                    Ok(block) => return block,
                    Err(Failure::Fault(fault)) => (Some(attempt.heap.leave()), fault),
                    Err(Failure::OutOfMemory) if !has_reclaimed => {
                        drop(attempt);
                        reclaim(thread);
                        has_reclaimed = true;
                        continue;
                    }
                    Err(Failure::OutOfMemory | Failure::Refused) => {
                        attempt.tell(0, old_address, request.size, request.align);
                        return 0;
                    }
                }
            }
            Err(fault) => (None, fault),
        };
        raise(heap, &fault, call);
        if !fault.is_damage() {
            return 0;
        }
    }
}

/// Reports a fault, which may belong to no heap.
#[cold]
pub(crate) fn raise(heap: Option<&super::HeapState>, fault: &Fault, call: Call) {
    let fault = match fault.kind {
        FaultKind::InvalidFree if call.function.reallocates() => {
            Fault { kind: FaultKind::InvalidRealloc, ..*fault }
        }
        FaultKind::DoubleFree if call.function.reallocates() => {
            Fault { kind: FaultKind::InvalidRealloc, detail: Detail::Freed, ..*fault }
        }
        _ => *fault,
    };
    heap.unwrap_or(&DEFAULT).raise(&fault, call, heap.is_some());
}

pub(crate) fn enter_or_fault(heap: Handle, thread: Option<&Thread>) -> Result<Entered, Fault> {
    let fault = || Fault::with_detail(FaultKind::DestroyedHeap, heap.0 as usize, Detail::Handle);
    registry::enter(heap, thread).ok_or_else(fault)
}

/// Finds and holds the heap that an address belongs to.
fn enter_owner(
    address: usize,
    size: Option<usize>,
    thread: Option<&Thread>,
) -> Result<(Entered, Untrusted), Fault> {
    let destroyed = || Fault::new(FaultKind::DestroyedHeap, address);
    let invalid = |detail| Fault::with_detail(FaultKind::InvalidFree, address, detail);
    let region = page_map::lookup(address);
    let in_region = region.filter(|region| region.contains(address));
    let id = match in_region {
        Some(region) => region.owner().heap,
        None => match large::find(address).map(|entry| entry.block) {
            Some(block) if block.heap == DESTROYED => return Err(destroyed()),
            Some(block) if block.state != State::Unused => block.heap,
            _ if region.is_some_and(|region| region.is_tombstone()) => return Err(destroyed()),
            _ => return Err(invalid(Detail::Foreign)),
        },
    };
    let heap = registry::enter(Handle::of(id), thread).ok_or_else(destroyed)?;
    // Only now can the region no longer go away with its heap.
    let place = Place::of(address).filter(|place| place.region.owner().heap == id);
    match (in_region, place) {
        (Some(region), None) if region.contains(address) => Err(invalid(Detail::NeverHandedOut)),
        // The region went away meanwhile, which in the default heap is because it was empty.
        (Some(_), None) if id == 0 => Err(invalid(Detail::Foreign)),
        (Some(_), None) => Err(destroyed()),
        _ => Ok((heap, Untrusted { address, place, size })),
    }
}

/// Gives back all the address space that holds no block.
#[cold]
pub(super) fn reclaim(thread: Option<&Thread>) {
    if let Some(thread) = thread {
        thread.empty_cache();
    }
    registry::for_each(|handle| {
        if let Some(heap) = registry::enter(handle, thread) {
            heap.unmap_empty_regions();
        }
    });
    large::shrink_stock(0);
    large::unmap_due(true);
}

/// Releases every empty page of a heap, and returns about how many bytes that was.
pub(crate) fn trim(heap: &Entered) -> usize {
    let before = heap.ledger.committed();
    if let Some(thread) = thread::existing().filter(|_| heap.id == 0) {
        thread.shed_cache();
    }
    before.saturating_sub(heap.ledger.committed()) + heap.trim()
}
