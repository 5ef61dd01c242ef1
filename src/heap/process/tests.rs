//! Start-up, and calls that come while their own thread holds a lock, as a signal handler's may.

use super::{FREES_WITHOUT_STATE, holds_lock, start};
use crate::heap::diagnose::region_at;
use crate::heap::tests::*;
use crate::sys::tls;
use crate::testing::support::alone;
use crate::{Heap, Options, fault_count};

#[test]
fn the_default_heap_takes_the_options_of_the_first_call_that_has_any() {
    alone(|| {
        let heap = start(None).unwrap().heaps.default;
        for bits in [3, 5] {
            start(Some(&Options::new().with_entropy(bits).with_environment(false)));
            assert_eq!((heap.options().entropy, heap.mode().entropy().bits), (3, 3));
        }
    });
}

#[test]
fn a_thread_gets_its_state_at_its_first_allocation_or_after_some_frees() {
    with_heap("", |_| {
        let has_state = || tls::with(|thread| thread.is_some());
        let blocks = allocate_many(24, FREES_WITHOUT_STATE + 1);
        let frees = move || blocks.into_iter().map(free).position(|()| has_state());
        assert_eq!(std::thread::spawn(frees).join().unwrap(), Some(FREES_WITHOUT_STATE));
        assert!(std::thread::spawn(move || allocate(24) != 0 && has_state()).join().unwrap());
    });
}

#[test]
fn a_thread_knows_when_it_holds_a_bin_the_settings_or_a_gate() {
    with_heap("", |heap| {
        let named = Heap::new("named", Options::new()).unwrap();
        assert!(in_bin(heap, class_for(heap, 24), |_| holds_lock()));
        assert_eq!(heap.with_settings(|_| holds_lock()), Some(true));
        assert_eq!(super::enter(named.handle).map(|_entered| holds_lock()), Some(true));
        assert!(!holds_lock());
    });
}

#[test]
fn a_call_that_interrupts_its_own_bin_is_served_by_another_arena() {
    with_heap("", |heap| {
        let block = in_bin(heap, class_for(heap, 24), |_| allocate(24));
        assert_eq!(region_at(block).unwrap().owner().arena, 1);
        free(block);
        assert_eq!(fault_count(), 0);
    });
}
