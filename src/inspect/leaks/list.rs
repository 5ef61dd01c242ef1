//! Blocks grouped by heap and stack.

use core::cmp::Reverse;
use core::fmt::{self, Write};

use super::census::{Census, Occupant};
use crate::HeapId;
use crate::inspect::Stack;
use crate::inspect::report::Footer;
use crate::inspect::stack::{self, KnownModule};
use crate::inspect::view::{self, Handle, Name};
use crate::log::{Escaped, Message, Plural};
use crate::os::identity;
use crate::sys::{MappedVec, Untrusted, process};

/// How the file names of libc's parts and of the loader begin.
const SYSTEM_MODULES: [&str; 9] =
    ["libc.", "libc-", "ld-", "ld.", "ld64.", "libpthread", "libdl", "libresolv", "libnss_"];

/// A list of blocks by call site, largest first. It is in no heap, and keeps no block alive.
///
/// It displays as a line for each site, followed by its stack.
pub struct Leaks {
    groups: MappedVec<Group>,
    /// The blocks of each group are adjacent.
    addresses: MappedVec<usize>,
    are_lost: bool,
}

#[derive(Clone, Copy)]
struct Group {
    heap: Handle,
    name: Name,
    stack: Stack,
    bytes: usize,
    first: usize,
    count: usize,
}

/// The blocks that one stack allocated in one heap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Site<'a> {
    /// The sum of their sizes.
    pub bytes: usize,
    /// Their addresses.
    pub blocks: &'a [usize],
    /// Their heap.
    pub heap: HeapId,
    /// The name of their heap.
    pub heap_name: &'a str,
    /// Where they were allocated, or last reallocated.
    pub stack: Stack,
}

impl Site<'_> {
    pub(super) fn write(&self, out: &mut dyn Write, state: &str) -> fmt::Result {
        let (amount, stack) = (Amount(self.bytes, self.blocks.len()), self.stack);
        let heap = Escaped(self.heap_name.as_bytes());
        write!(out, "    {amount} {state}, heap \"{heap}\", allocated at:\n{stack}")
    }
}

impl Group {
    fn site<'a>(&'a self, addresses: &'a [usize]) -> Site<'a> {
        let blocks = addresses.get(self.first..self.first + self.count).unwrap_or_default();
        let (heap, heap_name) = (HeapId(self.heap), self.name.as_str());
        Site { bytes: self.bytes, blocks, heap, heap_name, stack: self.stack }
    }
}

impl Leaks {
    pub(super) fn new(
        Census(mut entries): Census,
        wanted: impl FnMut(&Occupant) -> bool,
        are_lost: bool,
    ) -> Option<Self> {
        entries.retain(wanted);
        entries.sort_unstable_by_key(|entry| (entry.heap, entry.stack));
        let mut list = Self { groups: MappedVec::new(), addresses: MappedVec::new(), are_lost };
        list.addresses.reserve(entries.len())?;
        for same in entries.chunk_by(|a, b| (a.heap, a.stack) == (b.heap, b.stack)) {
            let Occupant { heap, stack, .. } = *same.first()?;
            list.groups.push(Group {
                heap: view::handle_of(heap),
                name: view::name(heap)?,
                stack: Stack(stack),
                bytes: same.iter().map(|entry| entry.size).sum(),
                first: list.addresses.len(),
                count: same.len(),
            })?;
            same.iter().try_for_each(|entry| list.addresses.push(entry.address))?;
        }
        list.groups
            .sort_unstable_by_key(|group| (Reverse((group.bytes, group.count)), group.first));
        Some(list)
    }

    /// The sites, largest first.
    pub fn sites(&self) -> impl ExactSizeIterator<Item = Site<'_>> {
        self.groups.iter().map(|group| group.site(&self.addresses))
    }

    /// The sum of the sizes of all the blocks.
    pub fn bytes(&self) -> usize {
        self.sites().map(|site| site.bytes).sum()
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.sites().map(|site| site.blocks.len()).sum()
    }

    /// Keeps only the sites that `keep` accepts, such as those of one heap.
    pub fn retain(&mut self, mut keep: impl FnMut(&Site<'_>) -> bool) {
        self.groups.retain(|group| keep(&group.site(&self.addresses)));
    }

    /// Writes the list to standard error, or to the file of the `log` option.
    pub fn log(&self) {
        let (kind, pid) = (if self.are_lost { "lost" } else { "live" }, identity::process_id());
        let (total, footer) = (Amount(self.bytes(), self.blocks()), self.footer());
        let _ =
            write!(Message::new(), "slimguard: {kind} blocks (pid {pid}): {total}\n{self}{footer}");
    }

    pub(super) fn footer(&self) -> Footer {
        let mut footer = Footer::new();
        self.sites().for_each(|site| footer.add(stack::locations(site.stack.0)));
        footer
    }

    /// Frees the blocks without running any destructor, and returns how many it freed.
    ///
    /// libc and the loader keep blocks for their own use. So unless a search found it lost, a
    /// block is left alone if one of them allocated it, or if its call site is unknown.
    ///
    /// # Safety
    /// Nothing has freed or reallocated a listed block since the list was made, and nothing will
    /// use or free one again. That includes `std`, whose buffer for standard output is a block.
    pub unsafe fn free(self) -> usize {
        let mut freed = 0;
        for site in self.sites().filter(|site| self.are_lost || !may_be_the_systems(site.stack)) {
            for &address in site.blocks {
                // SAFETY: as the caller promised.
                freed += usize::from(view::free(unsafe { Untrusted::new(address as *mut u8) }));
            }
        }
        freed
    }
}

fn may_be_the_systems(stack: Stack) -> bool {
    // Linked statically, a libc that calls us can't be told from the program.
    let is_merged = cfg!(feature = "initial-exec") && process::auxiliary_value(libc::AT_BASE) == 0;
    let is_system = |module: &KnownModule| {
        let name = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        SYSTEM_MODULES.iter().any(|start| name.starts_with(start.as_bytes()))
    };
    is_merged || stack::locations(stack.0).next().is_none_or(|at| at.module.is_some_and(is_system))
}

impl fmt::Display for Leaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.are_lost { "lost" } else { "live" };
        self.sites().try_for_each(|site| site.write(f, state))
    }
}

impl fmt::Debug for Leaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sites()).finish()
    }
}

/// Bytes and blocks.
pub(super) struct Amount(pub(super) usize, pub(super) usize);

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", Plural(self.0, "byte"), Plural(self.1, "block"))
    }
}
