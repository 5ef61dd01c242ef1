//! A bin's pool and delay: that draws from them are uniform, and when they are given up.

use std::boxed::Box;
use std::collections::BTreeSet;
use std::vec;
use std::vec::Vec;

use crate::heap::bin::{Bin, Period};
use crate::heap::region_list::RegionList;
use crate::heap::shared_options::SharedOptions;
use crate::logic::pool;
use crate::mode::Mode;
use crate::options::Options;
use crate::sys::region::Owner;
use crate::sys::{Lists, Shape, SlotList, roots};
use crate::testing::support::{has_small_pages, seeded};

/// Pearson's test, at six standard deviations.
#[track_caller]
fn assert_uniform(kinds: usize, outcomes: impl IntoIterator<Item = usize>) {
    let mut counts = vec![0; kinds];
    outcomes.into_iter().for_each(|outcome| counts[outcome] += 1);
    let mean = counts.iter().sum::<usize>() as f64 / kinds as f64;
    let chi_squared: f64 = counts.iter().map(|&n| (n as f64 - mean).powi(2) / mean).sum();
    let freedom = (kinds - 1) as f64;
    assert!(chi_squared <= freedom + 6.0 * (2.0 * freedom).sqrt(), "{chi_squared} for {freedom}");
}

fn bin(bits: u8, reuse_delay: u8, seed: u8) -> Bin {
    let options = Options::new().parse("preset=default,full_pools,guard_interval=0").unwrap();
    bin_with(options.with_entropy(bits).with_reuse_delay(reuse_delay), seed)
}

fn bin_with(options: Options, seed: u8) -> Bin {
    let shared = Box::leak(Box::new(SharedOptions::new()));
    shared.set(&options, Mode::new(&options, false, roots::has_aes()));
    let owner = Owner { heap: 0, arena: 0, class: 3 };
    Bin::new(RegionList::new(owner, shared, Box::leak(Box::default()), seeded(seed))).unwrap()
}

fn draw(bin: &mut Bin, len: usize) -> SlotList {
    let drawn = SlotList::with_capacity(Shape::of(3), len).unwrap();
    let mut lists = Lists { drawn, ..Lists::NONE };
    bin.draw(&mut lists, None).unwrap();
    lists.drawn
}

/// The pool, and then the delay.
fn waiting(bin: &Bin) -> Vec<usize> {
    bin.waiting().map(|slot| slot.base()).collect()
}

#[test]
fn the_pool_is_full_at_every_draw_and_each_of_its_slots_is_equally_likely() {
    for bits in [1, 4, 8] {
        let (mut bin, mut out) = (bin(bits, 0, 1), BTreeSet::new());
        let draw = |_| {
            let (before, batch) = (waiting(&bin), draw(&mut bin, 3));
            assert!(batch.iter().all(|slot| out.insert(slot.base())), "drawn twice");
            assert_eq!((bin.waiting().count(), bin.out()), (1 << bits, out.len()));
            before.iter().position(|&base| Some(base) == batch.last_base())
        };
        let places: Vec<_> = (0..=12 << bits).filter_map(draw).collect();
        assert_eq!(places.len(), 12 << bits, "only the first has no pool before it");
        assert_uniform(1 << bits, places);
    }
}

#[test]
fn a_freed_slot_takes_the_place_of_any_in_the_delay_alike() {
    let (mut bin, mut places) = (bin(0, 5, 2), Vec::new());
    for round in 0..1000 {
        let (slot, _) = bin.draw_one(None).unwrap();
        let base = slot.base();
        bin.put_one(slot);
        let delay = &waiting(&bin)[1..];
        assert_eq!(delay.len(), (round + 1).min(32));
        let place = delay.iter().position(|&waiting| waiting == base).unwrap();
        places.extend((round >= 32).then_some(place));
    }
    assert_uniform(32, places);
}

/// Batches of every length take their draws eight at a time, with a rest.
#[test]
fn each_place_of_a_batch_gets_a_draw_of_its_own() {
    for (bits, len) in [(5, 21), (8, 19), (9, 9)] {
        let (mut bin, mut places) = (bin(bits, 0, 5), vec![Vec::new(); len]);
        for _ in 0..400 {
            let (before, batch) = (waiting(&bin), draw(&mut bin, len));
            for (slot, places) in batch.iter().zip(&mut places) {
                places.extend(before.iter().position(|&base| base == slot.base()));
            }
        }
        for places in places {
            // The others are slots that the same batch had just put into the pool.
            assert!(places.len() > 150);
            assert_uniform(16, places.iter().map(|place| place % 16));
        }
    }
}

