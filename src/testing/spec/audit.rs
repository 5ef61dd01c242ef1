//! Checks the allocator's own data against its invariants, the system and the model.
//!
//! The parts that read private fields are in the `audit.rs` beside each module.

use core::ops::Range;
use std::vec::Vec;

use super::contents;
use super::model::Model;
use super::system::system;
use crate::block::Block;
use crate::heap::{self, diagnose, process};
use crate::logic::record;
use crate::sys::{self, Slabs};

/// A free slot that is in a pool, a delay or a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Listed {
    pub(crate) base: usize,
    /// The class of the list that has it.
    pub(crate) class: usize,
    /// The address of its record.
    pub(crate) record: usize,
}

/// What a walk of all heaps finds.
#[derive(Default)]
pub(crate) struct Census {
    /// The address, size and heap's number of each live block.
    blocks: Vec<(usize, usize, u32)>,
    /// In order of address, once the slabs are being walked, and how many those have accounted for.
    pub(crate) listed: Vec<Listed>,
    pub(crate) listed_found: usize,
    /// Every mapping that is kept for blocks, with its guards.
    pub(crate) mappings: Vec<Range<usize>>,
    /// Where records and other metadata were seen.
    pub(crate) metadata: Vec<usize>,
    /// The ranges that records say are zero.
    pub(crate) wiped: Vec<Range<usize>>,
    /// The mappings that should be charged to the budgets for splits and for mappings of their own.
    pub(crate) splits: usize,
    pub(crate) own: usize,
    /// The other mappings of large blocks.
    pub(crate) cells: Vec<Range<usize>>,
    /// The live blocks that are isolated.
    pub(crate) isolated: usize,
    /// Those of them that split their chunk.
    pub(crate) splitting: usize,
    digest: usize,
}

impl Census {
    pub(crate) fn add_block(&mut self, block: &Block) {
        self.blocks.push((block.address, block.size, block.heap));
    }

    /// Adds to the digest that shows whether anything changed.
    pub(crate) fn note(&mut self, fact: usize) {
        self.digest = (self.digest ^ fact).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }
}

/// Whether every guard that was asked for is sure to be in place.
pub(crate) fn guards_are_complete() -> bool {
    sys::guard::skipped() == 0 && system().failures == 0
}

pub(super) fn is_small(address: usize) -> bool {
    diagnose::region_at(address).is_some()
}

/// What `ask` says of the slab that has `address`, and the address's page in it.
fn ask_slab(address: usize, ask: impl Fn(&Slabs, usize, usize) -> bool) -> bool {
    let (region, mut answer) = (diagnose::region_at(address).unwrap(), false);
    let (offset, stride) = (address - region.start(), region.geometry.stride);
    process::state(region.owner().heap).unwrap().for_each_bin(Some(region.class), |bin| {
        if let Some(slabs) = bin.regions.iter().find(|s| core::ptr::eq(s.region(), region)) {
            answer = ask(slabs, offset / stride, offset % stride / sys::page_size());
        }
    });
    answer
}

/// Whether the page of a slot's byte counts as given back.
pub(super) fn is_released(address: usize) -> bool {
    ask_slab(address, |slabs, slab, page| slabs[slab].released >> page & 1 == 1)
}

/// Whether a slot's slab is in quarantine.
pub(super) fn is_closed(address: usize) -> bool {
    ask_slab(address, |slabs, slab, _| slabs[slab].quarantine_guard.is_some())
}

/// Whether the allocator still remembers a freed block here, of a heap that exists.
pub(super) fn is_freed(address: usize) -> bool {
    diagnose::block_near(address).is_some_and(|block| {
        let is_freed = matches!(block.state, record::WIPED | record::DIRTY);
        is_freed && block.address == address && process::state(block.heap).is_some()
    })
}

/// Panics at the first broken invariant. Otherwise returns a digest of every slot's state and place.
pub(super) fn audit(model: &Model) -> usize {
    let mut census = Census::default();
    sys::audit::large_blocks(&mut census);
    heap::audit::audit(&mut census);
    sys::audit::budgets(&mut census);

    model.work.set(model.work.get() + (census.blocks.len() + census.listed.len()) / 16);
    census.blocks.sort_unstable();
    let id = |heap: usize| model.heaps[heap].unwrap().handle as u32;
    let expected = model.blocks.iter().map(|(&at, live)| (at, live.size, id(live.heap)));
    let difference = expected.zip(&census.blocks).find(|(a, b)| a != *b);
    assert_eq!(difference, None, "the model and the records disagree");
    assert_eq!(model.blocks.len(), census.blocks.len(), "live blocks in the model and the records");
    model.blocks.keys().for_each(|&block| model.expect_contents(block));
    for range in &census.wiped {
        let is_wiped = contents::is_blank(range.start, range.len());
        assert!(is_wiped || model.harm.has_stray_write(range.clone()), "{range:x?} is not wiped");
    }
    audit_address_space(&mut census);
    census.digest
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
