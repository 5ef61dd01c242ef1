//! The invariants of whole heaps, for the specification's audit. No other thread is running.

use std::collections::BTreeMap;

use super::thread::{self, Thread};
use super::{HeapState, registry};
use crate::class::Class;
use crate::small::audit::Loose;
use crate::spec::audit::Census;
use crate::sync::Relaxed;
use crate::{large, small};

/// The address of this thread's state, or zero.
pub(crate) fn this_thread() -> usize {
    thread::existing().map_or(0, |thread| core::ptr::from_ref(thread) as usize)
}

/// `threads` has what `this_thread` gave on each thread that has not ended.
pub(crate) fn audit(threads: impl Iterator<Item = usize>, census: &mut Census) {
    let mut cached: Loose = BTreeMap::new();
    // SAFETY: states are never freed, and their threads are waiting.
    for thread in threads.filter_map(|address| unsafe { (address as *const Thread).as_ref() }) {
        census.metadata.push(core::ptr::from_ref(thread) as usize);
        for class in Class::all() {
            small::audit::add_loose(&mut cached, class, thread.lists(class).slots(), census);
        }
    }
    registry::states().for_each(|heap| audit_heap(heap, &mut cached, census));
    assert_eq!(cached.first_key_value(), None, "a pool or cache holds something that is no slot");
}

fn audit_heap(heap: &HeapState, loose: &mut Loose, census: &mut Census) {
    let (mut committed, mut surplus) = (large::audit::committed(heap.id), 0);
    heap.for_each_bin(|bin| {
        committed += small::audit::audit(bin, heap.id, heap.shape(), loose, census);
        surplus += bin.shelf.reported;
    });
    assert_eq!(
        (heap.ledger.committed(), heap.ledger.surplus()),
        (committed, surplus),
        "the ledger"
    );
    if heap.limit.load(Relaxed) != 0 {
        let mut live = 0;
        heap.for_each_block(|block| live += block.size);
        assert_eq!(heap.charged.load(Relaxed), live, "the bytes counted against the limit");
    }
}
