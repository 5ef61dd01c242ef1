//! Checks the allocator's own data against its invariants, the system and the model.
//!
//! `heap`, `small` and `large` each have the part that needs their private fields.

use core::hash::{Hash, Hasher};
use core::ops::Range;
use std::collections::BTreeMap;
use std::hash::DefaultHasher;
use std::vec::Vec;

use super::contents;
use super::model::Model;
use super::system::system;
use crate::block::Block;
use crate::heap::{self, check, registry::Handle};
use crate::record::State;
use crate::region::page_map;
use crate::{large, sys};

/// What a walk of all heaps finds.
#[derive(Default)]
pub(crate) struct Census {
    /// The size and the heap's handle of each live block.
    blocks: BTreeMap<usize, (usize, u64)>,
    /// Every mapping that is kept for blocks, with its guards.
    pub(crate) mappings: Vec<Range<usize>>,
    /// Where records and other metadata were seen.
    pub(crate) metadata: Vec<usize>,
    /// The ranges that records say are zero.
    pub(crate) wiped: Vec<Range<usize>>,
    /// The splits of mappings that should be charged to the budget.
    pub(crate) splits: usize,
    digest: DefaultHasher,
}

impl Census {
    pub(crate) fn add_block(&mut self, block: &Block) {
        let known = self.blocks.insert(block.address, (block.size, Handle::of(block.heap).0));
        assert_eq!(known, None, "two records for one block");
    }

    /// Adds to the digest that shows whether anything changed.
    pub(crate) fn note(&mut self, fact: impl Hash) {
        fact.hash(&mut self.digest);
    }
}

/// Whether every guard that was asked for was granted.
pub(crate) fn guards_are_complete() -> bool {
    sys::guard::skipped() == 0
}

pub(super) fn is_small(address: usize) -> bool {
    page_map::lookup(address).is_some_and(|region| region.contains(address))
}

/// Whether the allocator still remembers a freed block here, of a heap that exists.
pub(super) fn is_freed(address: usize) -> bool {
    check::block_near(address).is_some_and(|block| {
        let is_freed = matches!(block.state, State::Wiped | State::Dirty);
        is_freed && block.address == address && block.heap != heap::registry::DESTROYED
    })
}

/// Panics at the first broken invariant. Otherwise returns a digest of every slot's state and place.
pub(super) fn audit(model: &Model) -> u64 {
    let mut census = Census::default();
    let threads = model.waiting.iter().copied().chain([heap::audit::this_thread()]);
    large::audit::audit(&mut census);
    heap::audit::audit(threads, &mut census);

    let handle = |heap: usize| model.heaps[heap].unwrap().handle;
    let expected = model.blocks.iter().map(|(&at, live)| (at, (live.size, handle(live.heap))));
    let difference = expected.zip(&census.blocks).find(|(a, b)| (&a.0, &a.1) != *b);
    assert_eq!(difference, None, "the model and the records disagree");
    assert_eq!(model.blocks.len(), census.blocks.len(), "live blocks in the model and the records");
    model.blocks.keys().for_each(|&block| model.expect_contents(block));
    for range in &census.wiped {
        let is_wiped = contents::is_blank(range.start, range.len());
        assert!(is_wiped || model.harm.has_stray_write(range.clone()), "{range:x?} is not wiped");
    }
    assert_eq!(sys::guard::splits(), census.splits, "the budget of mappings");
    audit_address_space(&mut census);
    census.digest.finish()
}

/// Mappings for blocks are disjoint, and together with the metadata they are all that is mapped.
fn audit_address_space(census: &mut Census) {
    let (mappings, system) = (&mut census.mappings, system());
    mappings.sort_by_key(|mapping| mapping.start);
    assert!(mappings.windows(2).all(|pair| pair[0].end <= pair[1].start), "mappings overlap");
    assert!(mappings.iter().all(|mapping| system.is_mapped(mapping.clone())), "a mapping is gone");
    for &address in &census.metadata {
        let after = mappings.partition_point(|mapping| mapping.end <= address);
        assert!(mappings.get(after).is_none_or(|m| address < m.start), "metadata among blocks");
    }
    let known = mappings.iter().map(Range::len).sum::<usize>() + sys::metadata_bytes();
    let lost = system.mapped_bytes().checked_sub(known).expect("more is claimed than is mapped");
    // What the system refuses to unmap is lost.
    assert!(lost == 0 || system.failures > 0, "{lost} mapped bytes belong to nothing");
}
