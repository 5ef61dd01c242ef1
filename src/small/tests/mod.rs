//! Tests of a bin and its parts, on real regions that belong to no heap.

mod bin;
mod ledger;
mod life;
mod pool;
mod quick;
mod region;
mod release;
mod shelf;
mod slab;

use std::collections::BTreeSet;
use std::vec;
use std::vec::Vec;

use super::bin::{Bin, Terms};
use super::ledger::Ledger;
use super::pool::Slot;
use crate::class::{Class, Entropy};
use crate::random::Random;
use crate::region::{Owner, Place};
use crate::small::shelf::Shape;
use crate::sync::Relaxed;
use crate::sys::page_size;
use crate::testing::{class_of, seeded};

const OWNER: Owner = Owner { heap: 1 << 30, arena: 3 };
const PLAIN: Shape =
    Shape { entropy: Entropy { bits: 4, full_pools: true }, guard_interval: 4, overprovision: 0 };

struct Rig {
    bin: Bin,
    ledger: &'static Ledger,
    quarantine: usize,
    random: Random,
}

fn new_ledger() -> &'static Ledger {
    crate::sys::store::keep(Ledger::new()).unwrap()
}

/// A class with several slots to a page, some of which lie across two.
fn usual_class() -> Class {
    class_of(page_size() / 6)
}

impl Rig {
    fn new(class: Class, shape: Shape) -> Self {
        let bin = Bin::new(class, OWNER, shape);
        Self { bin, ledger: new_ledger(), quarantine: 0, random: seeded(1) }
    }

    fn terms(&self) -> Terms<'static> {
        Terms { ledger: self.ledger, quarantine: self.quarantine }
    }

    fn per_slab(&self) -> usize {
        self.bin.shelf.geometry.slots_per_slab
    }

    fn slab_len(&self) -> usize {
        self.bin.shelf.geometry.stride - page_size()
    }

    fn take(&mut self, count: usize) -> Vec<Slot> {
        let (mut slots, terms) = (vec![Slot::NONE; count], self.terms());
        assert_eq!(self.bin.shelf.take(&mut slots, terms, &mut self.random), count);
        slots
    }

    fn take_slabs(&mut self, count: usize) -> Vec<Vec<Slot>> {
        (0..count).map(|_| self.take(self.per_slab())).collect()
    }

    fn put(&mut self, slots: &[Slot]) {
        self.bin.shelf.put(slots, self.terms());
    }

    fn sweep(&mut self, bytes: usize) {
        self.bin.shelf.sweep(bytes, self.terms());
    }

    fn slab_of(&self, slot: Slot) -> usize {
        let place = Place::of(slot.base).unwrap();
        place.region.first_slab.load(Relaxed) as usize + place.position.slab
    }

    fn bytes(&self, slot: Slot) -> &'static mut [u8] {
        // SAFETY: the tests use only slots that they took, and while the rig lives.
        unsafe {
            let start = (slot.base - 1) as *mut u8;
            core::slice::from_raw_parts_mut(start, self.bin.shelf.geometry.slot_size)
        }
    }

    /// The numbers of the pages that these slots touch.
    fn pages_of(&self, slots: &[Slot]) -> BTreeSet<usize> {
        let (page, size) = (page_size(), self.bin.shelf.geometry.slot_size);
        slots.iter().flat_map(|s| (s.base - 1) / page..=(s.base + size - 2) / page).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the test is over.
            unsafe { self.bin.shelf.unmap_regions(true, self.terms()) }
        }
    }
}

fn shuffle<T>(items: &mut [T], random: &mut Random) {
    (1..items.len()).for_each(|at| items.swap(at, random.below(at + 1)));
}

fn bases(slots: &[Slot]) -> BTreeSet<usize> {
    slots.iter().map(|slot| slot.split().0.base).collect()
}
