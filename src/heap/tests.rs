//! What the tests of this floor share. They cover what the specification leaves open: that defences are really
//! applied, that reports name the right block, and that the cached path and each policy do their work.

use core::alloc::Layout;
use std::collections::BTreeSet;
use std::vec::Vec;

use super::bin::Bin;
use super::{HeapState, PointerArgument, Request, calls, process};
use crate::call::{Call, Function};
use crate::sync::Relaxed;
use crate::testing::support::{alone, untrusted};
use crate::{Heap, OnFault, Options};

pub(super) const MALLOC: Call = Call { function: Function::Malloc, caller: 0 };
pub(super) const FREE: Call = Call { function: Function::Free, caller: 0 };
pub(super) const MIB: usize = 1 << 20;

/// Runs `test` in a process of its own, whose default heap has these options.
pub(super) fn with_heap(options: &str, test: impl FnOnce(&'static HeapState)) {
    alone(|| {
        let options = Options::new().parse(options).unwrap();
        let options = options.parse("on_fault=report,explain_segv=off,environment=off").unwrap();
        let process = process::start(Some(&options)).unwrap();
        // Nothing ages, however slowly the test runs.
        process.next_second.store(u64::MAX, Relaxed);
        test(process.heaps.default);
    });
}

pub(super) fn allocate(size: usize) -> usize {
    calls::allocate(Request { size, align: 16 }, MALLOC, None).addr()
}

pub(super) fn allocate_many(size: usize, count: usize) -> Vec<usize> {
    (0..count).map(|_| allocate(size)).collect()
}

pub(super) fn argument(block: usize) -> PointerArgument {
    PointerArgument::new(untrusted(block), None)
}

pub(super) fn free(block: usize) {
    calls::free(argument(block), FREE, None);
}

pub(super) fn resize(block: usize, size: usize) -> usize {
    let call = Call { function: Function::Realloc, caller: 0 };
    calls::resize(argument(block), Request { size, align: 16 }, call, None).addr()
}

/// Allocates and frees one block at a time, and gives the addresses.
pub(super) fn churn(size: usize, count: usize) -> BTreeSet<usize> {
    (0..count).map(|_| allocate(size)).inspect(|&block| free(block)).collect()
}

pub(super) fn named(options: &str) -> Heap {
    let options = Options::new().parse(options).unwrap().with_on_fault(OnFault::Report);
    Heap::new("named", options).unwrap()
}

pub(super) fn allocate_in(heap: &Heap, size: usize) -> usize {
    heap.allocate(Layout::from_size_align(size, 16).unwrap()).unwrap().addr().get()
}

pub(super) fn configure(heap: &HeapState, options: &str) {
    heap.change_options(&|old| old.parse(options)).unwrap();
}

/// The class that serves a size now.
pub(super) fn class_for(heap: &HeapState, size: usize) -> usize {
    heap.route(size, 16, heap.mode()).unwrap().class
}

/// Runs `work` on a class's bin in the first arena.
pub(super) fn in_bin<T>(
    heap: &'static HeapState,
    class: usize,
    work: impl FnOnce(&mut Bin) -> T,
) -> T {
    heap.with_bin((0, class), work).unwrap()
}

/// The slots in a class's pool and delay.
pub(super) fn waiting(heap: &'static HeapState, class: usize) -> usize {
    in_bin(heap, class, |bin| bin.waiting().count())
}
