use std::vec;
use std::vec::Vec;

use super::bases;
use crate::small::pool::{Pool, Slot};
use crate::testing::seeded;

fn slot(number: usize) -> Slot {
    Slot { base: 16 * (number + 1), record: number }
}

fn filled(bits: u32, offset_bits: u32) -> Pool {
    let mut pool = Pool::new(bits, offset_bits);
    let source = |out: &mut [Slot]| out.iter_mut().zip(0..).map(|(to, n)| *to = slot(n)).count();
    pool.fill(source).unwrap();
    pool
}

/// Pearson's test, at six standard deviations.
#[track_caller]
fn assert_uniform(counts: &[usize]) {
    let mean = counts.iter().sum::<usize>() as f64 / counts.len() as f64;
    let chi_squared: f64 = counts.iter().map(|&n| (n as f64 - mean).powi(2) / mean).sum();
    let freedom = (counts.len() - 1) as f64;
    assert!(chi_squared <= freedom + 6.0 * (2.0 * freedom).sqrt(), "{chi_squared} for {freedom}");
}

/// The place in the pool and the lot of each draw, as one number. Each slot that goes in is a
/// marker, so the slots that come out tell their place.
fn draws(bits: u32, offset_bits: u32, batch: usize, count: usize) -> Vec<usize> {
    let (mut pool, mut random) = (filled(bits, offset_bits), seeded(2));
    let mut place_of: Vec<_> = (0..pool.size()).collect();
    let mut outcomes = Vec::new();
    while outcomes.len() < count {
        let mut slots: Vec<_> = (place_of.len()..).take(batch).map(slot).collect();
        pool.exchange(&mut slots, &mut random);
        for (drawn, lot) in slots.into_iter().map(Slot::split) {
            assert!(drawn == slot(drawn.record) && lot < 1 << offset_bits);
            let place = core::mem::replace(&mut place_of[drawn.record], usize::MAX);
            assert!(place < pool.size(), "drawn twice");
            place_of.push(place);
            outcomes.push(place << offset_bits | lot);
        }
    }
    assert!(pool.slots().iter().enumerate().all(|(place, held)| place_of[held.record] == place));
    outcomes
}

#[test]
fn every_slot_and_offset_is_equally_likely() {
    for (bits, offset_bits) in [(0, 0), (1, 0), (0, 3), (4, 4), (8, 0), (8, 1), (10, 0)] {
        let mut counts = vec![0; 1 << (bits + offset_bits)];
        draws(bits, offset_bits, 13, 12 * counts.len()).into_iter().for_each(|n| counts[n] += 1);
        assert_uniform(&counts);
    }
}

/// Several draws share one random word, and must use different bits of it.
#[test]
fn a_draw_tells_nothing_about_the_next() {
    for (bits, offset_bits) in [(8, 0), (4, 4), (15, 0), (6, 9)] {
        let outcomes = draws(bits, offset_bits, 16, 2048);
        let top = bits + offset_bits - 3;
        for (first, second) in [(0, 0), (0, top), (top, 0), (top, top)] {
            let mut counts = [0; 64];
            for pair in outcomes.windows(2) {
                counts[(pair[0] >> first & 7) * 8 + (pair[1] >> second & 7)] += 1;
            }
            assert_uniform(&counts);
        }
    }
}

#[test]
fn avoiding_a_slot_leaves_as_many_candidates() {
    let (mut random, mut counts) = (seeded(3), [0; 10]);
    for _ in 0..800 {
        let mut pool = filled(2, 1);
        let (drawn, lot) = pool.exchange_avoiding(slot(4), slot(0).base, &mut random).split();
        counts[2 * drawn.record + lot] += 1;
        let all = [pool.slots(), &[drawn]].concat();
        assert_eq!(bases(&all), bases(&[0, 1, 2, 3, 4].map(slot)));
        assert!(all.iter().all(|held| *held == slot(held.record)));
    }
    assert_eq!(counts[..2], [0, 0]);
    assert_uniform(&counts[2..]);
}

#[test]
fn a_pool_that_is_short_is_not_ready_and_keeps_what_it_got() {
    let (mut pool, mut next) = (Pool::new(3, 0), 0..);
    let mut three = |out: &mut [Slot]| {
        out.iter_mut().take(3).map(|to| *to = slot(next.next().unwrap())).count()
    };
    assert_eq!([(); 3].map(|()| pool.fill(&mut three)), [None, None, Some(())]);
    assert_eq!(pool.fill(|_| unreachable!()), Some(()));
    assert!(pool.dissolve().iter().copied().eq((0..8).map(slot)));
    assert!(pool.slots().is_empty());
}

#[test]
fn numbers_below_a_bound_are_uniform() {
    let (mut random, mut counts) = (seeded(4), [0; 7]);
    (0..2000).for_each(|_| counts[random.below(7)] += 1);
    assert_uniform(&counts);
    assert_eq!((random.below(0), random.below(1)), (0, 0));
    assert_ne!(crate::random::new_seed(), crate::random::new_seed());
}
