//! Mapping and unmapping regions.
//!
//! Each region goes to a random page of a window, 32 GiB long, that is itself placed at random.
//! Nothing is reserved: the address is a hint. Sharing a window lets regions share page tables
//! and a leaf of the page map. Once there are thousands, each further one follows the last, so that
//! the kernel counts them as one of the process's 65,530 mappings.

use super::cell::{Link, Zeroable};
use super::lock::Lock;
use super::memory::{self, Access};
use super::metadata::HUGE_PAGE;
use super::page_map::{GRANULE, LEAF_SPAN, granules};
use super::random::Random;
use super::region::{self, MaybeRegion, Owner, Region, RegionMap};
use super::roots::{self, Rooted};
use super::{process, store};
use crate::block::DESTROYED;
use crate::logic::class::{CLASSES, ZERO_CLASS};
use crate::logic::geometry::Geometry;

const TRIES_IN_WINDOW: usize = 8;
const WINDOWS_TRIED: usize = 3;
const MOST_SCATTERED: usize = 4096;

pub(super) struct Placement {
    /// Zero until it is chosen.
    window: usize,
    regions: usize,
    /// Where the last region ended, for the accessible ones and the others.
    ends: [usize; 2],
    /// It is made with the first region of a named heap, so that destroying one needs no memory.
    tombstone: MaybeRegion,
    /// For each class, a chain of descriptions to reuse.
    unused: [Link<Region>; CLASSES],
}

// SAFETY: zeros are numbers and `None`.
unsafe impl Zeroable for Placement {}
// SAFETY: the part is its own.
unsafe impl Rooted for Lock<Placement> {
    const PART: (usize, usize) = roots::part::PLACEMENT;
}

/// Gives later regions addresses that are unrelated to those of earlier ones.
pub(super) fn leave_window() {
    if let Some(mut placement) = roots::get::<Lock<Placement>>().and_then(Lock::lock_unless_held) {
        (placement.window, placement.ends) = (0, [0; 2]);
    }
}

impl Placement {
    /// An unused description of this kind, or a new one.
    fn description(&mut self, owner: Owner, geometry: Geometry, records: usize) -> MaybeRegion {
        let mut link = self.unused.get(owner.class)?;
        while let Some(region) = link.get() {
            if region.is_like(owner, geometry, records) {
                link.set(region.next_unused.get());
                return Some(region);
            }
            link = &region.next_unused;
        }
        let region = Region::new(owner, geometry, records)?;
        store::keep(|| region)
    }

    /// Maps `len` bytes in granules that no region uses, from a multiple of `step`.
    fn map(&mut self, len: usize, step: usize, access: Access) -> Option<usize> {
        let random = Random::new()?;
        let end = self.ends[usize::from(access == Access::None)];
        for attempt in 1..=TRIES_IN_WINDOW * WINDOWS_TRIED {
            if self.window == 0 {
                self.window = roots::random_address(random.word(), LEAF_SPAN);
            }
            let hint = match attempt {
                1 if step == GRANULE && end != 0 => end.next_multiple_of(GRANULE),
                _ => self.window + random.below((LEAF_SPAN - len) / step) * step,
            };
            if granules(hint, len).all(|at| region::near(at).is_none_or(Region::is_tombstone)) {
                match memory::map_at(hint, len, access) {
                    Ok(()) => return Some(hint),
                    Err(elsewhere) => _ = elsewhere?,
                }
            }
            if attempt % TRIES_IN_WINDOW == 0 {
                self.window = 0;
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

/// Maps a region of `slabs` slabs and enters it in the page map. Returns it, and the bytes mapped.
pub(super) fn create(
    geometry: Geometry,
    slabs: usize,
    owner: Owner,
) -> Option<(&'static Region, usize)> {
    let mut placement = roots::get_or_start::<Lock<Placement>>()?.lock_unless_held()?;
    if owner.heap != 0 && placement.tombstone.is_none() {
        let nobody = Owner { heap: DESTROYED, ..owner };
        placement.tombstone = Some(placement.description(nobody, geometry, 0)?);
    }
    let (map, len) = (roots::get::<RegionMap>()?, slabs * geometry.stride);
    let access = if owner.class == ZERO_CLASS { Access::None } else { Access::ReadWrite };
    let step = if placement.regions < MOST_SCATTERED { process::page_size() } else { GRANULE };
    let mapped = len.next_multiple_of(step);
    let start = placement.map(mapped, step, access)?;
    let has_leaves = granules(start, len).all(|at| map.get_or_add(at).is_some());
    let records = (slabs * geometry.slots_per_slab).next_power_of_two();
    let described = has_leaves.then(|| placement.description(owner, geometry, records)).flatten();
    let Some(region) = described else {
        // SAFETY: it was mapped just above.
        unsafe { memory::unmap(start, mapped) };
        return None;
    };
    if len >= HUGE_PAGE || step == GRANULE {
        memory::forbid_huge_pages(start, mapped);
    }
    placement.ends[usize::from(access == Access::None)] = start + mapped;
    placement.regions += 1;
    // SAFETY: the description has records for these slabs, and `Slabs::map` bounds their length.
    unsafe { region.describe(start, len, owner) };
    granules(start, len).filter_map(|at| map.get(at)).for_each(|entry| entry.set(Some(region)));
    Some((region, mapped))
}

/// Unmaps all but the first `len` bytes of a region, and returns whether it could.
///
/// # Safety
/// The region has `mapped` bytes, of which nothing uses more than `len`.
pub(super) unsafe fn shorten(region: &Region, mapped: usize, len: usize) -> bool {
    let placement = roots::get::<Lock<Placement>>().and_then(Lock::lock_unless_held);
    let (Some(_placement), Some(map)) = (placement, roots::get::<RegionMap>()) else {
        return false;
    };
    let (start, had) = (region.start(), region.len());
    // The addresses stop being the region's before they can become another's.
    // SAFETY: both lengths are within the one that it was described with, and the rest is unused.
    unsafe {
        region.describe(start, len, region.owner());
        if !memory::unmap(start + len, mapped - len) {
            region.describe(start, had, region.owner());
            return false;
        }
    }
    let vacated = granules(start, mapped).filter(|&at| at >= start + len);
    vacated.filter_map(|at| map.get(at)).for_each(|entry| entry.set(None));
    true
}

/// Unmaps a region of which `used` slots were ever opened. If it `marks` its addresses, they
/// are remembered as a destroyed heap's.
///
/// # Safety
/// `create` gave the region and `mapped`, and nothing will use its slots again.
pub(super) unsafe fn destroy(region: &'static Region, mapped: usize, used: usize, marks: bool) {
    let placement = roots::get::<Lock<Placement>>().and_then(Lock::lock_unless_held);
    let (Some(mut placement), Some(map)) = (placement, roots::get::<RegionMap>()) else { return };
    let (start, after) = (region.start(), placement.tombstone.filter(|_| marks));
    granules(start, mapped).filter_map(|at| map.get(at)).for_each(|entry| entry.set(after));
    region.erase(used);
    // SAFETY: the caller is done with the slots.
    unsafe { memory::give_up(start, mapped) };
    placement.regions -= 1;
    if let Some(chain) = placement.unused.get(region.class) {
        region.next_unused.set(chain.get());
        chain.set(Some(region));
    }
}
