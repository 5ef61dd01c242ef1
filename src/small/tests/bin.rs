use std::vec::Vec;

use super::{PLAIN, Rig, bases, usual_class};
use crate::class::Entropy;
use crate::small::pool::Slot;
use crate::small::shelf::Shape;
use crate::testing::{alone, class_of};

fn draw_one(rig: &mut Rig, avoid: Option<usize>) -> Slot {
    rig.bin.draw_one(avoid, rig.terms(), &mut rig.random).unwrap().0
}

#[test]
fn the_pool_is_full_at_every_draw_and_no_slot_is_in_two_places() {
    let (mut rig, mut held) = (Rig::new(usual_class(), PLAIN), Vec::new());
    let mut peak = 0;
    for _ in 0..100 {
        let mut batch = held.split_off(held.len() - rig.random.below(held.len().min(8) + 1));
        let freed = batch.len();
        batch.resize(8, Slot::NONE);
        let draw = rig.bin.draw(&mut batch, freed, rig.terms(), &mut rig.random).unwrap();
        assert_eq!(draw.count, 8);
        held.extend(batch);
        peak = held.len().max(peak);
        assert_eq!(
            (rig.bin.pool.slots().len(), rig.bin.out(), rig.bin.peak),
            (16, held.len(), peak)
        );
    }
    assert_eq!(bases(&[&held, rig.bin.pool.slots()].concat()).len(), held.len() + 16);
}

#[test]
fn a_freed_slot_is_never_the_next_one_drawn() {
    for bits in 0..3 {
        let entropy = Entropy { bits, full_pools: true };
        let mut rig = Rig::new(usual_class(), Shape { entropy, ..PLAIN });
        let mut last = draw_one(&mut rig, None);
        for round in 0..200 {
            rig.bin.put_one(last, rig.terms());
            // Another thread's draw moves it into the pool.
            let others = (round % 2 == 0).then(|| draw_one(&mut rig, Some(0)));
            let next = draw_one(&mut rig, (round % 4 < 2).then_some(last.base));
            assert_ne!(next, last);
            rig.put(others.as_slice());
            last = next;
        }
    }
}

#[test]
fn a_bin_has_collapsed_only_when_most_of_many_blocks_are_gone() {
    let mut rig = Rig::new(usual_class(), PLAIN);
    let only = draw_one(&mut rig, None);
    rig.put(&[only]);
    assert!(!rig.bin.has_collapsed());
    let slots: Vec<_> = (0..400).map(|_| draw_one(&mut rig, None)).collect();
    rig.put(&slots[200..]);
    assert!(!rig.bin.has_collapsed());
    rig.put(&slots[2..200]);
    assert!(rig.bin.has_collapsed());
    rig.bin.dissolve_pool(rig.terms());
    assert!(!rig.bin.has_collapsed());
    assert_eq!((rig.bin.shelf.taken, rig.bin.out(), rig.bin.peak), (2, 2, 400));
    draw_one(&mut rig, None);
    assert_eq!(rig.bin.pool.slots().len(), 16);
}

/// Draws, and returns by how many MiB the clock advances before the bin turns idle.
fn wait_for_idleness(rig: &mut Rig) -> usize {
    draw_one(rig, None);
    let mut turns = (1..600).filter(|_| {
        rig.ledger.regret(1 << 20);
        rig.bin.has_turned_idle(2 << 20, rig.terms())
    });
    let wait = turns.next().unwrap();
    assert_eq!(turns.next(), None);
    wait
}

#[test]
fn a_bin_turns_idle_once_and_later_after_each_false_alarm() {
    let mut rig = Rig::new(usual_class(), PLAIN);
    assert_eq!([(); 6].map(|()| wait_for_idleness(&mut rig)), [2, 4, 8, 16, 32, 64]);
}

#[test]
fn a_costly_pool_is_kept_for_longer() {
    let mut rig = Rig::new(class_of((64 << 10) - 2), PLAIN);
    assert_eq!(wait_for_idleness(&mut rig), 8);
}

#[test]
fn a_bin_that_runs_out_of_memory_loses_no_slot_and_recovers() {
    alone(|| {
        let mut rig = Rig::new(class_of(30_000), PLAIN);
        let mut held = Vec::with_capacity(1000);
        held.push(draw_one(&mut rig, None));
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the calls only read and write the limits.
        let ran_out = unsafe {
            libc::getrlimit(libc::RLIMIT_AS, &mut limit);
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: 0, ..limit });
            let mut draw = || Some(rig.bin.draw_one(None, rig.terms(), &mut rig.random)?.0);
            held.extend(core::iter::from_fn(&mut draw).take(500));
            let ran_out = draw().is_none();
            libc::setrlimit(libc::RLIMIT_AS, &limit);
            ran_out
        };
        if !ran_out {
            return std::eprintln!("skipped: this system ignores RLIMIT_AS");
        }
        assert_eq!((rig.bin.pool.slots().len(), rig.bin.out()), (16, held.len()));
        held.push(draw_one(&mut rig, None));
        assert_eq!(bases(&[&held, rig.bin.pool.slots()].concat()).len(), held.len() + 16);
    });
}
