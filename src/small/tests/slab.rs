use std::collections::BTreeSet;
use std::vec;
use std::vec::Vec;

use super::{PLAIN, Rig, usual_class};
use crate::small::slab::Queue::{self, Quarantined, Released, Settled, Spare, Thinned, Touched};
use crate::small::slab::Slabs;
use crate::testing::seeded;

const QUEUES: [Queue; 6] = [Settled, Touched, Spare, Thinned, Released, Quarantined];

fn slabs(count: usize, slots: usize) -> Slabs {
    let mut rig = Rig::new(usual_class(), PLAIN);
    rig.take(1);
    let mut slabs = Slabs::new(slots);
    for slab in 0..count {
        assert_eq!(slabs.add(rig.bin.shelf.slabs[0].region, slots, 1), Some(slab));
    }
    slabs
}

fn take(slabs: &mut Slabs, slab: usize, word: &mut usize, most: usize) -> Vec<usize> {
    let mut out = vec![0; most];
    let count = slabs.take(slab, word, &mut out, |slot| slot);
    out[..count].to_vec()
}

#[test]
fn a_new_slab_gives_each_slot_once_in_order() {
    for slots in 1..=193 {
        let (mut slabs, mut word) = (slabs(2, slots), 0);
        assert!(slabs[1].is_empty());
        let batches = (0..=slots / 7).flat_map(|_| take(&mut slabs, 1, &mut word, 7));
        assert!(batches.eq(0..slots));
        assert!(slabs[1].free == 0 && !slabs[1].is_empty());
        assert!((0..slots.next_multiple_of(64)).all(|slot| !slabs.is_free(1, slot)));
        assert!(take(&mut slabs, 0, &mut 0, 200).into_iter().eq(0..slots));
    }
}

#[test]
fn bitmaps_agree_with_sets() {
    const SLOTS: usize = 150;
    let (mut slabs, mut random) = (slabs(3, SLOTS), seeded(5));
    let mut free = vec![(0..SLOTS).collect::<BTreeSet<_>>(); 3];
    let spacers = [0, 70, 149];
    for (slab, spacer) in spacers.into_iter().enumerate() {
        slabs.make_spacer(slab, spacer);
        free[slab].remove(&spacer);
        assert!(slabs[slab].is_empty());
    }
    for _ in 0..1500 {
        let (slab, slot) = (random.below(3), random.below(SLOTS));
        if random.below(16) == 0 {
            let (most, mut word) = (random.below(20), 0);
            let lowest: Vec<_> = (0..most).map_while(|_| free[slab].pop_first()).collect();
            assert_eq!(take(&mut slabs, slab, &mut word, most), lowest);
            assert!(free[slab].first().is_none_or(|&first| first >= 64 * word));
        } else if slot != spacers[slab] && free[slab].insert(slot) {
            slabs.put([(slab, slot)].into_iter(), None);
        }
        assert_eq!(slabs[slab].free as usize, free[slab].len());
        assert_eq!(slabs.is_free(slab, slot), free[slab].contains(&slot));
        let range = slot..slot + random.below(SLOTS - slot + 1);
        let first_taken = range.clone().find(|slot| !free[slab].contains(slot));
        assert_eq!(slabs.first_taken(slab, range), first_taken);
    }
}

#[test]
fn queues_agree_with_lists() {
    let (mut slabs, mut random) = (slabs(12, 1), seeded(6));
    let mut lists = [const { Vec::new() }; 6];
    for _ in 0..2000 {
        let (slab, queue) = (random.below(12), QUEUES.get(random.below(7)).copied());
        slabs.enqueue(slab, queue);
        lists.iter_mut().for_each(|list| list.retain(|&held| held != slab));
        queue.inspect(|&queue| lists[queue as usize].push(slab));
        assert_eq!(slabs[slab].queue, queue);
        for (queue, list) in QUEUES.into_iter().zip(&lists) {
            assert_eq!(slabs.oldest(queue), list.first().copied());
            assert_eq!(slabs.newest(queue), list.last().copied());
        }
    }
}

#[test]
fn removing_any_run_keeps_the_bitmaps_and_queues_of_the_rest() {
    for (start, end) in (0..5).flat_map(|start| (start..=5).map(move |end| (start, end))) {
        let mut slabs = slabs(5, 130);
        for slab in 0..5 {
            take(&mut slabs, slab, &mut 0, 25 * (slab + 1));
            slabs.enqueue(slab, Some(QUEUES[slab % 2]));
        }
        let region = slabs[0].region;
        slabs.remove(start..end);
        assert_eq!(slabs.add(region, 130, 1), Some(5 - (end - start)));
        assert_eq!(slabs.first_taken(slabs.len() - 1, 0..130), None);
        for (now, was) in (0..start).chain(end..5).enumerate() {
            assert!(take(&mut slabs, now, &mut 0, 130).into_iter().eq(25 * (was + 1)..130));
            assert_eq!(slabs.oldest(QUEUES[was % 2]), Some(now));
            slabs.enqueue(now, None);
        }
        assert!(QUEUES.into_iter().all(|queue| slabs.oldest(queue).is_none()));
    }
}
