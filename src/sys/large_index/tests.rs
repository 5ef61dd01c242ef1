//! The way from an address to a large block.

use core::ops::Range;
use std::vec::Vec;

use crate::sys::page_map::GRANULE;
use crate::sys::{ADDRESS_LIMIT, Held, large, page_size};
use crate::testing::support::{alone, held, seeded};

/// The addresses on both sides of each page's start, in and around a range.
fn edges(range: &Range<usize>) -> impl Iterator<Item = usize> {
    (range.start..=range.end).step_by(page_size()).flat_map(|edge| [edge - 1, edge])
}

#[test]
fn each_address_leads_to_its_own_mapping_as_neighbors_come_and_go() {
    alone(|| {
        let (mut all, random) = (Vec::<(Held, Range<usize>)>::new(), seeded(7));
        for _ in 0..200 {
            let changed = if random.below(24) < all.len() {
                all.swap_remove(random.below(all.len())).1
            } else {
                // Some lie within one granule, and some cover whole ones.
                let most = [GRANULE / 4, 4 * GRANULE][random.below(2)];
                all.push(held((1 + random.below(most)).next_multiple_of(page_size())));
                all[all.len() - 1].1.clone()
            };
            let ranges = || all.iter().map(|(_, range)| range.clone());
            let ends = ranges().flat_map(|Range { start, end }| [start - 1, start, end - 1, end]);
            for address in edges(&changed).chain(ends) {
                let owner = ranges().find(|range| range.contains(&address));
                assert_eq!(large::find(address).map(|entry| entry.range()), owner);
                assert!(large::find(address + ADDRESS_LIMIT).is_none());
            }
        }
        assert!(large::entries().count() <= 24, "entries are reused");
    });
}
