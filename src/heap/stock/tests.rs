//! The stock of large blocks' pages.

use std::vec::Vec;

use crate::heap::stock::Stock;
use crate::testing::support::mapping;

const MIB: usize = 1 << 20;

/// Drops a block and maps another, as a program that churns does.
fn churn(stock: &mut Stock, len: usize) {
    assert!(!stock.wants(len) && stock.take(len).is_none());
}

#[test]
fn only_churn_earns_room() {
    let mut stock = Stock::default();
    assert!((0..10).all(|_| stock.take(MIB).is_none()));
    churn(&mut stock, MIB);
    assert!((0..10).all(|_| stock.take(MIB).is_none()));
    assert!(stock.wants(MIB) && stock.take(MIB).is_none() && !stock.wants(MIB + 1));
}

#[test]
fn the_room_is_bounded_and_a_huge_block_earns_none() {
    let mut stock = Stock::default();
    churn(&mut stock, 1024 * MIB);
    assert!(stock.take(MIB).is_none() && !stock.wants(MIB));
    for len in (1..500).map(|count| count * MIB) {
        stock.wants(len);
        stock.take(len);
    }
    assert!(stock.wants(8 * MIB) && !stock.wants(256 * MIB));
}

#[test]
fn the_nearest_length_within_a_factor_of_four_is_taken() {
    let mut stock = Stock::default();
    for len in [16 * MIB, 4 * MIB, 8 * MIB] {
        assert!(stock.add(mapping(len), len).is_none());
    }
    assert_eq!(stock.bytes(), 28 * MIB);
    let mut take = |len| stock.take(len).map(|mapping| mapping.data().len() / MIB);
    assert_eq!([MIB - 4096, 65 * MIB].map(&mut take), [None, None]);
    assert_eq!([7, 1, 64, 8].map(|n| take(n * MIB)), [Some(8), Some(4), Some(16), None]);
}

#[test]
fn the_oldest_leaves_first_and_none_is_lost() {
    let mut stock = Stock::default();
    churn(&mut stock, 2 * MIB);
    let mappings: Vec<_> = (0..100).map(|_| mapping(MIB)).collect();
    let ranges: Vec<_> = mappings.iter().map(|mapping| mapping.range()).collect();
    let mut left: Vec<_> = mappings.into_iter().filter_map(|new| stock.add(new, MIB)).collect();
    left.extend(core::iter::from_fn(|| stock.take_excess(usize::MAX)));
    assert_eq!(stock.bytes(), 2 * MIB);
    left.extend(core::iter::from_fn(|| stock.take_excess(0)));
    assert!(left.iter().map(|mapping| mapping.range()).eq(ranges));
    assert!(stock.take(MIB).is_none() && stock.wants(3 * MIB), "the excess counts as dropped");
}

#[test]
fn a_mapping_leaves_after_a_whole_second_unused() {
    let mut stock = Stock::default();
    let mut a_second_later = |new: &[usize]| {
        new.iter().for_each(|&len| assert!(stock.add(mapping(len * MIB), len * MIB).is_none()));
        let old = core::iter::from_fn(|| stock.take_old());
        old.map(|mapping| mapping.data().len() / MIB).collect::<Vec<_>>()
    };
    assert_eq!(a_second_later(&[1, 2]), [0; 0]);
    assert_eq!(a_second_later(&[3]), [1, 2]);
    assert_eq!(a_second_later(&[]), [3]);
    assert_eq!(a_second_later(&[]), [0; 0]);
}
