//! Which calls are served aside.

use crate::fault::StackId;
use crate::heap::diagnose::{Container, block_near};
use crate::heap::heap_call::HeapCall;
use crate::heap::tests::*;
use crate::heap::{HeapState, Request, wait_for_postponed};
use crate::testing::support::write_byte;

/// Frees a block aside, or resizes it, and returns whether that was done.
fn is_served(heap: &'static HeapState, block: usize, new_size: Option<usize>) -> bool {
    let (argument, mode, stack) = (&mut argument(block), heap.mode(), StackId::NONE);
    let (found, _) = Container::new(block, argument.near).unwrap();
    let request = new_size.map(|size| Request { size, align: 16 });
    let mut call =
        HeapCall { heap, arena: 0, thread: None, mode, call: FREE, argument, request, stack };
    call.serve_aside(Some(found)).is_some()
}

/// It then gets its report from the general path, with its own caller.
#[test]
fn a_call_with_a_fault_is_left_to_wait_for_the_fork() {
    with_heap("", |heap| {
        for (size, new_size) in [(24, None), (24, Some(50)), (MIB - 8, None), (MIB - 8, Some(50))] {
            let (freed, damaged) = (allocate(size), allocate(size));
            write_byte(damaged + size, 0);
            assert!(is_served(heap, freed, None));
            assert!(!is_served(heap, freed, new_size) && !is_served(heap, damaged, new_size));
            wait_for_postponed();
            assert_eq!([freed, damaged].map(|at| block_near(at).unwrap().is_live()), [false, true]);
        }
        assert_eq!(crate::fault_count(), 0);
    });
}
