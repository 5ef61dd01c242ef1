//! The safe functions, with arguments that C could give.

use super::{Call, Function, Heap, allocate_in, into_handle};

#[test]
fn no_alignment_makes_a_safe_call_write_outside_its_slot() {
    crate::testing::support::alone(|| {
        let heap = into_handle(Heap::new("odd", crate::Options::new()).unwrap());
        for align in [0, 3, 24, 4095, usize::MAX] {
            assert!(
                allocate_in(heap, 300, align, Call { function: Function::Aligned, caller: 0 })
                    .is_null()
            );
        }
    });
}
