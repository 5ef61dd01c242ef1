//! Checks of a whole heap.

use super::observer::Handle;
use super::registry::Entered;
use super::state::HeapState;
use super::thread::{Process, Thread};
use crate::call::Call;
use crate::fault::{Detail, Fault, FaultKind};
use crate::sync::Relaxed;
use crate::sys::examine::Damage;
use crate::sys::{Listed, large};

/// Reports have to wait until the locks are released, so damage is gathered a little at a time.
type Found = [Option<Damage>; 8];

/// Adds what `next` finds, and returns `None` if there may be more than there is room for.
fn gather(found: &mut Found, mut next: impl FnMut() -> Option<Damage>) -> Option<()> {
    for vacant in found.iter_mut().filter(|entry| entry.is_none()) {
        let Some(damage) = next() else { return Some(()) };
        *vacant = Some(damage);
    }
    None
}

/// Looks at every canary and freed slot.
fn all_of(heap: &HeapState, found: &mut Found) -> Option<()> {
    let mode = heap.mode().verifying_all();
    for cell in heap.arenas.cells() {
        let in_bin = cell.visit(|bin| {
            let mut slabs = bin
                .shelf
                .regions()
                .flat_map(|slabs| (0..slabs.len()).map(move |slab| (slabs, slab)));
            slabs.try_for_each(|(slabs, slab)| gather(found, || slabs.check(slab, mode)))
        });
        in_bin.unwrap_or(Some(()))?;
    }
    let mut own =
        large::entries().filter(|entry| entry.block().is_some_and(|block| block.heap == heap.id));
    gather(found, || own.find_map(|entry| entry.check(heap.id, mode)))
}

/// Looks at the freed slots in pools, delays and this thread's cache, as their reuse would.
fn waiting_in(heap: &HeapState, thread: Option<&Thread>, found: &mut Found) -> Option<()> {
    let mode = heap.mode();
    let mut check = |slots: &mut dyn Iterator<Item = Listed>| {
        let mut written = slots.filter(|slot| mode.verifies() && !slot.is_unwritten(mode));
        gather(found, || written.find_map(|slot| slot.check(mode)))
    };
    let mut outcome = Some(());
    if let Some(mut cache) =
        thread.filter(|_| heap.id == 0).and_then(|thread| thread.cache.borrow())
    {
        cache.for_each(|_, lists| {
            outcome =
                outcome.and_then(|()| check(&mut lists.drawn.iter().chain(lists.freed.iter())));
        });
    }
    outcome?;
    heap.arenas
        .cells()
        .try_for_each(|cell| cell.visit(|bin| check(&mut bin.waiting())).unwrap_or(Some(())))
}

impl Process {
    /// Holds a heap, or gives the fault of its having been destroyed.
    #[inline(always)]
    pub(crate) fn enter(&self, heap: Handle, thread: Option<&Thread>) -> Result<Entered, Fault> {
        let fault =
            || Fault::with_detail(FaultKind::DestroyedHeap, heap.0 as usize, Detail::Handle);
        self.heaps.enter(heap, thread.map_or(0, |thread| thread.arena)).ok_or_else(fault)
    }

    /// Checks every canary and freed slot of a heap, reports each fault, and returns their number.
    pub(crate) fn check(&self, heap: Handle, thread: Option<&Thread>, call: Call) -> usize {
        self.report_all(heap, thread, call, &all_of)
    }

    pub(super) fn check_waiting_slots(&self, heap: Handle, thread: Option<&Thread>, call: Call) {
        self.report_all(heap, thread, call, &|heap, found| waiting_in(heap, thread, found));
        self.heaps.state(heap.0 as u32).inspect(|heap| self.settle_suspicion(heap, thread, call));
    }

    /// Reports the writes after free that were seen while a lock was held.
    #[inline(always)]
    pub(super) fn settle_suspicion(&self, heap: &HeapState, thread: Option<&Thread>, call: Call) {
        if heap.ledger.suspects_damage.load(Relaxed) {
            self.follow_up(heap, thread, call);
        }
    }

    #[cold]
    fn follow_up(&self, heap: &HeapState, thread: Option<&Thread>, call: Call) {
        if heap.ledger.suspects_damage.swap(false, Relaxed)
            && self.enter(heap.handle(), thread).is_ok()
        {
            self.check(heap.handle(), thread, call);
        }
    }

    fn report_all(
        &self,
        heap: Handle,
        thread: Option<&Thread>,
        call: Call,
        search: &dyn Fn(&HeapState, &mut Found) -> Option<()>,
    ) -> usize {
        let mut total = 0;
        loop {
            let entered =
                self.enter(heap, thread).inspect_err(|fault| self.raise(None, fault, call));
            let (Ok(entered), mut found) = (entered, [None; 8]) else { return total + 1 };
            let is_finished = search(&entered, &mut found).is_some();
            let heap = entered.leave();
            for damage in found.iter().flatten() {
                self.raise(Some(heap), &damage.fault(Detail::None), call);
                total += 1;
            }
            if is_finished {
                return total;
            }
        }
    }
}
