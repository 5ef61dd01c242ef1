use std::collections::BTreeMap;
use std::vec::Vec;

use super::samples::{Sample, Samples};
use super::sampling::{Amount, ONE_BLOCK, next_interval, weight};
use super::turn::Turn;
use crate::inspect::stack::StackId;
use crate::sys::Random;

const MEAN: usize = 512 << 10;

fn seeded(seed: u8) -> Random {
    Random::from_seed([seed; 32])
}

#[test]
fn intervals_and_weights_agree_with_floating_point() {
    let random = seeded(0);
    for mean in [2, 100, MEAN, 1 << 30] {
        let some = (0..640).map(|round| random.word() >> (round % 64));
        for bits in some.chain([0, u64::MAX]) {
            let exact = -((bits | 1) as f64 / 2f64.powi(64)).ln() * mean as f64;
            let error = next_interval(mean, bits) as f64 - exact.floor();
            assert!(error.abs() <= 1.0 + exact * 1e-9, "{mean} {bits}");
        }
        for size in (0..47).flat_map(|power| [(1 << power) - 1, 1usize << power]) {
            let chance = -(-(size.max(1) as f64) / mean as f64).exp_m1();
            let Amount { bytes, blocks } = weight(size, mean);
            for (found, count) in [(bytes, size as u64), (blocks, ONE_BLOCK)] {
                let exact = count as f64 / chance;
                assert!((found as f64 - exact).abs() <= 0.5 + exact * 1e-5, "{mean} {size}");
            }
        }
    }
}

#[test]
fn an_interval_of_one_counts_each_block_as_it_is() {
    assert_eq!([0, 1, u64::MAX].map(|bits| next_interval(1, bits)), [0; 3]);
    for size in [0, 1, 17, 1 << 40] {
        assert_eq!(weight(size, 1), Amount { bytes: size as u64, blocks: ONE_BLOCK });
    }
}

/// What the profiler makes of `count` blocks, counted down as a thread does.
fn estimate(size: usize, mut count: usize, random: &Random) -> Amount {
    let mut sum = Amount::default();
    while let Some(left) = count.checked_sub(next_interval(MEAN, random.word()) / size + 1) {
        count = left;
        sum.add(weight(size, MEAN));
    }
    sum
}

/// A right estimator is further than three standard errors away about 3 times in 1,000.
#[test]
fn a_site_of_64_mib_is_estimated_without_bias_and_within_three_standard_errors() {
    const SEEDS: u8 = 100;
    let sizes = (4..=24).map(|power| 1usize << power).chain([24, 1000, 300_000, 700_001]);
    let (mut runs, mut far) = (0, 0);
    for size in sizes {
        let count = (64usize << 20).div_ceil(size);
        let chance = -(-(size as f64) / MEAN as f64).exp_m1();
        // That of the blocks, and a little for the rounding of each weight.
        let standard_error = (count as f64 * (1.0 - chance) / chance).sqrt() + 1e-3;
        let mut total = 0.0;
        for seed in 0..SEEDS {
            let mut key = [seed; 32];
            key[..8].copy_from_slice(&size.to_le_bytes());
            let found = estimate(size, count, &Random::from_seed(key));
            let blocks = found.bytes as f64 / size as f64;
            assert!((found.blocks as f64 / ONE_BLOCK as f64 / blocks - 1.0).abs() < 1e-3);
            let error = (blocks - count as f64) / standard_error;
            total += error;
            runs += 1;
            far += usize::from(error.abs() > 3.0);
        }
        let bias = total / f64::from(SEEDS).sqrt();
        assert!(bias.abs() <= 3.0, "blocks of {size} bytes: off by {bias} standard errors");
    }
    assert!(far * 200 <= runs, "{far} of {runs} estimates are far off");
}

#[test]
fn the_samples_agree_with_a_plain_model() {
    const STACKS: usize = 300;
    let (mut samples, random) = (Samples::new(), seeded(1));
    let mut model = BTreeMap::<usize, Sample>::new();
    let [mut live, mut peak, mut allocated] = [[0u64; STACKS]; 3];
    for step in 1..=20_000 {
        let address = 16 * (1 + random.below(2000));
        let (heap, mut gone) = (random.below(4) as u32, Vec::new());
        gone.extend(model.remove(&address));
        let mut added = None;
        if random.below(1000) == 0 {
            samples.release(address);
            samples.release_heap(heap);
            model.retain(|_, old| old.heap != heap || (gone.push(*old), false).1);
        } else if random.below(3) == 0 {
            assert_eq!(samples.release(address).is_some(), !gone.is_empty());
        } else {
            let stack = StackId(random.below(STACKS) as u32);
            let sample = Sample { stack, heap, weight: weight(random.below(999), 1) };
            samples.add(address, sample).unwrap();
            model.insert(address, sample);
            added = Some(sample);
        }
        gone.iter().for_each(|old| live[old.stack.0 as usize] -= old.weight.bytes);
        if let Some(new) = added {
            live[new.stack.0 as usize] += new.weight.bytes;
            allocated[new.stack.0 as usize] += new.weight.bytes;
            if live.iter().sum::<u64>() > peak.iter().sum() {
                peak = live;
            }
        }
        if step == 15_000 {
            samples.restart();
            (peak, allocated) = (live, live);
        }
        if step % 500 == 0 {
            let mut found = [[0; STACKS]; 3];
            for (stack, site) in samples.sites().unwrap().iter() {
                for (column, amount) in found.iter_mut().zip([site.live, site.peak, site.allocated])
                {
                    column[stack.0 as usize] = amount.bytes;
                }
            }
            assert_eq!(found, [live, peak, allocated], "at step {step}");
        }
    }
}

#[test]
fn a_turn_can_be_taken_again_and_is_not_waited_for_without_end() {
    let turn = Turn::new();
    let elsewhere = || std::thread::scope(|s| s.spawn(|| turn.take().is_some()).join().unwrap());
    let outer = turn.take().unwrap();
    assert!(outer.is_outermost() && !turn.take().unwrap().is_outermost());
    assert!(turn.is_mine() && !elsewhere() && !elsewhere());
    drop(outer);
    assert!(!turn.is_mine() && elsewhere());
}
