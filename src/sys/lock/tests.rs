//! The lock over the kernel's own futex. The models have its races.

use std::thread;

use crate::sys::Lock;

#[test]
fn the_lock_excludes_and_wakes_every_sleeper() {
    let lock = Lock::new(0);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for round in 0..500 {
                    let mut count = lock.lock();
                    let seen = *count;
                    if round % 100 == 0 {
                        thread::sleep(core::time::Duration::from_micros(200));
                    }
                    *count = seen + 1;
                }
            });
        }
    });
    let count = lock.try_lock().unwrap();
    assert!(*count == 4000 && lock.try_lock().is_none());
}