/// With ordered placement, a slot that comes back waits for the next round once a class is long.
#[test]
fn a_long_ordered_bin_goes_on_from_its_last_slot_and_starts_again_when_enough_are_free() {
    if !has_small_pages() {
        return;
    }
    let mut bin = bin(0, 0, 6);
    let draw = |bin: &mut Bin| bin.draw_one(Some(0)).unwrap().0;
    let mut out: Vec<_> = (0..100).map(|_| draw(&mut bin)).collect();
    let early = out[10].base();
    bin.put_one(out.swap_remove(10));
    out.extend((0..2).map(|_| draw(&mut bin)));
    assert!(
        out.iter().any(|slot| slot.base() == early),
        "a short list of regions takes the lowest"
    );

    out.extend((0..10_000).map(|_| draw(&mut bin)));
    let lone = out[20].base();
    bin.put_one(out.swap_remove(20));
    out.extend((0..5000).map(|_| draw(&mut bin)));
    assert!(out.iter().all(|slot| slot.base() != lone), "one slot is not worth a round");

    out.drain(1000..2000).for_each(|slot| bin.put_one(slot));
    assert!((0..5000).any(|_| draw(&mut bin).base() == lone));
}

#[test]
fn a_freed_slot_is_never_the_next_one_drawn() {
    for bits in 0..3 {
        let (mut bin, mut last) = (bin(bits, 0, 3), None);
        for round in 0..200 {
            let avoid = last.filter(|_| round % 2 == 0);
            let (slot, _) = bin.draw_one(avoid).unwrap();
            assert_ne!(last.replace(slot.base()), Some(slot.base()));
            bin.put_one(slot);
        }
    }
}

/// Several draws share one random word, and must use different parts of it.
#[test]
fn a_draw_tells_nothing_about_the_next() {
    for members in [64, 200, 256, 512, 1 << 15] {
        let (random, mut places) = (seeded(4), Vec::new());
        let mut pool: Vec<_> = (0..members).collect();
        while places.len() < 4096 {
            // Each slot that goes in has a number of its own, so those that come out tell a place.
            let mut batch: Vec<_> = (members..).take(pool::draws_per_word(members)).collect();
            pool::exchange(&mut pool, &mut batch, random.word() as usize);
            for at in (0..batch.len()).rev() {
                batch[at] =
                    if batch[at] < members { batch[at] } else { batch[batch[at] - members] };
                pool[batch[at]] = batch[at];
                places.push(batch[at]);
            }
        }
        let ends = |place: usize| [place % 8, place * 8 / members];
        for (first, second) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let pair = |pair: &[usize]| ends(pair[0])[first] * 8 + ends(pair[1])[second];
            assert_uniform(64, places.windows(2).map(pair));
        }
    }
}

#[test]
fn numbers_below_a_bound_are_uniform() {
    let random = seeded(4);
    assert_uniform(7, (0..2000).map(|_| random.below(7)));
    assert_eq!((random.below(0), random.below(1)), (0, 0));
}

#[test]
fn a_draw_counts_as_demand_only_as_far_as_it_passes_the_peak() {
    let mut bin = bin(2, 4, 7);
    let mut slots = draw(&mut bin, 50);
    bin.put(&mut slots, 0);
    assert_eq!((bin.out(), bin.waiting().count()), (0, 16));
    let rises = (0..52).map(|_| bin.draw_one(None).unwrap().1);
    assert_eq!(Vec::from_iter(rises)[48..], [0, 0, 1, 1]);
    assert_eq!(bin.peak, 52);
}

#[test]
fn the_pool_is_renewed_once_the_bin_has_shrunk_to_half() {
    let mut bin = bin(8, 0, 8);
    let mut slots = draw(&mut bin, 10_000 - 256);
    for (kept, pool) in [(5000, 256), (4999, 0)] {
        bin.put(&mut slots, kept - 256);
        bin.renew_scattered_pool();
        assert_eq!(bin.waiting().count(), pool);
    }
}

#[test]
fn a_pool_is_dear_to_refill_if_it_is_an_eighth_of_the_quarantine() {
    let is_cheap = |quarantine| {
        let options = Options::new().parse("preset=strict").unwrap().with_quarantine(quarantine);
        bin_with(options, 9).is_cheap_to_refill()
    };
    let edge = 8 * 256 * crate::logic::class::slot_size(3);
    assert_eq!([0, 1, edge, edge + 8].map(is_cheap), [true, false, false, true]);
}

#[test]
fn each_kind_of_period_notes_use_for_itself() {
    let mut bin = bin(2, 0, 10);
    draw(&mut bin, 1);
    let periods = [Period::Second, Period::Second, Period::Growth, Period::Growth];
    assert_eq!(periods.map(|period| bin.was_unused(period)), [false, true, false, true]);
    assert_eq!([bin.dissolve(), bin.dissolve()], [true, false]);
}

#[test]
fn a_long_ordered_bin_starts_again_when_a_128th_of_its_slots_are_free() {
    if !has_small_pages() {
        return;
    }
    for (freed, starts_again) in [(100, false), (250, true)] {
        let mut bin = bin(0, 0, 11);
        let mut out = Vec::from_iter((0..20_000).map(|_| bin.draw_one(Some(0)).unwrap().0));
        let first = out[0].base();
        out.drain(..freed).for_each(|slot| bin.put_one(slot));
        assert_eq!(
            (0..3000).any(|_| bin.draw_one(Some(0)).unwrap().0.base() == first),
            starts_again
        );
    }
}
