//! The table and the JSON.

use core::fmt::{self, Write};

use crate::inspect::view::figures::{ClassKind, ClassStats, Format, Stats};
use crate::inspect::view::{self, Handle, gather};
use crate::log::{Escaped, Plural};
use crate::os::identity;

/// It changes only if a field is removed or changes its meaning.
const JSON_VERSION: u32 = 1;
const BAR_WIDTH: usize = 20;

/// Each figure's key in JSON, and the title and width of its column.
const COLUMNS: [(&str, &str, usize); 10] = [
    ("live_blocks", "blocks", 8),
    ("live_bytes", "live", 10),
    ("slots", "slots", 8),
    ("peak_bytes", "peak", 10),
    ("waste_bytes", "waste", 9),
    ("metadata_bytes", "metadata", 8),
    ("resident_bytes", "resident", 10),
    ("mapped_bytes", "mapped", 11),
    ("guard_pages", "guards", 6),
    ("faults", "faults", 6),
];

impl Stats {
    fn columns(&self) -> [usize; COLUMNS.len()] {
        [
            self.live_blocks,
            self.live_bytes,
            self.slots,
            self.peak_bytes,
            self.waste_bytes,
            self.metadata_bytes,
            self.resident_bytes,
            self.mapped_bytes,
            self.guard_pages,
            self.faults,
        ]
    }
}

impl ClassKind {
    fn name(self) -> &'static str {
        match self {
            Self::Tight => "tight",
            Self::Roomy => "roomy",
            Self::Aligned => "aligned",
            Self::Zero => "zero",
            Self::Large => "large",
        }
    }
}

/// Visits each heap with its name, with no lock held, until `visit` fails.
pub(super) fn for_each_heap(mut visit: impl FnMut(Handle, &str) -> fmt::Result) -> fmt::Result {
    let name = |handle| Some((handle, view::name_if_exists(handle)?));
    view::handles().filter_map(name).try_for_each(|(handle, name)| visit(handle, name.as_str()))
}

/// Writes the heaps that `wanted` accepts, and then what belongs to the process.
pub(super) fn write(
    out: &mut dyn Write,
    format: Format,
    wanted: impl Fn(Handle) -> bool,
) -> fmt::Result {
    let pid = identity::process_id();
    match format {
        Format::Text => writeln!(out, "slimguard: statistics (pid {pid})"),
        Format::Json => write!(out, r#"{{"version":{JSON_VERSION},"pid":{pid},"heaps":["#),
    }?;
    let mut comma = "";
    for_each_heap(|handle, name| match format {
        _ if !wanted(handle) => Ok(()),
        Format::Text => table(out, handle, name),
        Format::Json => {
            out.write_str(core::mem::replace(&mut comma, ","))?;
            json(out, handle, name)
        }
    })?;
    let (metadata, spare, skipped) = gather::of_process();
    match format {
        Format::Text => writeln!(
            out,
            "    process: {} mapped for metadata, {} kept for large blocks, {} skipped",
            Plural(metadata, "byte"),
            Plural(spare, "spare byte"),
            Plural(skipped, "guard"),
        ),
        Format::Json => writeln!(
            out,
            r#"],"metadata_mapped_bytes":{metadata},"spare_bytes":{spare},"guards_skipped":{skipped}}}"#
        ),
    }
}

/// Shows `row` each class, and returns the heap's figures, which agree with the rows.
pub(super) fn rows(
    handle: Handle,
    mut row: impl FnMut(&ClassStats) -> fmt::Result,
) -> Result<Stats, fmt::Error> {
    let mut sum = Stats::default();
    for class in gather::classes(handle) {
        sum.add(&class.stats);
        row(&class)?;
    }
    Ok(gather::complete(handle, sum))
}

fn table(out: &mut dyn Write, handle: Handle, name: &str) -> fmt::Result {
    writeln!(out, "    heap \"{}\"", Escaped(name.as_bytes()))?;
    write!(out, "    {:<14}", "class")?;
    COLUMNS.iter().try_for_each(|(_, title, width)| write!(out, " {title:>width$}"))?;
    writeln!(out, "  # live, . other resident")?;

    let longest = gather::classes(handle).map(|class| class.stats.resident_bytes).max();
    let total = rows(handle, |class| {
        match class.slot_size {
            0 => write!(out, "    {:<14}", class.kind.name()),
            size => write!(out, "    {:<7}{size:>7}", class.kind.name()),
        }?;
        cells(out, &class.stats)?;
        bar(out, &class.stats, longest.unwrap_or(0))?;
        writeln!(out)
    })?;
    write!(out, "    {:<14}", "total")?;
    cells(out, &total)?;
    writeln!(out)
}

fn cells(out: &mut dyn Write, stats: &Stats) -> fmt::Result {
    let mut cells = stats.columns().into_iter().zip(COLUMNS);
    cells.try_for_each(|(figure, (_, _, width))| write!(out, " {figure:>width$}"))
}

fn bar(out: &mut dyn Write, stats: &Stats, longest: usize) -> fmt::Result {
    let scale = longest.max(stats.resident_bytes).max(1);
    let resident = (stats.resident_bytes * BAR_WIDTH).div_ceil(scale);
    let live = (stats.live_bytes * BAR_WIDTH + scale / 2) / scale;
    if resident > 0 {
        out.write_str("  ")?;
    }
    (0..resident).try_for_each(|at| out.write_char(if at < live { '#' } else { '.' }))
}

fn json(out: &mut dyn Write, handle: Handle, name: &str) -> fmt::Result {
    out.write_str(r#"{"name":""#)?;
    name.chars().try_for_each(|c| match c {
        '"' | '\\' => write!(out, "\\{c}"),
        c if c.is_control() => write!(out, "\\u{:04x}", c as u32),
        c => out.write_char(c),
    })?;
    out.write_str(r#"","classes":["#)?;
    let mut comma = "";
    let total = rows(handle, |class| {
        out.write_str(core::mem::replace(&mut comma, ","))?;
        write!(out, r#"{{"kind":"{}","slot_size":{}"#, class.kind.name(), class.slot_size)?;
        members(out, &class.stats)
    })?;
    out.write_str("]")?;
    members(out, &total)
}

/// The figures, and the end of their object.
fn members(out: &mut dyn Write, stats: &Stats) -> fmt::Result {
    let mut members = stats.columns().into_iter().zip(COLUMNS);
    members.try_for_each(|(figure, (key, ..))| write!(out, r#","{key}":{figure}"#))?;
    out.write_str("}")
}
