//! The short form of a slot's life does what the general one does, or nothing.

use super::life::{free, make, place, request, rig};
use super::{OWNER, PLAIN, Rig};
use crate::class::CANARY_BYTES;
use crate::record::{Family, Record, State};
use crate::region::Owner;
use crate::small::bin::Bin;
use crate::small::examine::first_stray_write;
use crate::small::pool::Slot;
use crate::small::quick::{self, Cell, Claimed};
use crate::sync::{AtomicU8, AtomicU32};
use crate::testing::{class_of, mode};

/// A slot that the fast path takes for the default heap's.
fn fast_slot(size: usize) -> (Rig, Slot) {
    let (mut rig, []) = rig(class_of(size));
    rig.bin = Bin::new(class_of(size), Owner { heap: 0, ..OWNER }, PLAIN);
    let slot = rig.take(2)[1];
    (rig, slot)
}

fn check_a_whole_life<C: Cell>(size: usize, lot: usize) {
    let (rig, slot) = fast_slot(size + 16 * lot);
    let (slot_size, region) = (rig.bytes(slot).len(), place(slot).region);
    let state = || (place(slot).record.load(), rig.bytes(slot).to_vec());
    // SAFETY: the slot came from a shelf with this width of record.
    let cell = unsafe { slot.cell_as::<C>() };
    for (mode, is_alone) in [(mode(""), true), (mode("preset=light"), false)] {
        rig.bytes(slot).fill(0);
        let block =
            make(Slot { base: slot.base | lot << 48, ..slot }, request(size), mode).unwrap();
        let live = state();
        free(block, mode);
        let freed = state();
        let claim = |at, size| Claimed::<C>::new(region, at, size, mode, || is_alone);
        assert!(claim(block, None).is_none() && state() == freed);

        let record = Record { state: State::Live(Family::Malloc), size, offset: 16 * lot };
        // SAFETY: the slot is ours, and has room.
        let again = unsafe { quick::hand_out(cell, slot.base, slot_size, record, mode, |_| ()) };
        assert_eq!(again, block);
        assert!(claim(block + 16, None).is_none() && claim(block, Some(size + 1)).is_none());
        for at in [16 * lot, 16 * lot + 1 + size] {
            rig.bytes(slot)[at] ^= 1;
            assert!(claim(block, None).is_none());
            rig.bytes(slot)[at] ^= 1;
        }
        assert_eq!(state(), live);
        let claimed = claim(block, Some(size)).unwrap();
        assert!(claimed.size() == size && (is_alone || claim(block, None).is_none()));
        assert_eq!((claimed.free(mode), state()), (slot, freed));

        for at in 0..slot_size {
            rig.bytes(slot)[at] ^= 1;
            let class = region.class();
            // SAFETY: the slot is accessible.
            unsafe {
                let last = place(slot).record.load();
                let stray = first_stray_write(slot.base, class, last, mode.verify());
                assert_eq!(cell.verify(slot.base, slot_size, mode), stray.is_none());
            }
            rig.bytes(slot)[at] ^= 1;
        }
    }
}

#[test]
fn both_forms_leave_the_same_bytes_and_records() {
    [1, 14, 100, 256].into_iter().for_each(|size| check_a_whole_life::<AtomicU8>(size, 0));
    [(300, 0), (300, 2), (5, 20)]
        .into_iter()
        .for_each(|(size, lot)| check_a_whole_life::<AtomicU32>(size, lot));
}

fn check_resizes<C: Cell>(size: usize, lot: usize) {
    let ((rig, slot), mode) = (fast_slot(size + 16 * lot), mode(""));
    let most = rig.bytes(slot).len() - CANARY_BYTES - 16 * lot;
    for new in 1..most + 4 {
        let block =
            make(Slot { base: slot.base | lot << 48, ..slot }, request(size), mode).unwrap();
        let claimed = Claimed::<C>::new(place(slot).region, block, None, mode, || false).unwrap();
        let is_resized = claimed.resize(new, mode).map_err(Claimed::restore).is_ok();
        assert_eq!(place(slot).record.load().size, if is_resized { new } else { size });
        assert!(if is_resized {
            new <= most && new > size / 8
        } else {
            new > most || new < size - 8
        });
        free(block, mode);
    }
}

#[test]
fn a_quick_resize_stays_within_the_slot_and_the_record() {
    check_resizes::<AtomicU8>(100, 0);
    check_resizes::<AtomicU32>(400, 2);
}
