//! Isolated blocks, which have pages and guards of their own however small they are.
//!
//! Each takes up to a page more than its size, and without guard regions two of the process's mappings. So there
//! are budgets for both, which all heaps share. A budget is never quite used up: beyond three quarters of it, ever
//! fewer new blocks are isolated.

#[cfg(any(test, fuzzing))]
mod audit;

use core::fmt::Write;

use super::heap_call::HeapCall;
use super::large::{lay_out, map};
use super::request::Request;
use crate::call::Function;
use crate::log::{Message, Plural};
use crate::logic::class::{QUANTUM, SMALL_LIMIT};
use crate::options::{GuardSide, Id};
use crate::os::identity;
use crate::os::limits::Limits;
use crate::sync::{AtomicUsize, Relaxed};
use crate::sys::large::Kind;
use crate::sys::{
    AnyLock, Closed, Large, Lock, Mapping, PackedVec, SetOnce, page_size, splitting_cells,
};

/// What an isolated block takes beside its page: its entry, its part of the index, and the kernel's page tables.
const METADATA: usize = 256;
/// The mappings that are left to the program, and to the budgets of guards and of large blocks.
const OTHER_MAPPINGS: usize = 40_960;
/// In the last quarter of a budget, the share of blocks that are isolated halves this many times.
const HALVINGS: usize = 24;

pub(super) struct Isolation {
    /// For each number of data pages, the cells that the next block's is drawn from.
    pools: Lock<PackedVec<PackedVec<Closed>>>,
    limits: SetOnce<Limits>,
    live: AtomicUsize,
    /// The blocks that were to be isolated, and got a slot.
    unguarded: AtomicUsize,
}

/// Why a block is not isolated.
#[derive(Clone, Copy)]
enum Lack {
    Memory,
    Mappings,
    Refusal,
}

impl Isolation {
    pub(super) fn new() -> Self {
        let (live, unguarded) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self { pools: Lock::new(PackedVec::new()), limits: SetOnce::new(), live, unguarded }
    }

    pub(super) fn lock(&self) -> &dyn AnyLock {
        &self.pools
    }

    /// Reads the system's limits, when the first heap gets `isolate`.
    pub(super) fn prepare(&self) {
        if self.limits.get().is_none() {
            self.limits.set(Limits::read());
        }
    }

    /// Whether the budgets allow one more block. `limit` is the option `isolate_limit`.
    fn admit(&self, limit: usize, random: impl Fn() -> u64) -> Result<(), Lack> {
        let (limits, page) = (self.limits.get().ok_or(Lack::Refusal)?, page_size());
        let memory = if limit == 0 { limits.memory / 4 } else { limit };
        let blocks = (memory / (page + METADATA)).min(limits.address_space / 4 / (3 * page));
        let splitting =
            (limits.mappings.saturating_sub(OTHER_MAPPINGS) / 2).max(limits.mappings / 16);
        match () {
            () if !is_granted(self.live.load(Relaxed), blocks, &random) => Err(Lack::Memory),
            () if !is_granted(splitting_cells(), splitting, &random) => Err(Lack::Mappings),
            () => Ok(()),
        }
    }

    /// Opens one of `choices` cells for `len` bytes of data. `random` chooses which.
    fn draw(&self, len: usize, choices: usize, random: u64) -> Option<Mapping> {
        let (mut pools, pages) = (self.pools.lock_unless_held()?, len / page_size());
        while pools.len() <= pages {
            pools.push(PackedVec::new())?;
        }
        let pool = &mut pools[pages];
        while pool.len() < choices {
            pool.push(Closed::take(len)?)?;
        }
        let cell = pool.swap_remove(random as usize % pool.len())?;
        drop(pools);
        cell.open(len)
    }

    pub(super) fn note_freed(&self) {
        self.live.fetch_sub(1, Relaxed);
    }

