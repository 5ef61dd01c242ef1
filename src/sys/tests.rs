//! Tests of the store, `MappedVec` and the lock.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::vec::Vec;
use std::{thread, vec};

use super::{Link, Lock, MappedVec, PackedVec, SetOnce, metadata_bytes, page_size, store};
use crate::inspect::os::probe::is_readable;
use crate::testing::{Fenced, alone, is_mapped, seeded};

#[test]
fn metadata_lies_between_guards_and_is_counted() {
    alone(|| {
        let page = page_size();
        let fenced = Fenced::new(page + 1);
        let (start, end) = (fenced.start(), fenced.start() + 2 * page);
        assert_eq!([start - 1, start, end - 1, end].map(is_readable), [false, true, true, false]);
        assert_eq!(metadata_bytes(), 4 * page);
        drop(fenced);
        assert!(metadata_bytes() == 0 && !is_mapped(start - page) && !is_mapped(end));
        assert!([usize::MAX, usize::MAX - page, 1 << 60].map(super::map_metadata) == [None; 3]);
    });
}

#[test]
fn pieces_of_the_store_are_zeroed_aligned_disjoint_and_reused() {
    alone(|| {
        let (mut mapped, sizes) = (Vec::new(), (0..16).flat_map(|n| [1 << n, (1 << n) + 1]));
        for _ in 0..3 {
            let pieces: Vec<_> = sizes
                .clone()
                .cycle()
                .take(250)
                .zip(1u8..)
                .map(|(len, mark)| {
                    let piece = store::take(len).unwrap();
                    // SAFETY: the piece is ours until it is given back.
                    let bytes = unsafe { core::slice::from_raw_parts_mut(piece.as_ptr(), len) };
                    assert!(piece.addr().get().is_multiple_of(64) && *bytes == *vec![0; len]);
                    bytes.fill(mark);
                    (piece, bytes, mark)
                })
                .collect();
            for (piece, bytes, mark) in pieces {
                assert!(*bytes == *vec![mark; bytes.len()]);
                // SAFETY: it was taken above with this length.
                unsafe { store::give_back(piece, bytes.len()) };
            }
            mapped.push(metadata_bytes());
        }
        assert!(mapped[0] < 2 << 20 && mapped == [mapped[0]; 3], "{mapped:?}");
    });
}

#[test]
fn kept_values_and_links_hold_what_they_were_given() {
    let (value, link) = (store::keep([7u64; 9]).unwrap(), Link::new());
    assert_eq!(link.get(), None);
    link.set(Some(value));
    assert_eq!(link.get(), Some(&[7; 9]));
    link.set(None);
    assert_eq!(link.get(), None);
    assert_eq!(store::keep_zeroed::<u32>(5000), Some(&[0; 5000][..]));
    assert_eq!(store::keep_zeroed::<u32>(usize::MAX / 2), None);
    let once = SetOnce::new();
    assert_eq!((once.get(), once.set(1), once.set(2), once.get()), (None, true, false, Some(&1)));
}

#[test]
fn a_mapped_vec_agrees_with_a_vec() {
    let (mut ours, mut model, mut random) = (PackedVec::new(), Vec::new(), seeded(8));
    for step in 0..8000u64 {
        match random.below(16) {
            0 => assert_eq!(ours.pop(), model.pop()),
            1 => {
                let len = (model.len() + 2).saturating_sub(random.below(6));
                ours.truncate(len);
                model.truncate(len);
            }
            2 => [&mut ours[..], &mut model[..]]
                .into_iter()
                .flat_map(<[_]>::last_mut)
                .for_each(|l| *l += 1),
            _ => {
                ours.push(step).unwrap();
                model.push(step);
            }
        }
        assert_eq!(ours.last(), model.last());
    }
    assert_eq!([usize::MAX, usize::MAX / 4, 1 << 57].map(|more| ours.reserve(more)), [None; 3]);
    assert!(*ours == *model && model.len() > 4096);
}

#[test]
fn a_mapped_vec_moves_rarely_never_after_a_reserve_and_gives_its_memory_back() {
    alone(|| {
        let (mut numbers, mut moves) = (MappedVec::<u64>::new(), 0);
        for _ in 0..100 {
            let before = numbers.as_ptr();
            numbers.reserve(1000).unwrap();
            let reserved = numbers.as_ptr();
            (0..1000).for_each(|number| numbers.push(number).unwrap());
            assert_eq!(numbers.as_ptr(), reserved);
            moves += usize::from(reserved != before);
        }
        assert!(moves < 10 && metadata_bytes() < 3 * size_of_val(&*numbers));
        drop(numbers);
        assert_eq!(metadata_bytes(), 0);
    });
}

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

#[test]
fn only_the_forking_thread_passes_through_a_held_lock() {
    alone(|| {
        let (lock, late, is_released) = (Lock::new(0), Lock::new(()), AtomicBool::new(false));
        late.join_fork();
        assert!(late.try_lock().is_some());
        lock.hold();
        // SAFETY: this process uses no other lock.
        unsafe { Lock::begin_fork() };
        late.join_fork();
        thread::scope(|scope| {
            scope.spawn(|| assert!(*lock.lock() == 1 && is_released.load(SeqCst)));
            thread::sleep(core::time::Duration::from_millis(5));
            *lock.lock() += 1;
            assert!(lock.try_lock().is_none() && late.try_lock().is_none());
            Lock::end_fork();
            is_released.store(true, SeqCst);
            // SAFETY: `hold` took it above.
            unsafe { lock.release() };
        });
        let fresh = Lock::new(());
        fresh.join_fork();
        assert!(fresh.try_lock().is_some());
    });
}
