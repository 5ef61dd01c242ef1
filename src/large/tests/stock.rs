use crate::large::mapping::Mapping;
use crate::large::stock::Stock;

const MIB: usize = 1 << 20;

/// Drops a block and maps another, as a program that churns does.
fn churn(stock: &mut Stock, len: usize) {
    assert!(!stock.wants(len) && stock.take(len).is_none());
}

#[test]
fn only_churn_earns_room() {
    let mut stock = Stock::new();
    assert!((0..10).all(|_| stock.take(MIB).is_none()));
    churn(&mut stock, MIB);
    assert!((0..10).all(|_| stock.take(MIB).is_none()));
    assert!(stock.wants(MIB) && stock.take(MIB).is_none() && !stock.wants(MIB + 1));
}

#[test]
fn the_room_is_bounded_and_a_huge_block_earns_none() {
    let mut stock = Stock::new();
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
    let mut stock = Stock::new();
    [16, 4, 8].into_iter().for_each(|n| assert!(stock.add(Mapping::bare(n, n * MIB)).is_none()));
    assert_eq!(stock.bytes(), 28 * MIB);
    let mut take = |len| stock.take(len).map(|mapping| mapping.start);
    assert_eq!([MIB - 4096, 65 * MIB].map(&mut take), [None, None]);
    assert_eq!([7, 1, 64, 8].map(|n| take(n * MIB)), [Some(8), Some(4), Some(16), None]);
}

#[test]
fn the_oldest_leaves_first_and_none_is_lost() {
    let mut stock = Stock::new();
    churn(&mut stock, 2 * MIB);
    let mut left: std::vec::Vec<_> =
        (0..100).filter_map(|start| stock.add(Mapping::bare(start, MIB))).collect();
    left.extend(core::iter::from_fn(|| stock.take_excess()));
    assert_eq!(stock.bytes(), 2 * MIB);
    left.extend(core::iter::from_fn(|| stock.take_oldest()));
    assert!(left.iter().map(|mapping| mapping.start).eq(0..100));
    assert!(stock.take(MIB).is_none() && stock.wants(3 * MIB), "the excess counts as dropped");
}
