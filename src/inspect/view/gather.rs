//! Reads the figures out of a heap. A heap that is destroyed meanwhile just has no more to give.

use super::figures::{ClassKind, ClassStats, Stats, Totals};
use crate::heap::bin::Bin;
use crate::heap::process::{enter, state};
use crate::heap::{Handle, HeapState};
use crate::logic::class::{self, CLASSES, FIRST_ALIGNED, FIRST_ROOMY, ZERO_CLASS};
use crate::sync::Relaxed;
use crate::sys::guard::{self, Guard};
use crate::sys::large::{self, Entry};
use crate::sys::{Slabs, SlotList, metadata_bytes, page_size};

/// Turns the sum of a heap's classes into the heap's figures.
pub(in crate::inspect) fn complete(handle: Handle, sum: Stats) -> Stats {
    enter(handle).map_or(sum, |heap| Stats {
        peak_bytes: heap.ledger.peak().max(sum.resident_bytes),
        faults: heap.faults(),
        ..sum
    })
}

/// The classes that have been used, with the large blocks last. No lock is held between them.
pub(in crate::inspect) fn classes(handle: Handle) -> impl Iterator<Item = ClassStats> {
    let all = (0..CLASSES).map(Some).chain([None]).map_while(move |class| {
        let heap = enter(handle)?;
        let mut row = class.map_or_else(|| large(&heap), |class| small(&heap, class));
        row.stats.faults = heap.faults_in(class).map_or(0, |count| count.load(Relaxed) as usize);
        Some(row)
    });
    all.filter(|class| class.stats != Stats::default())
}

/// The memory that one slot takes.
fn slot_bytes(class: usize) -> usize {
    if class == ZERO_CLASS { 0 } else { class::slot_size(class) }
}

fn small(heap: &HeapState, class: usize) -> ClassStats {
    let mut stats = Stats::default();
    heap.for_each_bin(Some(class), |bin| stats.add(&of_bin(bin)));
    let kind = match class {
        ..FIRST_ROOMY => ClassKind::Tight,
        FIRST_ROOMY..FIRST_ALIGNED => ClassKind::Roomy,
        FIRST_ALIGNED..ZERO_CLASS => ClassKind::Aligned,
        _ => ClassKind::Zero,
    };
    ClassStats { kind, slot_size: slot_bytes(class), stats }
}

fn of_bin(bin: &Bin) -> Stats {
    let slot_bytes = slot_bytes(bin.regions.owner.class);
    let metadata_bytes = bin.waiting().count() * SlotList::ENTRY_BYTES;
    let mut stats = Stats { peak_bytes: bin.peak * slot_bytes, metadata_bytes, ..Stats::default() };
    for block in bin.blocks().filter(|block| block.is_live()) {
        stats.live_blocks += 1;
        stats.live_bytes += block.size;
        stats.waste_bytes += slot_bytes.saturating_sub(block.size);
    }
    for slabs in bin.regions.iter() {
        let slots = slabs.region().geometry.slots_per_slab;
        let per_slab = 2 * slots.div_ceil(8) + slots * slabs.region().metadata_per_slot();
        stats.metadata_bytes += size_of_val(&**slabs) + slabs.len() * per_slab;
        stats.slots += slabs.iter().map(|slab| slab.usable as usize).sum::<usize>();
        stats.guard_pages += slabs.iter().filter(|slab| slab.guard != Guard::Absent).count();
        stats.resident_bytes += slabs.resident();
        stats.mapped_bytes += slabs.mapped();
    }
    stats
}

/// A freed block's mapping is held back for a while, so it counts as mapped.
fn large(heap: &HeapState) -> ClassStats {
    let mut stats = Stats { peak_bytes: heap.ledger.large_peak(), ..Stats::default() };
    for entry in large::entries() {
        let Some(block) = entry.block().filter(|block| block.heap == heap.id) else { continue };
        let (data, guards) = entry.lengths();
        stats.mapped_bytes += entry.range().len();
        if block.is_live() {
            stats.live_blocks += 1;
            stats.slots += 1;
            stats.live_bytes += block.size;
            stats.waste_bytes += data.saturating_sub(block.size);
            stats.resident_bytes += data;
            stats.metadata_bytes += size_of::<Entry>();
            stats.guard_pages += guards / page_size();
        }
    }
    ClassStats { kind: ClassKind::Large, slot_size: 0, stats }
}

/// The bytes that are mapped for metadata, the bytes of the stock, and the guards that were skipped.
pub(in crate::inspect) fn of_process() -> (usize, usize, usize) {
    (metadata_bytes(), state(0).map_or(0, HeapState::stock_bytes), guard::skipped())
}

/// What `add_totals` starts from.
pub(in crate::inspect) fn no_totals() -> Totals {
    Totals { guards_skipped: guard::skipped(), ..Totals::default() }
}

pub(in crate::inspect) fn add_totals(handle: Handle, sum: &mut Totals) {
    let Some(heap) = enter(handle) else { return };
    heap.for_each_bin(None, |bin| {
        sum.small_bytes += bin.out() * slot_bytes(bin.regions.owner.class);
        sum.mapped_bytes += bin.regions.iter().map(Slabs::mapped).sum::<usize>();
    });
    let large = large(&heap).stats;
    sum.large_blocks += large.live_blocks;
    sum.large_bytes += large.resident_bytes;
    sum.mapped_bytes += large.mapped_bytes;
    let resident = heap.ledger.resident();
    sum.resident_bytes += resident;
    sum.peak_bytes += heap.ledger.peak().max(resident);
    sum.faults += heap.faults();
}
