//! The lock, over a futex that loom schedules.

use super::{explore, race};
use crate::sys::Lock;

/// The threads in the order in which they held it, one digit each.
static ORDER: Lock<usize> = Lock::new(0);

fn sign(order: &mut usize, thread: usize) {
    let before = *order;
    race::touch_bytes();
    *order = 10 * before + thread + 1;
}

fn signatures() -> (usize, u32) {
    let order = *ORDER.lock();
    (order, order.ilog10() + 1)
}

#[test]
fn three_threads_exclude_each_other_and_none_is_left_asleep() {
    explore(6, || {
        race::<3, _>(|thread| sign(&mut ORDER.lock(), thread));
        let (order, count) = signatures();
        assert_eq!(count, 3);
        order
    });
}

#[test]
fn a_thread_may_take_the_lock_again_while_another_wakes() {
    explore(4, || {
        race::<2, _>(|thread| (0..2).for_each(|_| sign(&mut ORDER.lock(), thread)));
        let (order, count) = signatures();
        assert_eq!(count, 4);
        order
    });
}

#[test]
fn a_failed_try_leaves_the_lock_with_its_holder() {
    explore(2, || {
        let signed = race::<3, _>(|thread| {
            let guard = if thread == 0 { ORDER.try_lock() } else { Some(ORDER.lock()) };
            guard.map(|mut order| sign(&mut order, thread)).is_some()
        });
        assert_eq!(signatures().1, 2 + u32::from(signed[0]));
        signed
    });
}
