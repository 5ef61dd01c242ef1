//! Statistics.
#![expect(non_camel_case_types, reason = "the names are C's")]

use core::ffi::c_int;
use core::fmt;

use allocator::stats::{self, ClassKind, Format, Stats, Totals};
use libc::FILE;

use crate::heap::{existing, slimguard_heap};
use allocator::c_library::stream::Stream;

/// Statistics as a table with bars.
pub const SLIMGUARD_TEXT: c_int = 0;
/// Statistics as one line of JSON.
pub const SLIMGUARD_JSON: c_int = 1;

/// The exact figures of a heap or of one class.
#[repr(C)]
pub struct slimguard_stats {
    /// Blocks that are allocated and not yet freed.
    pub live_blocks: usize,
    /// The bytes that were asked for them.
    pub live_bytes: usize,
    /// Slots that exist, live or free. A large block counts as one.
    pub slots: usize,
    /// For a class, the most bytes of slots in use at once. For a heap, the most resident.
    pub peak_bytes: usize,
    /// What live blocks take beyond their size: canaries, offsets and rounding.
    pub waste_bytes: usize,
    /// Records, bitmaps and pools.
    pub metadata_bytes: usize,
    /// Pages that are in use or not yet returned to the kernel, touched or not.
    pub resident_bytes: usize,
    /// Address space, with guard pages and unused room.
    pub mapped_bytes: usize,
    /// Guard pages that are in place.
    pub guard_pages: usize,
    /// Faults detected.
    pub faults: usize,
    /// Zero; room for later figures.
    pub reserved: [usize; 4],
}

/// How a class serves its blocks. Later versions may add kinds.
#[repr(C)]
pub enum slimguard_class_kind {
    /// A kind that this header has no name for.
    SLIMGUARD_CLASS_OTHER,
    /// Slots that just fit, for a common size.
    SLIMGUARD_CLASS_TIGHT,
    /// Larger slots with the block at a random offset, for rare sizes.
    SLIMGUARD_CLASS_ROOMY,
    /// Slots with room for an alignment above 16.
    SLIMGUARD_CLASS_ALIGNED,
    /// Inaccessible slots, for blocks of size zero.
    SLIMGUARD_CLASS_ZERO,
    /// Large and isolated blocks, each in a mapping of its own.
    SLIMGUARD_CLASS_LARGE,
}

/// The figures of one class.
#[repr(C)]
pub struct slimguard_class_stats {
    /// How it serves its blocks.
    pub kind: slimguard_class_kind,
    /// The size of each slot, or 0 for blocks of size zero and for large ones.
    pub slot_size: usize,
    /// The figures.
    pub stats: slimguard_stats,
}

/// Figures that come from counters, without visiting any slot. They suit metrics.
#[repr(C)]
pub struct slimguard_totals {
    /// Bytes of the slots that are live or in a thread's cache.
    pub small_bytes: usize,
    /// Live large blocks.
    pub large_blocks: usize,
    /// Bytes of their pages.
    pub large_bytes: usize,
    /// Pages that are in use or not yet returned to the kernel, touched or not.
    pub resident_bytes: usize,
    /// The most that resident_bytes has been. For several heaps, the sum of their peaks.
    pub peak_bytes: usize,
    /// Address space, with guard pages and unused room.
    pub mapped_bytes: usize,
    /// Faults detected.
    pub faults: usize,
    /// In the whole process: guard pages that were left out because mappings ran short.
    pub guards_skipped: usize,
    /// Zero; room for later figures.
    pub reserved: [usize; 4],
}

impl From<Stats> for slimguard_stats {
    fn from(stats: Stats) -> Self {
        Self {
            live_blocks: stats.live_blocks,
            live_bytes: stats.live_bytes,
            slots: stats.slots,
            peak_bytes: stats.peak_bytes,
            waste_bytes: stats.waste_bytes,
            metadata_bytes: stats.metadata_bytes,
            resident_bytes: stats.resident_bytes,
            mapped_bytes: stats.mapped_bytes,
            guard_pages: stats.guard_pages,
            faults: stats.faults,
            reserved: [0; 4],
        }
    }
}

