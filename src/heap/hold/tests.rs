//! The hold of freed large blocks.

use std::vec::Vec;

use crate::heap::hold::Hold;
use crate::sys::page_size;
use crate::testing::support::{held, seeded};

/// Frees `count` blocks, and gives for each that left how many were freed after it until then.
/// They are told apart by their lengths.
fn waits(hold: &mut Hold, count: usize) -> Vec<usize> {
    let (random, mut lengths, mut waits) = (seeded(5), Vec::new(), Vec::new());
    for pages in 1..=count {
        let (block, range) = held(pages * page_size());
        lengths.push(range.len());
        assert!(hold.add(block).is_ok());
        while let Some(due) = hold.take_due(&random) {
            waits.push(lengths.iter().rev().position(|&len| len == due.len()).unwrap());
        }
    }
    waits
}

#[test]
fn a_block_waits_its_turn_and_then_leaves_at_random() {
    let mut hold = Hold::new(16, usize::MAX);
    let mut waits = waits(&mut hold, 300);
    assert_eq!(core::iter::from_fn(|| hold.take_beyond(0)).count(), 16 + 64);
    assert_eq!(waits.len(), 300 - 16 - 64);
    waits.sort_unstable();
    waits.dedup();
    assert!(waits[0] >= 16 && waits.len() > 64, "{waits:?}");
}

#[test]
fn the_hold_stays_within_its_bytes_and_keeps_the_newest() {
    let most = 400 * page_size();
    let mut hold = Hold::new(1000, most);
    let waits = waits(&mut hold, 60);
    assert!(waits.iter().all(|&wait| wait >= 3), "{waits:?}");
    assert!(hold.take_beyond(most).is_none());
    let mut take_beyond = |bytes| -> usize {
        core::iter::from_fn(|| hold.take_beyond(bytes)).map(|held| held.len()).sum()
    };
    let (first, rest) = (take_beyond(most / 4), take_beyond(0));
    assert!((most / 2..=most).contains(&(first + rest)) && (1..=most / 4).contains(&rest));
    assert_eq!((hold.bytes, hold.waiting_bytes), (0, 0));
}
