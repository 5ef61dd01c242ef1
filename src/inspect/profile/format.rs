//! The text of a profile, as `docs/profiling.md` specifies it.

use core::fmt::{self, Write};

use super::ledger::Site;
use super::table::Table;
use crate::inspect::os::{clock, identity};
use crate::inspect::stack::{self, StackId};
use crate::inspect::text::Escaped;
use crate::sync::{AtomicU64, Relaxed};
use crate::sys::MappedVec;

/// When this copy of the allocator started, in nanoseconds since the Unix epoch.
pub(super) static STARTED: AtomicU64 = AtomicU64::new(0);

/// The profile at one moment.
pub(super) struct Snapshot {
    pub(super) sites: MappedVec<(StackId, Site)>,
    pub(super) interval: usize,
    pub(super) lost: u64,
}

const FNV_BASIS: u64 = 0xcbf2_9ce4_8422_2325;

/// A step of 64-bit FNV-1a.
fn fnv(hash: u64, byte: &u8) -> u64 {
    (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
}

/// Passes text on, and sums all of it but white space, which editors and mail change.
struct Summed<'a> {
    out: &'a mut dyn Write,
    checksum: u64,
}

impl Write for Summed<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let visible = text.as_bytes().iter().filter(|&&byte| byte > b' ');
        self.checksum = visible.fold(self.checksum, fnv);
        self.out.write_str(text)
    }
}

/// All that comes before the time at which the allocator started.
pub(super) fn write_start(out: &mut dyn Write) -> fmt::Result {
    write!(out, "slimguard profile 1\npid {}\nstarted ", identity::process_id())
}

impl Snapshot {
    pub(super) fn write(&self, out: &mut dyn Write) -> fmt::Result {
        let Self { sites, interval, lost } = self;
        let (started, time) = (STARTED.load(Relaxed), clock::calendar());
        let out = &mut Summed { out, checksum: FNV_BASIS };
        write_start(out)?;
        writeln!(out, "{started}\ntime {time}\ninterval {interval}\nlost {lost}")?;
        let mut modules = Table::new();
        sites.iter().try_for_each(|(stack, site)| write_stack(out, &mut modules, *stack, site))?;
        writeln!(out.out, "end {:016x}", out.checksum)
    }
}

/// Writes a stack's line, after those of any modules that are new. They are numbered from 1.
fn write_stack(
    out: &mut dyn Write,
    modules: &mut Table<usize>,
    stack: StackId,
    site: &Site,
) -> fmt::Result {
    let mut frames = [(0, 0); stack::MAX_DEPTH];
    for (frame, location) in frames.iter_mut().zip(stack::locations(stack)) {
        *frame = (0, location.offset());
        let Some(module) = location.module else { continue };
        let next = modules.len() + 1;
        let key = module.path.iter().chain(module.build_id).fold(FNV_BASIS, fnv) | 1;
        let number = modules.entry(key).ok_or(fmt::Error)?;
        if *number == 0 {
            *number = next;
            write!(out, "module {next} {}", if module.build_id.is_empty() { "-" } else { "" })?;
            module.build_id.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
            writeln!(out, " \"{}\"", Escaped(module.path))?;
        }
        frame.0 = *number;
    }
    out.write_str("stack")?;
    for amount in [site.live, site.peak, site.allocated] {
        write!(out, " {} {}", amount.bytes, amount.blocks)?;
    }
    for (module, offset) in frames.iter().take(stack::frames(stack).len()) {
        write!(out, " {module}+{offset:x}")?;
    }
    out.write_str("\n")
}
