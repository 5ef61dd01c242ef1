//! The statistics in the forms that glibc's extras have.

use core::fmt::{self, Write};

use super::write::{for_each_heap, rows, write};
use crate::inspect::view;
use crate::inspect::view::figures::{ClassKind, Format, Stats};
use crate::log::Message;

/// Writes the table of all heaps to the log, for `malloc_stats`.
pub(crate) fn log_stats() {
    view::start();
    let _ = write(&mut Message::new(), Format::Text, |_| true);
}

/// Figures in glibc's terms, where a heap is the small blocks and the large ones are "mmap".
#[derive(Default)]
struct Summary {
    small: Stats,
    large: Stats,
    peak: usize,
}

impl Summary {
    fn write(&self, out: &mut dyn Write) -> fmt::Result {
        let Self { small, large, peak } = self;
        let (used, resident) = (small.live_bytes + small.waste_bytes, small.resident_bytes);
        let (free_slots, mapped) = (small.slots - small.live_blocks, small.mapped_bytes);
        let totals = [
            ("fast", 0, 0),
            ("rest", free_slots, resident.saturating_sub(used)),
            ("mmap", large.live_blocks, large.resident_bytes),
        ];
        for (kind, count, size) in totals {
            writeln!(out, r#"<total type="{kind}" count="{count}" size="{size}"/>"#)?;
        }
        writeln!(out, r#"<system type="current" size="{resident}"/>"#)?;
        writeln!(out, r#"<system type="max" size="{peak}"/>"#)?;
        writeln!(out, r#"<aspace type="total" size="{mapped}"/>"#)?;
        writeln!(out, r#"<aspace type="mprotect" size="{mapped}"/>"#)
    }
}

/// Writes the XML of `malloc_info`. As in glibc's, the sizes are those of the free slots.
///
/// # Errors
/// Any error from `out`, which runs with no lock held.
pub(crate) fn write_malloc_info(out: &mut dyn Write) -> fmt::Result {
    writeln!(out, r#"<malloc version="1">"#)?;
    let (mut all, mut number) = (Summary::default(), 0);
    for_each_heap(|handle, _| {
        writeln!(out, "<heap nr=\"{number}\">\n<sizes>")?;
        number += 1;
        let mut heap = Summary::default();
        let total = rows(handle, |class| {
            if class.kind == ClassKind::Large {
                heap.large = class.stats;
                return Ok(());
            }
            heap.small.add(&class.stats);
            let (size, count) = (class.slot_size, class.stats.slots - class.stats.live_blocks);
            let total = size * count;
            writeln!(out, r#"  <size from="{size}" to="{size}" total="{total}" count="{count}"/>"#)
        })?;
        heap.peak = total.peak_bytes;
        all.small.add(&heap.small);
        all.large.add(&heap.large);
        all.peak += heap.peak;
        writeln!(out, "</sizes>")?;
        heap.write(out)?;
        writeln!(out, "</heap>")
    })?;
    all.write(out)?;
    writeln!(out, "</malloc>")
}
