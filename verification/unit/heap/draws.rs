//! Draws from a bin's pool and delay are uniform.

use std::collections::BTreeSet;
use std::vec;
use std::vec::Vec;

use crate::heap::bin::Bin;
use crate::heap::ledger::Ledger;
use crate::heap::shelf::{FixedOptions, HeapView};
use crate::logic::class::Entropy;
use crate::logic::pool;
use crate::sys::region::Owner;
use crate::sys::{Shape, SlotList};
use crate::testing::{seeded, usual_mode};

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

fn view(ledger: &Ledger) -> HeapView<'_> {
    HeapView { ledger, mode: usual_mode(), quarantine: 0 }
}

fn bin(bits: usize, reuse_delay: usize, ledger: &Ledger) -> Bin {
    let entropy = Entropy { bits, full_pools: true };
    let options = FixedOptions { entropy, reuse_delay, guard_interval: 0, overprovision: 0 };
    Bin::new(Owner { heap: 0, arena: 0, class: 3 }, options, view(ledger))
}

/// The pool, and then the delay.
fn waiting(bin: &Bin) -> Vec<usize> {
    bin.waiting().map(|slot| slot.base()).collect()
}

#[test]
fn the_pool_is_full_at_every_draw_and_each_of_its_slots_is_equally_likely() {
    for bits in [1, 4, 8] {
        let (ledger, mut random, mut out) = (Ledger::default(), seeded(1), BTreeSet::new());
        let mut bin = bin(bits, 0, &ledger);
        let draw = |_| {
            let (before, mut batch) =
                (waiting(&bin), SlotList::with_capacity(Shape::of(3), 3).unwrap());
            bin.draw((&mut batch, &mut SlotList::none()), None, view(&ledger), &mut random)?;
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
    let (ledger, mut random, mut places) = (Ledger::default(), seeded(2), Vec::new());
    let mut bin = bin(0, 5, &ledger);
    for round in 0..1000 {
        let (slot, _) = bin.draw_one(None, view(&ledger), &mut random).unwrap();
        let base = slot.base();
        bin.put_one(slot, view(&ledger), &mut random);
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
        let (ledger, mut random) = (Ledger::default(), seeded(5));
        let (mut bin, mut places) = (bin(bits, 0, &ledger), vec![Vec::new(); len]);
        for _ in 0..400 {
            let (before, mut batch) =
                (waiting(&bin), SlotList::with_capacity(Shape::of(3), len).unwrap());
            bin.draw((&mut batch, &mut SlotList::none()), None, view(&ledger), &mut random)
                .unwrap();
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
fn a_long_ordered_shelf_goes_on_from_its_last_slot_and_starts_again_when_enough_are_free() {
    let (ledger, mut random) = (Ledger::default(), seeded(6));
    let mut bin = bin(0, 0, &ledger);
    let mut draw = |bin: &mut Bin| bin.draw_one(Some(0), view(&ledger), &mut random).unwrap().0;
    let give_back = |bin: &mut Bin, slot| bin.put_one(slot, view(&ledger), &mut seeded(7));
    let mut out: Vec<_> = (0..100).map(|_| draw(&mut bin)).collect();
    let early = out[10].base();
    give_back(&mut bin, out.swap_remove(10));
    out.extend((0..2).map(|_| draw(&mut bin)));
    assert!(out.iter().any(|slot| slot.base() == early), "a short shelf takes the lowest");

    out.extend((0..10_000).map(|_| draw(&mut bin)));
    let lone = out[20].base();
    give_back(&mut bin, out.swap_remove(20));
    out.extend((0..5000).map(|_| draw(&mut bin)));
    assert!(out.iter().all(|slot| slot.base() != lone), "one slot is not worth a round");

    out.drain(1000..2000).for_each(|slot| give_back(&mut bin, slot));
    assert!((0..5000).any(|_| draw(&mut bin).base() == lone));
}

#[test]
fn a_freed_slot_is_never_the_next_one_drawn() {
    for bits in 0..3 {
        let (ledger, mut random, mut last) = (Ledger::default(), seeded(3), None);
        let mut bin = bin(bits, 0, &ledger);
        for round in 0..200 {
            let avoid = last.filter(|_| round % 2 == 0);
            let (slot, _) = bin.draw_one(avoid, view(&ledger), &mut random).unwrap();
            assert_ne!(last.replace(slot.base()), Some(slot.base()));
            bin.put_one(slot, view(&ledger), &mut random);
        }
    }
}

/// Several draws share one random word, and must use different parts of it.
#[test]
fn a_draw_tells_nothing_about_the_next() {
    for members in [64, 200, 256, 512, 1 << 15] {
        let (mut random, mut places) = (seeded(4), Vec::new());
        let mut pool: Vec<_> = (0..members).collect();
        while places.len() < 4096 {
            // Each slot that goes in has a number of its own, so those that come out tell a place.
            let mut batch: Vec<_> = (members..).take(pool::draws_per_word(members)).collect();
            pool::exchange(&mut pool, &mut batch, random.word());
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
    let mut random = seeded(4);
    assert_uniform(7, (0..2000).map(|_| random.below(7)));
    assert_eq!((random.below(0), random.below(1)), (0, 0));
}
