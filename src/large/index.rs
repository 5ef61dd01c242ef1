//! The page map of large blocks: a tree of four levels from any address to a number.
//!
//! Like a page table, it marks a long range at an upper level, so that the cost of a range does
//! not grow with its length.

use core::ops::Range;

use crate::sys::MappedVec;

const FAN: usize = 512;
const PAGE: usize = 4096;
const ROOT_SPAN: usize = PAGE * FAN * FAN * FAN;
/// The root, and a node at each lower level for each end of a range.
const NODES_FOR_A_RANGE: usize = 7;

/// A branch is zero for nothing, twice a node's position, or twice a number plus one.
pub(super) struct Index {
    nodes: MappedVec<[u32; FAN]>,
}

impl Index {
    pub(super) const fn new() -> Self {
        Self { nodes: MappedVec::new() }
    }

    pub(super) fn get(&self, address: usize) -> Option<usize> {
        let mut branch = *self.nodes.first()?.get(address / ROOT_SPAN)? as usize;
        let mut span = ROOT_SPAN;
        while branch != 0 && branch.is_multiple_of(2) {
            span /= FAN;
            branch = self.nodes.get(branch / 2)?[address.checked_div(span)? % FAN] as usize;
        }
        (branch != 0).then_some(branch / 2)
    }

    /// Makes sure that the next two calls of [`set`](Self::set) have the nodes that they need.
    pub(super) fn reserve(&mut self) -> Option<()> {
        self.nodes.reserve(2 * NODES_FOR_A_RANGE)
    }

    /// Marks a range that is not marked, or clears exactly a range that is, which needs no node.
    pub(super) fn set(&mut self, range: Range<usize>, number: Option<usize>) {
        if !self.nodes.is_empty() || self.nodes.push([0; FAN]).is_some() {
            self.fill(0, ROOT_SPAN, range, number.map_or(0, |number| 2 * number as u32 + 1));
        }
    }

    /// `range` is relative to the node, and each of the node's branches covers `span`.
    fn fill(&mut self, node: usize, span: usize, range: Range<usize>, mark: u32) -> Option<()> {
        let branches = range.start / span..range.end.div_ceil(span);
        if span == PAGE {
            self.nodes.get_mut(node)?.get_mut(branches)?.fill(mark);
            return Some(());
        }
        for position in branches {
            let first = position * span;
            let part = range.start.saturating_sub(first)..span.min(range.end - first);
            let fresh = 2 * self.nodes.len() as u32;
            let branch = self.nodes.get_mut(node)?.get_mut(position)?;
            let is_node = *branch != 0 && branch.is_multiple_of(2);
            if !is_node && part.len() == span {
                *branch = mark;
                continue;
            }
            let child = if is_node { *branch } else { fresh };
            if !is_node {
                self.nodes.push([0; FAN])?;
                self.nodes[node][position] = child;
            }
            self.fill(child as usize / 2, span / FAN, part, mark)?;
        }
        Some(())
    }
}
