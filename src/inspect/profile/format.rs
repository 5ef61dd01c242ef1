//! The text of a profile, as `docs/profiling.md` specifies it.

use core::fmt::{self, Write};

use super::origin::{self, STARTED};
use super::samples::Site;
use crate::inspect::stack::{self, KnownModule, ModuleSet, StackId};
use crate::loader::module;
use crate::log::Escaped;
use crate::os::{clock, identity};
use crate::sync::Relaxed;
use crate::sys::MappedVec;

/// Six amounts, and for each frame a module's number and an offset, each after its separator.
const LINE_BYTES: usize = 6 * 21 + stack::MAX_DEPTH * (6 + 17);

const FNV_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01b3;

/// The profile at one moment.
pub(super) struct Snapshot {
    pub(super) sites: MappedVec<(StackId, Site)>,
    pub(super) interval: usize,
    pub(super) lost: u64,
}

/// Passes text on, and sums all of it but white space, which editors and mail change.
struct Summed<'a> {
    out: &'a mut dyn Write,
    checksum: u64,
}

impl Write for Summed<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let visible = text.as_bytes().iter().filter(|&&byte| byte > b' ');
        let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
        self.checksum = visible.fold(self.checksum, step);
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
        writeln!(out, "program \"{}\"", Escaped(module::executable()))?;
        let mut modules = ModuleSet::new();
        let locations = sites.iter().flat_map(|(stack, _)| stack::locations(*stack));
        locations.filter_map(|location| location.module).for_each(|module| modules.insert(module));
        modules.iter().try_for_each(|module| write_module(out, module))?;
        sites.iter().try_for_each(|(stack, site)| write_stack(out, *stack, site))?;
        writeln!(out.out, "end {:016x}", out.checksum)
    }
}

fn write_module(out: &mut dyn Write, module: &KnownModule) -> fmt::Result {
    let none = if module.build_id.is_empty() { "-" } else { "" };
    write!(out, "module {} {} {none}", module.id.number(), module.seen.0)?;
    module.build_id.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
    let directory = origin::directory_of(module.path);
    writeln!(out, " \"{}{}\"", Escaped(directory), Escaped(module.path))
}

/// Frames are most of a profile, and `write!` would take several times as long over them.
#[inline(never)]
fn write_stack(out: &mut dyn Write, stack: StackId, site: &Site) -> fmt::Result {
    let mut line = Line { bytes: [0; LINE_BYTES], len: 0 };
    for amount in [site.live, site.peak, site.allocated] {
        line.push::<10>(b' ', amount.bytes)?;
        line.push::<10>(b' ', amount.blocks)?;
    }
    for location in stack::locations(stack) {
        line.push::<10>(b' ', location.module.map_or(0, |module| module.id.number()) as u64)?;
        line.push::<16>(b'+', location.offset() as u64)?;
    }
    let text = line.bytes.get(..line.len).and_then(|bytes| str::from_utf8(bytes).ok());
    writeln!(out, "stack{}", text.ok_or(fmt::Error)?)
}

struct Line {
    bytes: [u8; LINE_BYTES],
    len: usize,
}

impl Line {
    fn push<const RADIX: u64>(&mut self, separator: u8, mut number: u64) -> fmt::Result {
        let log = match RADIX {
            10 => (number | 1).ilog10(),
            _ => (number | 1).ilog2() / RADIX.ilog2(),
        };
        let field = self.len..self.len + 2 + log as usize;
        self.len = field.end;
        let Some([first, digits @ ..]) = self.bytes.get_mut(field) else { return Err(fmt::Error) };
        *first = separator;
        for digit in digits.iter_mut().rev() {
            *digit = b"0123456789abcdef"[(number % RADIX) as usize];
            number /= RADIX;
        }
        Ok(())
    }
}
