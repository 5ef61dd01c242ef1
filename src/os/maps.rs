//! What `/proc` says about the memory of this process.

use core::ffi::CStr;
use core::ops::Range;

use super::file::Descriptor;
use super::probe;
use super::sandbox::call;
use crate::sys::{MappedVec, page_size};

/// A line of `/proc/self/maps`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MapsLine {
    pub(crate) start: usize,
    pub(crate) end: usize,
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    pub(crate) shared: bool,
    pub(crate) backing: Backing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Backing {
    #[default]
    Anonymous,
    FirstStack,
    File,
    /// Reading it may have effects.
    Device,
}

/// How the names begin that the kernel gives to memory with no file on any disk.
const NAMED_MEMORY: [&[u8]; 4] = [b"[anon", b"/SYSV", b"/memfd:", b"/anon_hugepage"];

impl MapsLine {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ').filter(|field| !field.is_empty());
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let &[read, write, _, sharing] = fields.next()? else { return None };
        let backing = match fields.nth(3).unwrap_or_default() {
            b"[stack]" => Backing::FirstStack,
            b"" | b"[heap]" | b"/dev/zero" => Backing::Anonymous,
            name if NAMED_MEMORY.iter().any(|start| name.starts_with(start)) => Backing::Anonymous,
            name if name.starts_with(b"/") && !name.starts_with(b"/dev/") => Backing::File,
            name if name.starts_with(b"/dev/shm/") => Backing::File,
            _ => Backing::Device,
        };
        let [start, end] = [start, end].map(|text| usize::from_str_radix(text, 16).ok());
        let (readable, writable, shared) = (read == b'r', write == b'w', sharing == b's');
        Some(Self { start: start?, end: end?, readable, writable, shared, backing })
    }
}

/// The mappings in the order of their addresses.
pub(crate) fn mappings() -> Option<MappedVec<MapsLine>> {
    // The first is empty once the first thread has ended, and emulators provide only the first.
    read_mappings(c"/proc/self/maps").or_else(|| read_mappings(c"/proc/thread-self/maps"))
}

fn read_mappings(path: &CStr) -> Option<MappedVec<MapsLine>> {
    let file = Descriptor::open(path, libc::O_RDONLY).ok()?;
    let (mut mappings, mut buffer) = (MappedVec::new(), [0; 2048]);
    // The start of a name is enough.
    let (mut line, mut used) = ([0; 128], 0);
    let mut read = || loop {
        let len = file.read(&mut buffer).ok()?;
        if len == 0 {
            return Some(());
        }
        for &byte in buffer.get(..len)? {
            if byte == b'\n' {
                mappings.push(MapsLine::parse(line.get(..core::mem::take(&mut used))?)?)?;
            } else if let Some(next) = line.get_mut(used) {
                *next = byte;
                used += 1;
            }
        }
    };
    let result = read();
    file.close();
    result.and((!mappings.is_empty()).then_some(mappings))
}

/// Finds the pages that the process has written to, so that a search can skip the rest of a
/// large and sparse mapping.
pub(crate) struct Pages(Option<Descriptor>);

/// The pages that the kernel is asked about at once.
const BATCH: usize = 256;
const PRESENT_OR_SWAPPED: u64 = 3 << 62;
const OF_A_FILE: u64 = 1 << 61;
/// A guard region shows as swapped out, and since Linux 6.15 has a bit of its own too.
const MAY_BE_A_GUARD: u64 = 1 << 62;
const IS_A_GUARD: u64 = 1 << 58;

impl Pages {
    pub(crate) fn open() -> Self {
        Self(Descriptor::open(c"/proc/thread-self/pagemap", libc::O_RDONLY).ok())
    }

    /// Whether pages that were never written are really left out.
    pub(crate) fn is_selective(&self) -> bool {
        self.0.is_some()
    }

