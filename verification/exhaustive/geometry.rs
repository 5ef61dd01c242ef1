//! Every slab geometry, and every offset to its slab and slot.

use std::collections::{BTreeMap, BTreeSet};
use std::vec::Vec;

use crate::class::Class;
use crate::region::geometry::{FIRST_SLOT, Geometry, MAX_REGION, Position};

const PAGES: [usize; 3] = [4 << 10, 16 << 10, 64 << 10];

fn slot_sizes() -> BTreeSet<usize> {
    Class::all().map(Class::slot_size).collect()
}

/// Each different geometry once. Longer guard intervals add none, as a test below shows.
fn geometries() -> Vec<Geometry> {
    let mut all = BTreeMap::new();
    for (size, page) in slot_sizes().into_iter().flat_map(|size| PAGES.map(|page| (size, page))) {
        for interval in 0..=Geometry::LONGEST_AIM {
            let geometry = Geometry::new(size, page, interval);
            all.insert((size, geometry.slots_per_slab, geometry.stride), geometry);
        }
    }
    all.into_values().collect()
}

/// A geometry for each stride, whose `locate` shows its quotients even for bytes in no slot.
fn strides() -> impl Iterator<Item = Geometry> {
    let mut all: BTreeMap<_, _> = geometries().into_iter().map(|g| (g.stride, g)).collect();
    all.values_mut().for_each(|geometry| geometry.slots_per_slab = usize::MAX);
    all.into_values()
}

fn by_division(geometry: &Geometry, offset: usize) -> Option<Position> {
    let (slab, rest) = (offset / geometry.stride, offset % geometry.stride);
    let (slot, within) = (rest / geometry.slot_size, rest % geometry.slot_size);
    (slot < geometry.slots_per_slab).then_some(Position { slab, slot, within })
}

/// Checks each byte of a slab and of the gap after it, by counting.
fn check_stride(geometry: &Geometry, slab: usize) {
    let (mut slot, mut within) = (0, 0);
    for offset in slab * geometry.stride..MAX_REGION.min((slab + 1) * geometry.stride) {
        let expected = (slot < geometry.slots_per_slab).then_some(Position { slab, slot, within });
        assert!(geometry.locate(offset) == expected, "{geometry:?} at {}", { offset });
        within += 1;
        if within == geometry.slot_size {
            (slot, within) = (slot + 1, 0);
        }
    }
}

#[test]
fn every_geometry_keeps_its_slots_off_the_guard_page_and_near_the_interval() {
    for (size, page) in slot_sizes().into_iter().flat_map(|size| PAGES.map(|page| (size, page))) {
        for interval in 0..=Geometry::LONGEST_AIM {
            let geometry = Geometry::new(size, page, interval);
            let case = (geometry, page, interval);
            let (len, used) = (geometry.stride - page, FIRST_SLOT + geometry.slots_per_slab * size);
            assert!(geometry.slot_size == size && geometry.slots_per_slab > 0, "{case:?}");
            assert_eq!(len, used.next_multiple_of(page), "{case:?}");
            assert!(len - used < size, "another slot fits: {case:?}");
            assert!(len / page < 64 && geometry.stride <= MAX_REGION, "{case:?}");
            let aim = if interval == 0 { Geometry::LONGEST_AIM } else { interval };
            assert!(10 * len / page <= 13 * aim || geometry.slots_per_slab == 1, "{case:?}");
            assert!(10 * (len + size) / page >= 7 * aim, "{case:?}");
        }
    }
}

#[test]
fn the_usual_slabs_waste_little() {
    let wastes = slot_sizes().into_iter().filter(|&size| size <= 8192).map(|size| {
        let geometry = Geometry::new(size, 4096, 10);
        1000 - 1000 * geometry.slots_per_slab * size / (geometry.stride - 4096)
    });
    let wastes: Vec<_> = wastes.collect();
    assert!(wastes.iter().all(|&thousandths| thousandths < 80), "{wastes:?}");
    assert!(wastes.iter().sum::<usize>() < 10 * wastes.len(), "{wastes:?}");
}

fn check_long_intervals(intervals: impl Iterator<Item = usize> + Clone) {
    for (size, page) in slot_sizes().into_iter().flat_map(|size| PAGES.map(|page| (size, page))) {
        let longest = Geometry::new(size, page, Geometry::LONGEST_AIM);
        assert!(intervals.clone().all(|interval| Geometry::new(size, page, interval) == longest));
    }
}

#[test]
fn long_intervals_share_one_geometry() {
    check_long_intervals([Geometry::LONGEST_AIM + 1, 65_535].into_iter());
}

#[test]
#[ignore = "long"]
fn every_long_interval_shares_one_geometry() {
    check_long_intervals(Geometry::LONGEST_AIM..=65_535);
}

#[test]
fn the_edges_of_slabs_and_slots_are_located() {
    let check = |geometry: &Geometry, edge: usize| {
        for offset in [edge.saturating_sub(1), edge] {
            assert_eq!(geometry.locate(offset), by_division(geometry, offset), "{geometry:?}");
        }
    };
    for geometry in strides() {
        (0..MAX_REGION).step_by(geometry.stride).for_each(|edge| check(&geometry, edge));
    }
    for geometry in geometries() {
        let (slots, last_slab) = (geometry.slots_per_slab, MAX_REGION / geometry.stride - 1);
        for slot in [0, 1, slots / 2, slots - 1, slots] {
            check(&geometry, slot * geometry.slot_size);
            check(&geometry, last_slab * geometry.stride + slot * geometry.slot_size);
        }
    }
}

/// The first division depends on the stride alone.
#[test]
#[ignore = "long"]
fn every_offset_in_a_region_is_located_in_its_slab() {
    for geometry in strides() {
        (0..MAX_REGION.div_ceil(geometry.stride)).for_each(|slab| check_stride(&geometry, slab));
    }
}

/// The second division depends only on what the first left over.
#[test]
#[ignore = "long"]
fn every_offset_in_a_slab_is_located_in_its_slot() {
    for geometry in geometries() {
        check_stride(&geometry, MAX_REGION / geometry.stride - 1);
    }
}
