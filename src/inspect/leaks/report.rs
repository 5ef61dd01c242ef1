//! The report of `docs/trace-format.md`, at exit and when a signal asks for it.

use core::fmt::{self, Write};

use super::census::{Census, Occupant, Verdict};
use super::error::Error;
use super::list::{Amount, Leaks, Site};
use super::{hints, search};
use crate::inspect::stack::{self, StackId};
use crate::inspect::{stats, view};
use crate::log::{Escaped, Message};
use crate::os::context::Context;
use crate::os::threads::{Saved, StillThread};
use crate::os::{identity, sandbox};
use crate::startup::{self, program};
use crate::sync::{AtomicBool, AtomicU32, Relaxed};
use crate::sys::MappedVec;

static REQUESTS: AtomicU32 = AtomicU32::new(0);
/// Whether the program has had its last report written before its exit.
static IS_FINISHED: AtomicBool = AtomicBool::new(false);

/// The heap and the stack, which make a group.
type GroupKey = (u32, StackId);

/// A block that is lost indirectly.
#[derive(Clone, Copy)]
struct Indirect {
    group: GroupKey,
    /// The group of the directly lost block that leads to it.
    through: GroupKey,
    size: usize,
}

fn wants_report(heap: u32) -> bool {
    view::options(heap).is_some_and(|options| options.leaks)
}

fn any_wants_report() -> bool {
    view::handles().any(|handle| wants_report(handle.0 as u32))
}

fn has_blocks() -> bool {
    let totals = stats::totals();
    totals.small_bytes + totals.large_blocks != 0
}

/// Whether a sandbox may kill the process for a search. If so, this says it.
fn is_forbidden() -> bool {
    let is_forbidden = !sandbox::allows(sandbox::SEARCH);
    if is_forbidden {
        write_failure(sandbox::FORBIDDEN.reason());
    }
    is_forbidden
}

/// Reports on the heaps that have `leaks=on`, if any has.
#[inline(never)]
pub(in crate::inspect) fn at_exit(stack: usize, may_wait: bool) {
    if IS_FINISHED.load(Relaxed) || !any_wants_report() || is_forbidden() {
        return;
    }
    if !may_wait {
        return write_failure("exit interrupted the allocator");
    }
    // Such a program may still have blocks here, from `operator new` or a named heap.
    if startup::IS_UNSERVED.load(Relaxed) && !has_blocks() {
        return write_failure("the program is not served");
    }
    let me = stack::exit::caller(stack).unwrap_or(StillThread::this(stack, Saved::OnStack));
    write(search::run(me), None, wants_report);
}

/// Reports on the heaps that have `leaks=on`, or on all if none has.
pub(in crate::inspect) fn on_request(context: Option<Context>) {
    if is_forbidden() {
        return;
    }
    let census = stack::below_the_program(|stack| {
        search::run(
            context.map_or(StillThread::this(stack, Saved::OnStack), StillThread::interrupted),
        )
    });
    write(census, Some(next_request()), if any_wants_report() { wants_report } else { |_| true });
}

/// Reports now on the heaps that have `leaks=on`, if any has, and returns whether anything is lost. One that
/// `is_last` takes the place of the report at exit.
pub fn check_now(is_last: bool) -> bool {
    if is_last && IS_FINISHED.swap(true, Relaxed) || !any_wants_report() || is_forbidden() {
        return false;
    }
    let census =
        stack::below_the_program(|stack| search::run(StillThread::this(stack, Saved::OnStack)));
    write(census, (!is_last).then(next_request), wants_report)
}

fn next_request() -> u32 {
    REQUESTS.fetch_add(1, Relaxed).wrapping_add(1)
}

/// Returns whether anything is lost.
#[inline(never)]
fn write(census: Result<Census, Error>, request: Option<u32>, is_wanted: fn(u32) -> bool) -> bool {
    let report = census.and_then(|census| Report::new(census, is_wanted).ok_or(Error::OutOfMemory));
    let Ok(report) = report.inspect_err(|error| write_failure(error)) else { return false };
    let has_leaks = report.lost.blocks() != 0;
    let suppressions = if has_leaks { hints::suppressions() } else { &[] };
    let _ = report.write(&mut Message::new(), request, suppressions);
    has_leaks
}

