//! What `/proc` says about the memory of this process.

use core::ffi::CStr;
use core::ops::Range;

use super::file::Descriptor;
use super::probe;
use crate::sys::{MappedVec, page_size};

/// A line of `/proc/self/maps`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mapping {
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

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ').filter(|field| !field.is_empty());
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let &[read, write, _, sharing] = fields.next()? else { return None };
        let backing = match fields.nth(3).unwrap_or_default() {
            b"[stack]" => Backing::FirstStack,
            b"" | b"[heap]" | b"/dev/zero" => Backing::Anonymous,
            name if name.starts_with(b"[anon") => Backing::Anonymous,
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
pub(crate) fn mappings() -> Option<MappedVec<Mapping>> {
    // The first is empty once the first thread has ended, and emulators provide only the first.
    read_mappings(c"/proc/self/maps").or_else(|| read_mappings(c"/proc/thread-self/maps"))
}

fn read_mappings(path: &CStr) -> Option<MappedVec<Mapping>> {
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
                mappings.push(Mapping::parse(line.get(..core::mem::take(&mut used))?)?)?;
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

const PRESENT_OR_SWAPPED: u64 = 3 << 62;
const OF_A_FILE: u64 = 1 << 61;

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
        const BATCH: usize = 256;
        let page = page_size();
        let (mut entries, end) = ([0; 8 * BATCH], range.end.div_ceil(page));
        for first in (range.start / page..end).step_by(BATCH) {
            let entries = &mut entries[..8 * (end - first).min(BATCH)];
            if self.0.and_then(|file| file.read_at(entries, 8 * first).ok()) != Some(entries.len())
            {
                entries.as_chunks_mut().0.fill(PRESENT_OR_SWAPPED.to_ne_bytes());
            }
            for (index, &entry) in entries.as_chunks().0.iter().enumerate() {
                let (entry, start) = (u64::from_ne_bytes(entry), (first + index) * page);
                if entry & PRESENT_OR_SWAPPED != 0
                    && (shared || entry & OF_A_FILE == 0)
                    && !skip(start)
                    && probe::is_readable(start)
                {
                    visit(start.max(range.start)..(start + page).min(range.end));
                }
            }
        }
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
        let mapping = Mapping::parse(line.as_bytes()).unwrap();
        assert_eq!((mapping.start, mapping.end, mapping.shared), (0x7f00, 0x8f00, true));
        mapping.backing
    };
    assert_eq!(backing("/dev/zero (deleted)"), Backing::Anonymous);
    assert_eq!(backing("[anon: glibc: malloc]"), Backing::Anonymous);
    assert_eq!(backing("/a b/[stack]"), Backing::File);
    assert_eq!(backing("/dev/dri/card0"), Backing::Device);
    assert_eq!(backing("[vvar]"), Backing::Device);
}