    /// Shows `visit` each readable part of `range` that may have been written, a page at a time,
    /// except the pages that `skip` picks.
    pub(crate) fn visit(
        &self,
        range: Range<usize>,
        shared: bool,
        skip: impl Fn(usize) -> bool,
        mut visit: impl FnMut(Range<usize>),
    ) {
        let mut visit_page = |start: usize| {
            if !skip(start) && probe::is_readable(start) {
                visit(start.max(range.start)..(start + page_size()).min(range.end));
            }
        };
        if shared {
            return for_each_resident(range.clone(), visit_page);
        }
        self.for_each_entry(range.clone(), |start, entry| {
            if entry & PRESENT_OR_SWAPPED != 0 && entry & (OF_A_FILE | IS_A_GUARD) == 0 {
                visit_page(start);
            }
        });
    }

    /// Shows `visit` the parts of a readable mapping between its guard regions, empty ones too, and
    /// whether each follows a guard. The pages that `skip` picks are not taken for guards.
    pub(crate) fn split_at_guards(
        &self,
        range: Range<usize>,
        skip: impl Fn(usize) -> bool,
        mut visit: impl FnMut(Range<usize>, bool),
    ) {
        let mut start = range.start;
        self.for_each_entry(range.clone(), |page, entry| {
            let is_guard = || entry & IS_A_GUARD != 0 || !probe::is_readable(page);
            if entry & (MAY_BE_A_GUARD | IS_A_GUARD) != 0 && !skip(page) && is_guard() {
                visit(start..page, start != range.start);
                start = page + page_size();
            }
        });
        visit(start..range.end, start != range.start);
    }

    /// Shows `visit` the address and the flags of each page.
    #[inline(never)]
    fn for_each_entry(&self, range: Range<usize>, mut visit: impl FnMut(usize, u64)) {
        let mut entries = [0; 8 * BATCH];
        for (first, count) in batches(range) {
            let entries = &mut entries[..8 * count];
            if self.0.and_then(|file| file.read_at(entries, 8 * first).ok()) != Some(entries.len())
            {
                entries.as_chunks_mut().0.fill(PRESENT_OR_SWAPPED.to_ne_bytes());
            }
            for (index, &entry) in entries.as_chunks().0.iter().enumerate() {
                visit((first + index) * page_size(), u64::from_ne_bytes(entry));
            }
        }
    }
}

/// The number of the first page of each batch, and how many it has.
fn batches(range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    let pages = range.start / page_size()..range.end.div_ceil(page_size());
    pages.clone().step_by(BATCH).map(move |first| (first, (pages.end - first).min(BATCH)))
}

/// Shows `visit` the pages of shared memory that exist. This process's page tables may lack them:
/// `fork` doesn't copy their entries, and another process may have written them.
fn for_each_resident(range: Range<usize>, mut visit: impl FnMut(usize)) {
    for (first, count) in batches(range) {
        // If the call fails, all of them count.
        let mut resident = [1u8; BATCH];
        let (start, len) = (first * page_size(), count * page_size());
        // SAFETY: the kernel writes a byte for each page, of which there are at most `BATCH`.
        let _ = unsafe {
            call(libc::SYS_mincore, [start, len, resident.as_mut_ptr() as usize, 0, 0, 0])
        };
        let pages = (first..first + count).zip(resident);
        pages.filter(|(_, flags)| flags & 1 != 0).for_each(|(page, _)| visit(page * page_size()));
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Descriptor::close);
    }
}

#[test]
fn lines_are_classified_by_their_names() {
    let backing = |name| {
        let line = std::format!("7f00-8f00 rw-s 00000000 00:01 7     {name}");
        let mapping = MapsLine::parse(line.as_bytes()).unwrap();
        assert_eq!((mapping.start, mapping.end, mapping.shared), (0x7f00, 0x8f00, true));
        mapping.backing
    };
    assert_eq!(backing("/dev/zero (deleted)"), Backing::Anonymous);
    assert_eq!(backing("[anon: glibc: malloc]"), Backing::Anonymous);
    assert_eq!(backing("/SYSV00000000 (deleted)"), Backing::Anonymous);
    assert_eq!(backing("/a b/[stack]"), Backing::File);
    assert_eq!(backing("/dev/dri/card0"), Backing::Device);
    assert_eq!(backing("[vvar]"), Backing::Device);
}