fn write_failure(reason: impl fmt::Display) {
    let pid = identity::process_id();
    let _ = writeln!(Message::new(), "slimguard: can't look for leaks (pid {pid}): {reason}");
}

struct Report {
    lost: Leaks,
    reachable: Amount,
    /// In the order of their keys.
    indirect: MappedVec<Indirect>,
    /// Each group's place in `lost`, counted from 1, in the order of the keys.
    numbers: MappedVec<(GroupKey, usize)>,
}

fn key_of(site: &Site<'_>) -> GroupKey {
    (site.heap.0.0 as u32, site.stack.0)
}

impl Report {
    fn new(census: Census, is_wanted: fn(u32) -> bool) -> Option<Self> {
        // Asking takes a lock, and most blocks are in the same heap as the one before.
        let mut last = None;
        let mut is_wanted = |entry: &Occupant| {
            let known = last.filter(|&(heap, _)| heap == entry.heap);
            last.insert(known.unwrap_or_else(|| (entry.heap, is_wanted(entry.heap)))).1
        };
        let (mut reachable, mut indirect) = (Amount(0, 0), MappedVec::new());
        for (index, entry) in census.0.iter().enumerate().filter(|(_, entry)| is_wanted(entry)) {
            match entry.verdict {
                Verdict::Reached | Verdict::Kept => {
                    reachable = Amount(reachable.0 + entry.size, reachable.1 + 1)
                }
                Verdict::Lost(direct) if direct as usize != index => {
                    let direct = census.0.get(direct as usize)?;
                    let (group, through) = ((entry.heap, entry.stack), (direct.heap, direct.stack));
                    indirect.push(Indirect { group, through, size: entry.size })?;
                }
                _ => {}
            }
        }
        indirect.sort_unstable_by_key(|block| (block.group, block.through));
        let is_listed = |e: &Occupant| matches!(e.verdict, Verdict::Lost(_)) && is_wanted(e);
        let (lost, mut numbers) = (Leaks::new(census, is_listed, true)?, MappedVec::new());
        lost.sites().zip(1..).try_for_each(|(site, n)| numbers.push((key_of(&site), n)))?;
        numbers.sort_unstable();
        Some(Self { lost, reachable, indirect, numbers })
    }

    fn write(&self, out: &mut dyn Write, request: Option<u32>, suppressions: &[u8]) -> fmt::Result {
        let pid = identity::process_id();
        writeln!(out, "slimguard: leak report (pid {pid})")?;
        writeln!(out, "    lost: {}", Amount(self.lost.bytes(), self.lost.blocks()))?;
        writeln!(out, "    still reachable: {}", self.reachable)?;
        if let Some(number) = request {
            writeln!(out, "    request: {number}")?;
        }
        program::write_command(out)?;
        let lines = suppressions.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        for line in lines.filter(|line| line.starts_with(b"leak:")) {
            writeln!(out, "    suppression: {}", Escaped(line))?;
        }
        for site in self.lost.sites() {
            site.write(out, "lost")?;
            self.write_indirect(out, key_of(&site))?;
        }
        writeln!(out, "{}slimguard: end of leak report (pid {pid})", self.lost.footer())
    }

    fn write_indirect(&self, out: &mut dyn Write, group: GroupKey) -> fmt::Result {
        let start = self.indirect.partition_point(|block| block.group < group);
        let end = self.indirect.partition_point(|block| block.group <= group);
        let blocks = self.indirect.get(start..end).unwrap_or_default();
        for same in blocks.chunk_by(|a, b| a.through == b.through) {
            // What leads to them may be in a heap that is not reported on.
            let found = self.numbers.binary_search_by_key(&same[0].through, |&(key, _)| key);
            if let Some((_, number)) = found.ok().and_then(|at| self.numbers.get(at)) {
                let amount = Amount(same.iter().map(|block| block.size).sum(), same.len());
                writeln!(out, "      indirect: {amount}, through group {number}")?;
            }
        }
        Ok(())
    }
}
