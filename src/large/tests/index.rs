use core::ops::Range;
use std::vec::Vec;

use crate::large::index::Index;
use crate::testing::seeded;

const PAGE: usize = 4096;

/// Page boundaries at and next to the edges of branches, at each level.
fn edges() -> Vec<usize> {
    let at_levels =
        [1 << 21, 1 << 30, 1 << 39, 3 << 39].map(|edge| [edge - PAGE, edge, edge + PAGE]);
    [&[0], at_levels.as_flattened(), &[(1 << 48) - PAGE, 1 << 48]].concat()
}

fn check(index: &Index, ranges: &[(Range<usize>, usize)], addresses: &[usize]) {
    for address in addresses.iter().flat_map(|&edge| [edge.wrapping_sub(1), edge]) {
        let owner = ranges.iter().find(|(range, _)| range.contains(&address));
        assert_eq!(index.get(address), owner.map(|(_, number)| *number), "{address:#x}");
    }
}

#[test]
fn every_range_between_edges_is_marked_and_cleared_exactly() {
    let (edges, mut used) = (edges(), Index::new());
    for (&start, &end) in edges.iter().flat_map(|start| edges.iter().map(move |end| (start, end))) {
        // A new index marks at upper levels. A used one already has nodes there.
        for index in [&mut Index::new(), &mut used].into_iter().filter(|_| start < end) {
            check(index, &[], &edges);
            index.set(start..end, Some(start % 7));
            check(index, &[(start..end, start % 7)], &edges);
            index.set(start..end, None);
            check(index, &[], &edges);
        }
    }
}

#[test]
fn neighbouring_ranges_never_disturb_each_other() {
    let (edges, mut index, mut random) = (edges(), Index::new(), seeded(7));
    let mut ranges: Vec<(Range<usize>, usize)> = Vec::new();
    for number in 0..300 {
        let first = random.below(edges.len() - 1);
        let new = edges[first]..edges[(first + 1 + random.below(3)).min(edges.len() - 1)];
        for (old, _) in ranges.extract_if(.., |(old, _)| old.start < new.end && new.start < old.end)
        {
            index.set(old, None);
        }
        index.set(new.clone(), Some(number));
        ranges.push((new, number));
        check(&index, &ranges, &edges);
    }
}

#[test]
fn after_a_reserve_the_two_worst_ranges_need_no_memory() {
    crate::testing::alone(|| {
        let mut index = Index::new();
        for round in 0..40 {
            index.reserve().unwrap();
            let before = crate::sys::metadata_bytes();
            for range in [2 * round, 2 * round + 1] {
                index.set((range << 41) + PAGE..(range << 41) + (1 << 40) - PAGE, Some(range));
            }
            assert_eq!(crate::sys::metadata_bytes(), before);
        }
    });
}
