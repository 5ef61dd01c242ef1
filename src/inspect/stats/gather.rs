//! Reads the figures out of a heap. A heap that is destroyed meanwhile just has no more to give.

use super::{ClassKind, ClassStats, Stats, Totals};
use crate::class::{Class, Kind};
use crate::heap::check::for_each_block_in;
use crate::heap::registry::{self, Entered, Handle};
use crate::heap::{HeapState, thread};
use crate::large::LARGE;
use crate::large::table::Entry;
use crate::small::bin::Bin;
use crate::small::slab::Slab;
use crate::sync::Relaxed;
use crate::sys::guard::{self, Fence};
use crate::sys::page_size;

pub(super) fn enter(handle: Handle) -> Option<Entered> {
    registry::enter(handle, thread::existing())
}

impl Stats {
    pub(super) fn add(&mut self, other: &Self) {
        self.live_blocks += other.live_blocks;
        self.live_bytes += other.live_bytes;
        self.slots += other.slots;
        self.peak_bytes += other.peak_bytes;
        self.waste_bytes += other.waste_bytes;
        self.metadata_bytes += other.metadata_bytes;
        self.resident_bytes += other.resident_bytes;
        self.mapped_bytes += other.mapped_bytes;
        self.guard_pages += other.guard_pages;
        self.faults += other.faults;
    }
}

/// Turns the sum of a heap's classes into the heap's figures.
pub(super) fn complete(handle: Handle, sum: Stats) -> Stats {
    enter(handle).map_or(sum, |heap| Stats {
        peak_bytes: heap.ledger.peak().max(sum.resident_bytes),
        faults: heap.faults.load(Relaxed) as usize,
        ..sum
    })
}

/// The classes that have been used, with the large blocks last. No lock is held between them.
pub(super) fn classes(handle: Handle) -> impl Iterator<Item = ClassStats> {
    let all = Class::all().map(Some).chain([None]).map_while(move |class| {
        let heap = enter(handle)?;
        let mut row = class.map_or_else(|| large(&heap), |class| small(&heap, class));
        row.stats.faults = heap.faults_in(class).load(Relaxed) as usize;
        Some(row)
    });
    all.filter(|class| class.stats != Stats::default())
}

/// The memory that one slot takes.
fn slot_bytes(class: Class) -> usize {
    if class == Class::ZERO { 0 } else { class.slot_size() }
}

fn small(heap: &HeapState, class: Class) -> ClassStats {
    let mut stats = Stats::default();
    heap.for_each_bin_of(class, |bin| stats.add(&of_bin(bin)));
    let kind = match class.kind() {
        Kind::Tight => ClassKind::Tight,
        Kind::Roomy => ClassKind::Roomy,
        Kind::Aligned => ClassKind::Aligned,
        Kind::Zero => ClassKind::Zero,
    };
    ClassStats { kind, slot_size: slot_bytes(class), stats }
}

fn of_bin(bin: &Bin) -> Stats {
    let (shelf, page) = (&bin.shelf, page_size());
    let (slot_bytes, slots_per_slab) = (slot_bytes(shelf.class), shelf.geometry.slots_per_slab);
    let mut stats = Stats {
        peak_bytes: bin.peak * slot_bytes,
        metadata_bytes: size_of_val(bin.pool.slots()),
        mapped_bytes: shelf.mapped,
        ..Stats::default()
    };
    for_each_block_in(bin, |block| {
        stats.live_blocks += 1;
        stats.live_bytes += block.size;
        stats.waste_bytes += slot_bytes.saturating_sub(block.size);
    });
    for (index, slab) in shelf.slabs.iter().enumerate() {
        stats.slots += slab.usable as usize;
        stats.guard_pages += usize::from(slab.guard != Fence::Open);
        let bitmap = slots_per_slab.div_ceil(64) * size_of::<u64>();
        stats.metadata_bytes += size_of::<Slab>() + bitmap;
        stats.metadata_bytes += slots_per_slab * slab.region.metadata_per_slot();
        if shelf.class != Class::ZERO {
            let released = slab.released.count_ones() as usize * page;
            stats.resident_bytes += shelf.bounds(index).1.saturating_sub(released);
        }
    }
    stats
}

/// A freed block's mapping is held back for a while, so it counts as mapped.
fn large(heap: &HeapState) -> ClassStats {
    let mut stats = Stats { peak_bytes: heap.ledger.large_peak(), ..Stats::default() };
    for entry in LARGE.lock().table.entries.iter().filter(|entry| entry.block.heap == heap.id) {
        let (mapping, data) = (&entry.mapping, entry.mapping.data());
        stats.mapped_bytes += mapping.len;
        if entry.block.state.is_live() {
            stats.live_blocks += 1;
            stats.slots += 1;
            stats.live_bytes += entry.block.size;
            stats.waste_bytes += data.len().saturating_sub(entry.block.size);
            stats.resident_bytes += data.len();
            stats.metadata_bytes += size_of::<Entry>();
            let guards = [data.start - mapping.start, mapping.range().end - data.end];
            let closed = guards.iter().zip(mapping.fences).filter(|&(_, f)| f != Fence::Open);
            stats.guard_pages += closed.map(|(len, _)| len / page_size()).sum::<usize>();
        }
    }
    ClassStats { kind: ClassKind::Large, slot_size: 0, stats }
}

/// What `add_totals` starts from.
pub(super) fn no_totals() -> Totals {
    Totals { guards_skipped: guard::skipped(), ..Totals::default() }
}

pub(super) fn add_totals(handle: Handle, sum: &mut Totals) {
    let Some(heap) = enter(handle) else { return };
    heap.for_each_bin(|bin| {
        sum.small_bytes += bin.out() * slot_bytes(bin.shelf.class);
        sum.mapped_bytes += bin.shelf.mapped;
    });
    let large = large(&heap).stats;
    sum.large_blocks += large.live_blocks;
    sum.large_bytes += large.resident_bytes;
    sum.mapped_bytes += large.mapped_bytes;
    let resident = heap.ledger.committed();
    sum.resident_bytes += resident;
    sum.peak_bytes += heap.ledger.peak().max(resident);
    sum.faults += heap.faults.load(Relaxed) as usize;
}
