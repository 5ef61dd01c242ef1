//! Checks of a whole heap.

use super::observer::Handle;
use super::state::HeapState;
use super::thread::{Process, Thread};
use crate::call::Call;
use crate::fault::{Detail, Fault};
use crate::sync::Relaxed;
use crate::sys::examine::Damage;
use crate::sys::{Listed, large};

/// Reports have to wait until the locks are released, so damage is gathered a little at a time.
type DamageBatch = [Option<Damage>; 8];

type Search = fn(&HeapState, Option<&Thread>, &mut DamageBatch);

/// Adds as much of `damage` as there is room for. Finding a piece marks it, so none is looked for
/// that could not be reported.
fn gather(found: &mut DamageBatch, damage: impl Iterator<Item = Damage>) {
    let vacant = found.iter_mut().filter(|entry| entry.is_none());
    vacant.zip(damage).for_each(|(entry, damage)| *entry = Some(damage));
}

/// Looks at every canary and freed slot.
fn all_of(heap: &HeapState, _: Option<&Thread>, found: &mut DamageBatch) {
    let mode = heap.mode().verifying_all();
    heap.for_each_bin(None, |bin| bin.regions.iter().for_each(|r| gather(found, r.check(mode))));
    let own = large::entries().filter(|entry| entry.heap() == Some(heap.id));
    gather(found, own.filter_map(|entry| entry.check(heap.id, mode)));
}

/// Looks at the freed slots in pools, delays and this thread's cache, as their reuse would.
fn waiting_in(heap: &HeapState, thread: Option<&Thread>, found: &mut DamageBatch) {
    let mode = heap.mode();
    let mut check = |slots: &mut dyn Iterator<Item = Listed>| {
        let written = slots.filter(|slot| mode.verifies() && !slot.is_unwritten(mode));
        gather(found, written.filter_map(|slot| slot.check(mode)));
    };
    if let Some(mut cache) = thread.filter(|_| heap.id == 0).and_then(Thread::keep_cache) {
        cache.for_each(|_, lists| check(&mut lists.drawn.iter().chain(lists.freed.iter())));
    }
    heap.for_each_bin(None, |bin| check(&mut bin.waiting()));
}

impl Process {
    /// Checks every canary and freed slot of a heap, reports each fault, and returns their number.
    pub(crate) fn check(&self, heap: Handle, thread: Option<&Thread>, call: Call) -> usize {
        self.report_all(heap, thread, call, all_of)
    }

    pub(super) fn check_waiting_slots(&self, heap: Handle, thread: Option<&Thread>, call: Call) {
        self.report_all(heap, thread, call, waiting_in);
        self.heaps
            .state(heap.0 as u32)
            .inspect(|heap| self.report_noted_damage(heap, thread, call));
    }

    /// Reports the writes after free that were seen while a lock was held.
    pub(super) fn report_noted_damage(
        &self,
        heap: &HeapState,
        thread: Option<&Thread>,
        call: Call,
    ) {
        if heap.ledger.has_unreported_damage.load(Relaxed) {
            self.check_after_noted_damage(heap, thread, call);
        }
    }

    #[cold]
    fn check_after_noted_damage(&self, heap: &HeapState, thread: Option<&Thread>, call: Call) {
        if heap.ledger.has_unreported_damage.swap(false, Relaxed)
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
        search: Search,
    ) -> usize {
        let mut total = 0;
        loop {
            let report = |fault: &Fault| self.raise(None, fault, call);
            let Ok(entered) = self.enter(heap, thread).inspect_err(report) else {
                return total + 1;
            };
            let mut found = [None; 8];
            search(&entered, thread, &mut found);
            let heap = entered.leave();
            for damage in found.iter().flatten() {
                self.raise(Some(heap), &damage.fault(Detail::None), call);
                total += 1;
            }
            if found.iter().any(Option::is_none) {
                return total;
            }
        }
    }
}
