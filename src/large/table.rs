//! The records of large blocks, and the mappings that outlive them.
//!
//! A freed block's mapping is *held*, inaccessible, so that its address is not reused for a
//! while. Then it is unmapped, unless there are so many large blocks that the holes could use up
//! the process's mappings: it then stays *vacant* until a block of its length needs it.

use super::index::Index;
use super::mapping::Mapping;
use crate::block::Block;
use crate::record::State;
use crate::sys::MappedVec;

/// With more live blocks than this, mappings are short.
const CROWD: usize = 8192;
/// The most that is held back, in mappings and bytes, for ordinary blocks and for isolated ones.
const HELD: [(usize, usize); 2] = [(64, 32 << 20), (16_384, 256 << 20)];
pub(super) const LONGEST_HELD: usize = HELD[0].1;
/// Vacant mappings are sorted by length, four steps to each doubling.
const LENGTHS: usize = 4 * 48;

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) mapping: Mapping,
    /// Its state is `Unused` if the entry is not in use, or its mapping is vacant.
    pub(crate) block: Block,
    pub(crate) is_isolated: bool,
    /// The next entry of a chain, plus one.
    next: u32,
}

/// A list of entries, first in, first out.
#[derive(Clone, Copy)]
struct Chain {
    /// Positions plus one.
    first: u32,
    last: u32,
    count: usize,
    bytes: usize,
}

impl Chain {
    const EMPTY: Self = Self { first: 0, last: 0, count: 0, bytes: 0 };

    fn push(&mut self, entries: &mut [Entry], id: usize) {
        entries[id].next = 0;
        match self.count {
            0 => self.first = id as u32 + 1,
            _ => entries[self.last as usize - 1].next = id as u32 + 1,
        }
        self.last = id as u32 + 1;
        self.count += 1;
        self.bytes += entries[id].mapping.len;
    }

    fn pop(&mut self, entries: &[Entry]) -> Option<usize> {
        let id = (self.first as usize).checked_sub(1)?;
        self.first = entries[id].next;
        self.count -= 1;
        self.bytes -= entries[id].mapping.len;
        Some(id)
    }
}

pub(crate) struct Table {
    pub(crate) entries: MappedVec<Entry>,
    index: Index,
    unused: Chain,
    held: [Chain; 2],
    vacant: [Chain; LENGTHS],
    vacancies: usize,
    /// Ordinary and isolated blocks that are not yet held.
    pub(super) live: [usize; 2],
}

/// The number of the longest step that `len` reaches.
fn step_of(len: usize) -> usize {
    let shift = len.max(4).ilog2() as usize - 2;
    (4 * shift + (len >> shift) % 4) % LENGTHS
}

/// The shortest length of a step that has `len`.
pub(super) fn round_to_step(len: usize) -> usize {
    len.next_multiple_of(1 << (len.max(4).ilog2() - 2))
}

impl Table {
    pub(super) const fn new() -> Self {
        Self {
            entries: MappedVec::new(),
            index: Index::new(),
            unused: Chain::EMPTY,
            held: [Chain::EMPTY; 2],
            vacant: [Chain::EMPTY; LENGTHS],
            vacancies: 0,
            live: [0; 2],
        }
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.live[0] + self.live[1] + self.held[1].count > CROWD
    }

    /// The entry whose mapping has `address`.
    pub(crate) fn find(&self, address: usize) -> Option<(usize, Entry)> {
        self.index.get(address).and_then(|id| Some((id, *self.entries.get(id)?)))
    }

    /// Makes sure that a mapping can be moved and another added.
    pub(super) fn reserve(&mut self) -> Option<()> {
        self.entries.reserve(1).and(self.index.reserve())
    }

    pub(super) fn add(
        &mut self,
        mapping: Mapping,
        block: Block,
        is_isolated: bool,
    ) -> Option<usize> {
        let entry = Entry { mapping, block, is_isolated, next: 0 };
        let id = self.unused.pop(&self.entries).unwrap_or(self.entries.len());
        match self.entries.get_mut(id) {
            Some(unused) => *unused = entry,
            None => self.entries.push(entry)?,
        }
        self.index.set(mapping.range(), Some(id));
        self.live[usize::from(is_isolated)] += 1;
        Some(id)
    }

    /// Records a change to an entry's mapping. A change of range needs `reserve` first.
    pub(super) fn update(&mut self, id: usize, mapping: Mapping) {
        let old = core::mem::replace(&mut self.entries[id].mapping, mapping);
        if old.range() != mapping.range() {
            self.index.set(old.range(), None);
            self.index.set(mapping.range(), Some(id));
        }
    }

    /// Holds back the sealed mapping of a freed block.
    pub(super) fn hold(&mut self, id: usize) {
        let kind = usize::from(self.entries[id].is_isolated);
        self.live[kind] -= 1;
        self.held[kind].push(&mut self.entries, id);
    }

    /// Takes a mapping that is due to be unmapped, or with `all`, any that has no block.
    pub(super) fn take_due(&mut self, all: bool) -> Option<Mapping> {
        for (kind, (count, bytes)) in HELD.into_iter().enumerate() {
            while all || self.held[kind].count > count || self.held[kind].bytes > bytes {
                let Some(id) = self.held[kind].pop(&self.entries) else { break };
                if all || !self.is_crowded() {
                    return Some(self.remove(id));
                }
                self.entries[id].block.state = State::Unused;
                self.vacant[step_of(self.entries[id].mapping.len)].push(&mut self.entries, id);
                self.vacancies += 1;
            }
        }
        if self.vacancies == 0 || self.is_crowded() && !all {
            return None;
        }
        (0..LENGTHS).find_map(|step| self.take_from(step))
    }

    /// Takes a vacant mapping for a length that `round_to_step` gave.
    pub(super) fn take_vacant(&mut self, len: usize) -> Option<Mapping> {
        self.take_from(step_of(len))
    }

    fn take_from(&mut self, step: usize) -> Option<Mapping> {
        let id = self.vacant[step].pop(&self.entries)?;
        self.vacancies -= 1;
        Some(self.remove(id))
    }

    fn remove(&mut self, id: usize) -> Mapping {
        let mapping = core::mem::take(&mut self.entries[id].mapping);
        self.entries[id].block.state = State::Unused;
        self.index.set(mapping.range(), None);
        self.unused.push(&mut self.entries, id);
        mapping
    }
}
