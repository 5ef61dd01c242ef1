//! The lock, over a futex that loom schedules and that never times out.

use loom::cell::UnsafeCell;

use super::{explore, race};
use crate::sys::{AnyLock, Lock};

/// The threads in the order in which they held the lock, one digit each. loom fails unless each use
/// of the cell happens before the next.
type Order = Option<(usize, UnsafeCell<()>)>;

static ORDER: Lock<Order> = Lock::new(None);

fn sign(order: &mut Order, thread: usize) {
    let (digits, cell) = order.as_mut().unwrap();
    let before = *digits;
    if race::is_modelled(race::BYTES) {
        cell.with_mut(|_| ());
    }
    race::touch_bytes();
    *digits = 10 * before + thread + 1;
}

/// Returns what the threads return, and the digits that they signed.
fn contend<const N: usize, T: Send + 'static>(
    work: impl Fn(usize) -> T + Copy + Send + 'static,
) -> ([T; N], std::string::String) {
    *ORDER.lock() = Some((0, UnsafeCell::new(())));
    race::examine_lock();
    let results = race(work);
    let order = ORDER.try_lock().expect("it was left locked").take().unwrap();
    (results, std::format!("{}", order.0))
}

#[test]
fn three_threads_exclude_each_other_and_none_is_left_asleep() {
    explore(6, || {
        let (_, order) = contend::<3, _>(|thread| sign(&mut ORDER.lock(), thread));
        assert_eq!(order.len(), 3);
        order
    });
}

#[test]
fn a_thread_may_take_the_lock_again_while_another_wakes() {
    explore(4, || {
        let (_, order) =
            contend::<2, _>(|thread| (0..2).for_each(|_| sign(&mut ORDER.lock(), thread)));
        assert_eq!(order.len(), 4);
        order
    });
}

#[test]
fn a_failed_try_leaves_the_lock_with_its_holder() {
    explore(2, || {
        let (signed, order) = contend::<3, _>(|thread| {
            let guard = if thread == 0 { ORDER.try_lock() } else { Some(ORDER.lock()) };
            guard.map(|mut order| sign(&mut order, thread)).is_some()
        });
        assert_eq!(order.len(), 2 + usize::from(signed[0]));
        signed
    });
}

/// A stale load must not show a thread its own number once it has let go.
#[test]
fn a_thread_is_refused_exactly_while_it_holds_the_lock_itself() {
    explore(2, || {
        let (_, order) = contend::<2, _>(|thread| {
            let mut guard = ORDER.lock_unless_held().unwrap();
            assert!(ORDER.is_held_here() && ORDER.lock_unless_held().is_none());
            sign(&mut guard, thread);
            drop(guard);
            assert!(!ORDER.is_held_here());
        });
        order
    });
}

#[test]
fn a_reentrant_lock_lets_only_its_holder_through_and_wakes_the_others_afterwards() {
    explore(6, || {
        let (_, order) = contend::<3, _>(|thread| {
            if thread != 0 {
                return sign(&mut ORDER.lock(), thread);
            }
            ORDER.lock_reentrant();
            sign(&mut ORDER.lock(), thread);
            sign(&mut ORDER.lock_unless_held().unwrap(), thread);
            ORDER.unlock_reentrant();
        });
        assert!(order.len() == 4 && order.contains("11"), "{order}");
        order
    });
}

/// After a fork, the handler opens every lock that it finds, and some are new.
#[test]
fn a_thread_opens_only_a_lock_that_it_holds_reentrantly() {
    explore(2, || {
        let (_, order) = contend::<2, _>(|thread| {
            ORDER.lock_reentrant();
            (0..2).for_each(|_| sign(&mut ORDER.lock(), thread));
            ORDER.unlock_reentrant();
            ORDER.unlock_reentrant();
        });
        assert!(order == "1122" || order == "2211", "{order}");
        order
    });
}