    pub(super) fn empty_pools(&self) {
        self.pools.lock_unless_held().into_iter().for_each(|mut pools| pools.truncate(0));
    }

    /// Counts a block that goes unguarded. The first is announced, since the process may never get to its exit.
    fn note_unguarded(&self, lack: Lack) {
        if self.unguarded.fetch_add(1, Relaxed) == 0 {
            let cause = match lack {
                Lack::Memory => {
                    "guarding them all would take more memory than isolate_limit allows"
                }
                Lack::Mappings => {
                    "without guard regions, guarding them all would take more mappings than vm.max_map_count allows"
                }
                Lack::Refusal => "the kernel refused pages for them",
            };
            let pid = identity::process_id();
            let _ = writeln!(
                Message::new(),
                "slimguard: only a sample of new blocks is isolated (pid {pid}): {cause}"
            );
        }
    }

    /// A forked child counts from zero.
    pub(super) fn after_fork_in_child(&self) {
        self.unguarded.store(0, Relaxed);
    }

    pub(super) fn at_exit(&self) {
        if let count @ 1.. = self.unguarded.load(Relaxed) {
            let (pid, count) = (identity::process_id(), Plural(count, "block"));
            let _ = writeln!(Message::new(), "slimguard: unguarded (pid {pid}): {count}");
        }
    }
}

/// Whether one more is granted, when `used` of a `budget` are taken.
fn is_granted(used: usize, budget: usize, random: impl Fn() -> u64) -> bool {
    let quarter = budget.div_ceil(4);
    let Some(excess) = used.checked_sub(budget - quarter) else { return true };
    used < budget && random().trailing_zeros() as usize > excess * HALVINGS / quarter
}

impl HeapCall<'_> {
    /// Makes an isolated block, if this is one of those that `isolate` picks and the budgets allow it. One
    /// that `has_slot` goes unguarded otherwise.
    #[inline(always)]
    pub(super) fn isolate(&self, request: Request, has_slot: bool) -> Option<Large> {
        let one_in =
            if self.mode.has_extra_work() { self.heap.options.get(Id::isolate) } else { 0 };
        if one_in == 0 || !self.random_word()?.is_multiple_of(one_in as u64) {
            return None;
        }
        let block = self.make_isolated(request);
        block
            .inspect_err(|&lack| {
                _ = has_slot.then(|| self.heap.large.isolation.note_unguarded(lack))
            })
            .ok()
    }

    #[inline(never)]
    fn make_isolated(&self, request: Request) -> Result<Large, Lack> {
        let (isolation, options) = (&self.heap.large.isolation, &self.heap.options);
        let random = || self.random_word().unwrap_or(0);
        isolation.admit(options.get(Id::isolate_limit), random)?;
        let Request { size, align } = request;
        // An alignment that the program asked for is kept.
        let is_implied = align <= QUANTUM
            && self.call.function != Function::Aligned
            && !self.call.function.is_rusts();
        let align = if is_implied && options.get(Id::exact) != 0 { 1 } else { align };
        // An empty block lies on its back guard either way.
        let is_in_front = options.get(Id::guard) == GuardSide::Before as usize && size != 0;
        let (offset, len) = lay_out(size, align);
        let offset = if is_in_front { 0 } else { offset };
        let mapping = match size < SMALL_LIMIT && align <= page_size() {
            true => isolation.draw(len, 1 << self.mode.entropy().bits, random()),
            false => map((offset, len), align, 0),
        };
        let mapping = mapping.filter(|mapping| mapping.has_guards()[usize::from(!is_in_front)]);
        let make = |mapping| {
            Large::make_block(mapping, (offset, size), Kind::Isolated, (self.heap.id, self.mode))
        };
        mapping
            .and_then(make)
            .inspect(|_| _ = isolation.live.fetch_add(1, Relaxed))
            .ok_or(Lack::Refusal)
    }
}

#[cfg(test)]
mod tests;
