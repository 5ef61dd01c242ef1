use std::vec::Vec;

use crate::block::Block;
use crate::large::mapping::Mapping;
use crate::large::table::{LONGEST_HELD, Table, round_to_step};
use crate::record::{Family, History, State};

const PAGE: usize = 4096;

fn add(table: &mut Table, start: usize, len: usize, is_isolated: bool) -> usize {
    let state = State::Live(Family::Malloc);
    let block = Block { address: start, size: len, state, history: History::NONE, heap: 0 };
    table.reserve().unwrap();
    table.add(Mapping::bare(start, len), block, is_isolated).unwrap()
}

fn due(table: &mut Table, all: bool) -> Vec<usize> {
    core::iter::from_fn(|| table.take_due(all)).map(|mapping| mapping.start).collect()
}

fn id_at(table: &Table, address: usize) -> Option<usize> {
    table.find(address).map(|(id, _)| id)
}

#[test]
fn an_entry_is_found_where_its_mapping_is_now() {
    let mut table = Table::new();
    let (first, second) =
        (add(&mut table, PAGE, PAGE, false), add(&mut table, 2 * PAGE, PAGE, true));
    let owners = |table: &Table| [0, 1, 2, 3, 4].map(|page| id_at(table, page * PAGE));
    assert_eq!(owners(&table), [None, Some(first), Some(second), None, None]);
    table.update(first, Mapping::bare(3 * PAGE, 2 * PAGE));
    assert_eq!(owners(&table), [None, None, Some(second), Some(first), Some(first)]);
    assert_eq!((table.live, due(&mut table, true).len()), ([1, 1], 0));
}

#[test]
fn freed_mappings_are_held_back_in_order_and_their_entries_are_reused() {
    for (len, held) in [(PAGE, 16..1000), (LONGEST_HELD / 4, 4..5), (LONGEST_HELD, 1..2)] {
        let (mut table, mut gone) = (Table::new(), Vec::new());
        for start in (0..2000).map(|number| number * len) {
            let id = add(&mut table, start, len, false);
            table.hold(id);
            gone.extend(due(&mut table, false));
            assert_eq!(id_at(&table, start), Some(id));
        }
        assert!(held.contains(&(2000 - gone.len())) && table.entries.len() <= held.end);
        gone.extend(due(&mut table, true));
        assert!(gone.iter().all(|&start| id_at(&table, start).is_none()) && table.live == [0, 0]);
        assert!(gone.into_iter().eq((0..2000).map(|number| number * len)));
        assert!(table.entries.iter().all(|entry| entry.block.state == State::Unused));
    }
}

#[test]
fn isolated_blocks_are_held_for_longer() {
    let mut table = Table::new();
    for number in 0..2000 {
        let id = add(&mut table, number * 3 * PAGE, 3 * PAGE, true);
        table.hold(id);
    }
    assert_eq!((due(&mut table, false).len(), due(&mut table, true).len()), (0, 2000));
}

#[test]
fn a_crowded_table_keeps_mappings_vacant_until_the_crowd_is_gone() {
    let (mut table, mut crowd) = (Table::new(), Vec::new());
    while !table.is_crowded() {
        crowd.push(add(&mut table, crowd.len() * PAGE, PAGE, crowd.len() % 2 == 0));
        assert!(crowd.len() < 30_000, "holes between these could use up the mappings");
    }
    let lengths = (3..200).map(|pages| pages * PAGE).chain([LONGEST_HELD]);
    for (number, len) in lengths.enumerate() {
        let id = add(&mut table, (number + 1) << 30, len, false);
        table.hold(id);
    }
    assert!(due(&mut table, false).is_empty());
    assert_eq!(table.find(1 << 30).unwrap().1.block.state, State::Unused);
    for wanted in [3, 9, 33, 100].map(|pages| round_to_step(pages * PAGE)) {
        let mapping = table.take_vacant(wanted).unwrap();
        assert!((wanted..wanted + wanted / 4).contains(&mapping.len));
        assert_eq!(id_at(&table, mapping.start), None);
    }
    assert!(table.take_vacant(3 * PAGE).is_none());
    table.hold(crowd[0]);
    assert!(table.is_crowded(), "a held isolated block is still part of the crowd");
    table.hold(crowd[1]);
    assert_eq!(due(&mut table, false).len(), 198 - 4);
}

#[test]
fn rounding_to_a_step_adds_less_than_a_quarter() {
    for len in (1..5000).chain([1 << 36, (1 << 36) + 1]).map(|pages| pages * PAGE) {
        let rounded = round_to_step(len);
        assert!((len..len + len / 4).contains(&rounded) && rounded.is_multiple_of(PAGE));
        assert_eq!(round_to_step(rounded), rounded);
    }
}
