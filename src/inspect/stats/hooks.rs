//! Statistics that the program didn't call for: at exit, and on a signal.

use core::cmp::Reverse;
use core::fmt::{self, Write};

use super::write::{self, for_each_heap};
use crate::inspect::report;
use crate::inspect::stack::{self, StackId};
use crate::inspect::view::figures::Format;
use crate::inspect::view::{self, Handle};
use crate::log::{Escaped, Message, Plural};
use crate::os::identity;
use crate::sys::{GOLDEN, MappedVec};

/// The groups of live blocks that are told apart, and those that are shown, for each heap.
const GROUPS: usize = 1 << 14;
const GROUPS_SHOWN: usize = 50;

/// `stats=on` in the default heap covers all heaps.
pub(in crate::inspect) fn exiting(may_wait: bool) {
    let asks = |id| view::options(id).is_some_and(|options| options.stats);
    let wanted = |handle: Handle| asks(0) || asks(handle.0 as u32);
    if may_wait && view::handles().any(wanted) {
        let _ = write::write(&mut Message::new(), Format::Text, wanted);
    }
}

/// Writes what `stats_signal` asks for.
#[inline(never)]
pub(in crate::inspect) fn on_request() {
    let out = &mut Message::new();
    let _ = write::write(out, Format::Text, |_| true).and_then(|()| write_live_blocks(out));
}

/// The live blocks from one stack or, where that was not recorded, of one size.
#[derive(Clone, Copy)]
struct Group {
    stack: StackId,
    size: usize,
    blocks: usize,
    bytes: usize,
}

impl Group {
    const EMPTY: Self = Self { stack: StackId::NONE, size: 0, blocks: 0, bytes: 0 };

    fn add(&mut self, blocks: usize, bytes: usize) {
        self.blocks += blocks;
        self.bytes += bytes;
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", Plural(self.bytes, "byte"), Plural(self.blocks, "block"))
    }
}

/// Fills a hash table with a heap's groups, largest first, and returns what found no room.
fn group(handle: Handle, table: &mut [Group]) -> Group {
    let mut rest = Group::EMPTY;
    table.fill(Group::EMPTY);
    view::for_each_block(handle, |block| {
        let stack = block.history.allocated_at;
        let size = if stack == StackId::NONE { block.size } else { 0 };
        let hash = (size ^ (stack.0 as usize) << 32).wrapping_mul(GOLDEN) >> 48;
        let mut nearby = (0..16).filter_map(|step| (hash + step).checked_rem(table.len()));
        let fits = |group: &Group| group.blocks == 0 || (group.stack, group.size) == (stack, size);
        let group = nearby.find(|&at| fits(&table[at])).map_or(&mut rest, |at| &mut table[at]);
        (group.stack, group.size) = (stack, size);
        group.add(1, block.size);
    });
    table.sort_unstable_by_key(|group| Reverse((group.bytes, group.blocks)));
    rest
}

fn write_live_blocks(out: &mut dyn Write) -> fmt::Result {
    // Without memory the table is empty, and all blocks are "other".
    let mut table = MappedVec::<Group>::new();
    let _ =
        table.reserve(GROUPS).and_then(|()| (0..GROUPS).try_for_each(|_| table.push(Group::EMPTY)));
    let pid = identity::process_id();
    let mut footer = report::Footer::new();
    writeln!(out, "slimguard: live blocks (pid {pid})")?;
    for_each_heap(|handle, name| {
        let (mut rest, name) = (group(handle, &mut table), Escaped(name.as_bytes()));
        for (rank, group) in table.iter().take_while(|group| group.blocks > 0).enumerate() {
            if rank >= GROUPS_SHOWN {
                rest.add(group.blocks, group.bytes);
            } else if group.stack == StackId::NONE {
                writeln!(out, "    {group} of {}, heap \"{name}\"", Plural(group.size, "byte"))?;
            } else {
                writeln!(out, "    {group}, heap \"{name}\", allocated at:")?;
                report::write_frames(out, stack::locations(group.stack))?;
                footer.add(stack::locations(group.stack));
            }
        }
        if rest.blocks == 0 {
            Ok(())
        } else {
            writeln!(out, "    {rest} of other groups, heap \"{name}\"")
        }
    })?;
    writeln!(out, "{footer}slimguard: end of live blocks (pid {pid})")
}
