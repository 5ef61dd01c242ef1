//! Slots in a region. Offsets count from its first slot, which is `FIRST_SLOT` bytes into a page.

use super::arithmetic::{quotient_is_unique, reciprocal_divides};
use super::logic::bitmap;
use super::logic::class::slot_size;
use super::logic::geometry::{FIRST_SLOT, Geometry, Position};
use super::terms::*;

//@ requires class < CLASSES && is_page_size(page)
pub fn every_class_has_a_geometry(class: usize, page: usize, guard_interval: usize) {
    assert!(is_geometry(Geometry::new(slot_size(class), page, guard_interval), page));
}

//@ requires is_geometry(geometry, page) && is_slot(geometry, slab, slot)
pub fn is_off_the_guard_page(geometry: Geometry, page: usize, slab: usize, slot: usize) {
    let start = FIRST_SLOT + geometry.offset_of(slab, slot);
    let guard_page = (slab + 1) * geometry.stride - page;
    assert!(slab * geometry.stride < start && start + geometry.slot_size <= guard_page);
    assert!(guard_page == slab * geometry.stride + geometry.pages(page) * page);
}

/// An overflow from any slot meets the page after its slab within `longest_slab` pages, or else on leaving
/// the last page of that slot. With the default of 10, that is 13 pages.
//@ requires is_slot_size(size) && is_page_size(page)
pub fn guard_page_is_near(size: usize, page: usize, guard_interval: usize) {
    let geometry = Geometry::new(size, page, guard_interval);
    let (guard_page, end) = (geometry.stride - page, FIRST_SLOT + geometry.slots_per_slab * size);
    assert!(end <= guard_page && guard_page < end + page);
    assert!(geometry.slots_per_slab == 1 || guard_page <= longest_slab(guard_interval) * page);
    assert!(longest_slab(10) == 13);
}

/// `slab_at` gives the slab that `locate` does.
pub fn slab_is_found(geometry: Geometry, offset: usize) {
    if let Some(at) = geometry.locate(offset) {
        assert!(geometry.slab_at(offset) == at.slab);
    }
}

/// Slots come in order, each ending before the next starts.
//@ requires is_geometry(geometry, page) && is_slot(geometry, a.0, a.1) && is_slot(geometry, b.0, b.1)
//@ requires a.0 < b.0 || a.0 == b.0 && a.1 < b.1
pub fn are_disjoint(geometry: Geometry, page: usize, a: (usize, usize), b: (usize, usize)) {
    assert!(geometry.offset_of(a.0, a.1) + geometry.slot_size <= geometry.offset_of(b.0, b.1));
}

//@ requires is_geometry(geometry, page) && is_slot(geometry, slab, slot)
//@ requires region % page == 0 && region < 1 << 63
pub fn is_aligned(geometry: Geometry, page: usize, region: usize, slab: usize, slot: usize) {
    assert!(region % 64 == 0 && geometry.stride % 64 == 0);
    //@ use product_is_multiple(slab, geometry.stride, 64)
    //@ use product_is_multiple(slot, geometry.slot_size, 64)
    //@ use product_is_multiple(slot, geometry.slot_size, 16)
    //@ use product_is_multiple(slot, geometry.slot_size, 8)
    let base = region + FIRST_SLOT + geometry.offset_of(slab, slot) + 1;
    assert!(is_base(base, geometry.slot_size));
}

/// Both multiplications by a reciprocal are exact divisions.
//@ requires is_geometry(geometry, page) && offset < MAX_REGION
//@ ensures result == divided(geometry, offset)
fn locate(geometry: Geometry, page: usize, offset: usize) -> Option<Position> {
    let (size, filled) = (geometry.slot_size, geometry.stride - geometry.gap);
    let (slab, of_stride) =
        reciprocal_divides(offset, geometry.stride, geometry.stride_reciprocal, filled);
    let in_slab = offset % geometry.stride;
    assert!((of_stride < geometry.filled) == (in_slab < filled));
    assert!((in_slab < filled) == (in_slab / size < geometry.slots_per_slab));
    let packed = offset - slab * geometry.gap;
    assert!(packed == (slab * geometry.slots_per_slab + in_slab / size) * size + in_slab % size);
    quotient_is_unique(
        packed,
        size,
        slab * geometry.slots_per_slab + in_slab / size,
        in_slab % size,
    );
    let (index, _) = reciprocal_divides(packed, size, geometry.slot_reciprocal, 1);
    assert!(packed - index * size == in_slab % size);
    geometry.locate(offset)
}

//@ requires is_bounded(geometry) && geometry.stride > 0 && offset < MAX_REGION
fn divided(geometry: Geometry, offset: usize) -> Option<Position> {
    let (slab, in_slab) = (offset / geometry.stride, offset % geometry.stride);
    let (slot, within) = (in_slab / geometry.slot_size, in_slab % geometry.slot_size);
    if slot < geometry.slots_per_slab { Some(position(geometry, slab, slot, within)) } else { None }
}

//@ requires is_bounded(geometry) && slab < MAX_REGION && slot < geometry.slots_per_slab
fn position(geometry: Geometry, slab: usize, slot: usize, within: usize) -> Position {
    Position { slab, index: slab * geometry.slots_per_slab + slot, within, is_start: within == 0 }
}

/// Every byte of a slot leads back to it.
//@ requires is_geometry(geometry, page) && is_slot(geometry, slab, slot)
//@ requires within < geometry.slot_size
pub fn is_found(geometry: Geometry, page: usize, slab: usize, slot: usize, within: usize) {
    let offset = geometry.offset_of(slab, slot) + within;
    let in_slab = slot * geometry.slot_size + within;
    //@ use quotient_is_unique(offset, geometry.stride, slab, in_slab)
    //@ use quotient_is_unique(in_slab, geometry.slot_size, slot, within)
    assert!(locate(geometry, page, offset) == Some(position(geometry, slab, slot, within)));
}

/// No other byte leads to a slot.
//@ requires is_geometry(geometry, page) && offset < MAX_REGION
pub fn nothing_else_is_found(geometry: Geometry, page: usize, offset: usize) {
    if let Some(at) = locate(geometry, page, offset) {
        let slot = at.index - at.slab * geometry.slots_per_slab;
        assert!(slot < geometry.slots_per_slab && at.within < geometry.slot_size);
        assert!(offset == geometry.offset_of(at.slab, slot) + at.within);
        assert!(at.is_start == (at.within == 0));
    }
}

/// How `sys` decides that a page may be released. `first` is the number that the slab's first slot has
/// in its region's three bitmaps.
//@ requires is_geometry(geometry, page) && index < 64 && first < 1 << 62
//@ ensures forall |n: usize| result && n >= first && touches(geometry, n - first, index, page) ==> in_any(ready, parked, spacers, n)
pub fn is_page_empty(
    geometry: Geometry,
    first: usize,
    index: usize,
    page: usize,
    ready: &[u64],
    parked: &[u64],
    spacers: &[u64],
) -> bool {
    let (start, end) = geometry.slots_on_page(first, index, page);
    bitmap::cover(ready, parked, spacers, start, end)
}

/// A bitmap's word has exactly its members, also beyond its end.
pub fn word_has_the_members(words: &[u64], number: usize) {
    assert!(has_bit(bitmap::word(words, number / 64), number) == bitmap::contains(words, number));
}