impl From<Totals> for slimguard_totals {
    fn from(totals: Totals) -> Self {
        Self {
            small_bytes: totals.small_bytes,
            large_blocks: totals.large_blocks,
            large_bytes: totals.large_bytes,
            resident_bytes: totals.resident_bytes,
            peak_bytes: totals.peak_bytes,
            mapped_bytes: totals.mapped_bytes,
            faults: totals.faults,
            guards_skipped: totals.guards_skipped,
            reserved: [0; 4],
        }
    }
}

/// The exact figures of a heap. Reading them visits every slot in use.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_heap_stats(heap: slimguard_heap) -> slimguard_stats {
    existing(heap).map(|heap| heap.stats()).unwrap_or_default().into()
}

/// Stores the figures of the classes that a heap has used, at most `capacity` of them, and returns
/// how many there are in all.
///
/// # Safety
/// `classes` has room for `capacity` entries, or is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_class_stats(
    heap: slimguard_heap,
    classes: *mut slimguard_class_stats,
    capacity: usize,
) -> usize {
    use slimguard_class_kind::*;
    let Some(heap) = existing(heap) else { return 0 };
    let mut count = 0;
    for class in heap.class_stats() {
        let kind = match class.kind {
            ClassKind::Tight => SLIMGUARD_CLASS_TIGHT,
            ClassKind::Roomy => SLIMGUARD_CLASS_ROOMY,
            ClassKind::Aligned => SLIMGUARD_CLASS_ALIGNED,
            ClassKind::Zero => SLIMGUARD_CLASS_ZERO,
            ClassKind::Large => SLIMGUARD_CLASS_LARGE,
            _ => SLIMGUARD_CLASS_OTHER,
        };
        let (slot_size, stats) = (class.slot_size, class.stats.into());
        if count < capacity && !classes.is_null() {
            // SAFETY: the program gave room for `capacity`.
            unsafe { classes.add(count).write(slimguard_class_stats { kind, slot_size, stats }) };
        }
        count += 1;
    }
    count
}

/// The figures of a heap that are cheap to read.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_heap_totals(heap: slimguard_heap) -> slimguard_totals {
    existing(heap).map(|heap| heap.totals()).unwrap_or_default().into()
}

/// The sum of the totals of all heaps.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_process_totals() -> slimguard_totals {
    stats::totals().into()
}

/// Writes the statistics of all heaps, as SLIMGUARD_TEXT or SLIMGUARD_JSON. Returns 0, EINVAL for
/// a bad argument, or EIO if the stream fails.
///
/// # Safety
/// `stream` is open for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_write_stats(stream: *mut FILE, format: c_int) -> c_int {
    // SAFETY: the contract is the same.
    write(unsafe { Stream::new(stream) }, format, stats::write)
}

/// Like slimguard_write_stats, for one heap.
///
/// # Safety
/// `stream` is open for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_write_stats(
    heap: slimguard_heap,
    stream: *mut FILE,
    format: c_int,
) -> c_int {
    let Some(heap) = existing(heap) else { return libc::EINVAL };
    // SAFETY: the contract is the same.
    write(unsafe { Stream::new(stream) }, format, |out, format| heap.write_stats(out, format))
}

fn write(
    stream: Option<Stream>,
    format: c_int,
    write: impl FnOnce(&mut dyn fmt::Write, Format) -> fmt::Result,
) -> c_int {
    match (stream, format) {
        (Some(mut stream), SLIMGUARD_TEXT) => write(&mut stream, Format::Text),
        (Some(mut stream), SLIMGUARD_JSON) => write(&mut stream, Format::Json),
        _ => return libc::EINVAL,
    }
    .map_or(libc::EIO, |()| 0)
}
