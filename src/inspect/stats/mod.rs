//! Statistics for each heap and class: as structs, as a table and as JSON.
//!
//! ```
//! use core::alloc::Layout;
//! use slimguard::{Heap, Options};
//!
//! let heap = Heap::new("cache", Options::new())?;
//! heap.allocate(Layout::new::<[u8; 100]>());
//! assert_eq!((heap.stats().live_blocks, heap.stats().live_bytes), (1, 100));
//!
//! let mut json = String::new();
//! heap.write_stats(&mut json, slimguard::stats::Format::Json)?;
//! assert!(json.contains(r#""name":"cache""#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The figures are read class by class, so they describe one moment only if no other thread is
//! using the heap.

#[cfg(any(feature = "override", feature = "_capi"))]
pub(crate) mod glibc;
pub(super) mod hooks;
mod write;

use core::fmt;

pub use super::view::figures::{ClassKind, ClassStats, Format, Stats, Totals};

use crate::Heap;
use crate::inspect::view::{self, gather};

/// The sum of the totals of all heaps.
pub fn totals() -> Totals {
    let mut sum = gather::no_totals();
    view::handles().for_each(|handle| gather::add_totals(handle, &mut sum));
    sum
}

/// Writes the statistics of all heaps. No lock is held while `out` runs, so it may allocate.
///
/// # Errors
/// Any error from `out`.
pub fn write(out: &mut dyn fmt::Write, format: Format) -> fmt::Result {
    view::start();
    write::write(out, format, |_| true)
}

impl Heap {
    /// The exact figures, summed over the classes.
    pub fn stats(&self) -> Stats {
        let mut sum = Stats::default();
        self.class_stats().for_each(|class| sum.add(&class.stats));
        gather::complete(self.handle, sum)
    }

    /// The figures of each class that has been used. Each is read when the iterator gets to it.
    pub fn class_stats(&self) -> impl Iterator<Item = ClassStats> + '_ {
        self.check_exists();
        gather::classes(self.handle)
    }

    /// The figures that are cheap to read.
    pub fn totals(&self) -> Totals {
        self.check_exists();
        let mut totals = gather::no_totals();
        gather::add_totals(self.handle, &mut totals);
        totals
    }

    /// Like [`stats::write`](write()), for this heap alone.
    ///
    /// # Errors
    /// Any error from `out`.
    pub fn write_stats(&self, out: &mut dyn fmt::Write, format: Format) -> fmt::Result {
        self.check_exists();
        write::write(out, format, |handle| handle == self.handle)
    }
}
