//! Mapping and unmapping regions.
//!
//! Each region goes to a random page of a window, 32 GiB long, that is itself placed at random.
//! Nothing is reserved: the address is a hint. Sharing a window lets regions share page tables
//! and a leaf of the page map.

use super::geometry::Geometry;
use super::page_map::{self, ADDRESS_LIMIT, GRANULE, LEAF_SPAN};
use super::{Owner, Region, TOMBSTONE};
use crate::class::Class;
use crate::random::Random;
use crate::sys::memory::{self, Access};
use crate::sys::{self, Lock, store};

const TRIES_IN_WINDOW: usize = 8;
const WINDOWS_TRIED: usize = 3;

pub(crate) static PLACEMENT: Lock<Placement> =
    Lock::new(Placement { window: 0, unused: [[None; 32]; 2] });

pub(crate) struct Placement {
    /// Zero until it is chosen.
    window: usize,
    /// Chains of descriptions to reuse, by the width and the power of two of their records.
    unused: [[Option<&'static Region>; 32]; 2],
}

impl Placement {
    /// Gives later regions addresses that are unrelated to those of earlier ones.
    pub(crate) fn leave_window(&mut self) {
        self.window = 0;
    }

    fn chain(&mut self, narrow: bool, records: usize) -> &mut Option<&'static Region> {
        &mut self.unused[usize::from(narrow)][records.max(1).ilog2() as usize % 32]
    }

    fn take_description(&mut self, narrow: bool, slots: usize) -> Option<&'static Region> {
        let records = slots.next_power_of_two();
        let chain = self.chain(narrow, records);
        if let Some(region) = *chain {
            *chain = region.next_unused.get();
            return Some(region);
        }
        store::keep(if narrow {
            Region::new(store::keep_zeroed(records)?, &[])
        } else {
            Region::new(&[], store::keep_zeroed(records)?)
        })
    }

    fn keep_description(&mut self, region: &'static Region) {
        let chain = self.chain(region.wide.is_empty(), region.narrow.len() + region.wide.len());
        region.next_unused.set(chain.replace(region));
    }

    /// Maps `len` bytes in granules that no region uses.
    fn map(&mut self, len: usize, access: Access, random: &mut Random) -> Option<usize> {
        let page = sys::page_size();
        for attempt in 1..=TRIES_IN_WINDOW * WINDOWS_TRIED {
            if self.window == 0 {
                self.window = choose_window(random);
            }
            let hint = self.window + random.below((LEAF_SPAN - len) / page) * page;
            if page_map::is_vacant(hint, len) {
                let start = memory::map_near(hint, len, access)?;
                if start == hint {
                    return Some(start);
                }
                // SAFETY: it was mapped just above.
                unsafe { memory::unmap(start, len) };
            }
            if attempt % TRIES_IN_WINDOW == 0 {
                self.leave_window();
            }
        }
        // Hints are ignored here. Granules that lie inside a new mapping are sure to be vacant.
        let padded = len + 2 * GRANULE;
        let mapped = memory::map(padded, access)?;
        let start = mapped.next_multiple_of(GRANULE);
        // SAFETY: both ends belong to the mapping that was just made.
        unsafe {
            memory::unmap(mapped, start - mapped);
            memory::unmap(start + len, mapped + padded - start - len);
        }
        Some(start)
    }
}

/// A window in the middle of the address space, whose size shows in the address of the stack that
/// the kernel made. The ends are left to programs that want low addresses, and to `mmap`.
fn choose_window(random: &mut Random) -> usize {
    let windows = sys::process::stack_top().min(ADDRESS_LIMIT) / LEAF_SPAN;
    ((windows / 8).max(1) + random.below(windows * 3 / 4)) * LEAF_SPAN
}

/// Maps a region of `slabs` slabs and enters it in the page map.
pub(crate) fn create(
    class: Class,
    geometry: Geometry,
    slabs: usize,
    owner: Owner,
    random: &mut Random,
) -> Option<&'static Region> {
    let len = slabs * geometry.stride;
    let access = if class == Class::ZERO { Access::None } else { Access::ReadWrite };
    let mut placement = PLACEMENT.lock();
    let start = placement.map(len, access, random)?;
    let Some(region) = page_map::prepare(start, len).and_then(|()| {
        placement.take_description(class.is_narrow(), slabs * geometry.slots_per_slab)
    }) else {
        // SAFETY: it was mapped just above.
        unsafe { memory::unmap(start, len) };
        return None;
    };
    if len >= GRANULE {
        memory::forbid_huge_pages(start, len);
    }
    region.describe(start, len, class, geometry, owner);
    page_map::assign(start, len, Some(region));
    Some(region)
}

/// Unmaps a region. With `tombstone`, its addresses are remembered as a destroyed heap's.
///
/// # Safety
/// Nothing will use the region's slots again.
pub(crate) unsafe fn destroy(region: &'static Region, tombstone: bool) {
    let (start, len) = (region.start(), region.len());
    let mut placement = PLACEMENT.lock();
    page_map::assign(start, len, tombstone.then_some(&TOMBSTONE));
    region.erase();
    // SAFETY: the caller is done with the slots.
    unsafe {
        if !memory::unmap(start, len) {
            memory::discard(start, len);
        }
    }
    placement.keep_description(region);
}
