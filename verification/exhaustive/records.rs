//! Every record reads back as it was written.

use core::hint::black_box;

use crate::class::{CANARY_BYTES, Class, Entropy, QUANTUM, SMALL_LIMIT};
use crate::record::{Family, NARROW_SLACK, Narrow, Record, RecordCell, State, Wide};
use crate::sync::{AtomicU8, AtomicU32};
use crate::sys::store;

const BARE: [State; 4] = [State::Unused, State::Pinned, State::Retired, State::Spacer];
const WITH_BLOCK: [State; 7] = [
    State::Claimed,
    State::Wiped,
    State::Dirty,
    State::Live(Family::Malloc),
    State::Live(Family::New),
    State::Live(Family::NewArray),
    State::Damaged,
];

fn narrow_slot_sizes() -> impl Iterator<Item = usize> {
    Class::all().filter(|class| class.is_narrow()).map(Class::slot_size)
}

#[test]
fn each_state_says_what_it_is() {
    assert!(BARE.iter().all(|state| !state.has_block() && !state.is_live()));
    assert!(WITH_BLOCK.iter().all(|state| state.has_block()));
    assert_eq!(WITH_BLOCK.map(State::is_live), [false, false, false, true, true, true, true]);
    assert_eq!(Record::from_wide(0), Record::bare(State::Unused), "fresh pages are zero");
    assert_eq!(Narrow(0).decode(16), Record::bare(State::Unused));
    assert_eq!(Narrow::CLAIMED.decode(16).state, State::Claimed);
    assert_eq!(Record::from_wide(Wide::CLAIMED.0).state, State::Claimed);
}

#[test]
fn every_narrow_record_reads_back() {
    for slot_size in narrow_slot_sizes() {
        for record in BARE.map(Record::bare) {
            assert_eq!(record.to_narrow(slot_size).decode(slot_size), record);
        }
        for size in slot_size.saturating_sub(NARROW_SLACK)..=slot_size - CANARY_BYTES {
            for record in WITH_BLOCK.map(|state| Record { state, size, offset: 0 }) {
                let narrow = record.to_narrow(slot_size);
                assert_eq!((narrow.decode(slot_size), narrow.size(slot_size)), (record, size));
                for state in WITH_BLOCK {
                    assert_eq!(narrow.with(state).decode(slot_size), Record { state, ..record });
                }
            }
        }
    }
}

#[test]
fn the_fast_path_reads_every_byte_as_the_general_one_does() {
    for (slot_size, byte) in narrow_slot_sizes().flat_map(|size| (0..=255).map(move |b| (size, b)))
    {
        let is_live = matches!(Narrow(byte).decode(slot_size).state, State::Live(_));
        assert_eq!(Narrow(byte).is_sound(), is_live);
    }
}

fn check_wide(size: usize, offset: usize) {
    for state in WITH_BLOCK {
        let record = Record { state, size, offset };
        let wide = Wide(black_box(record.to_wide()));
        assert!(Record::from_wide(wide.0) == record, "{size} {offset}");
        assert!(wide.is_sound() == matches!(state, State::Live(_)));
        assert!(wide.is_wiped() == (state == State::Wiped));
        assert!(wide.with(State::Dirty).0 == record.with(State::Dirty).to_wide());
    }
}

#[test]
fn every_wide_state_and_offset_reads_back() {
    for record in BARE.map(Record::bare) {
        let wide = Wide(record.to_wide());
        assert!(Record::from_wide(wide.0) == record && !wide.is_sound() && !wide.is_wiped());
    }
    for offset in (0..Entropy::MAX_REACH).step_by(QUANTUM) {
        [0, offset + 1, SMALL_LIMIT - 1].into_iter().for_each(|size| check_wide(size, offset));
    }
}

#[test]
#[ignore = "long"]
fn every_wide_record_reads_back() {
    for offset in (0..Entropy::MAX_REACH).step_by(QUANTUM) {
        (0..SMALL_LIMIT).for_each(|size| check_wide(size, offset));
    }
}

#[test]
fn a_cell_is_replaced_only_from_the_record_that_it_holds() {
    let narrow = RecordCell::Narrow { cell: store::keep(AtomicU8::new(0)).unwrap(), slot_size: 48 };
    let wide = RecordCell::Wide(store::keep(AtomicU32::new(0)).unwrap());
    let sized = |size| WITH_BLOCK.map(|state| Record { state, size, offset: 0 });
    let records = [&BARE.map(Record::bare)[..], &sized(40), &sized(41)].concat();
    let new = Record { state: State::Claimed, size: 20, offset: 0 };
    for (cell, &held) in records.iter().flat_map(|held| [(narrow, held), (wide, held)]) {
        for &expected in &records {
            cell.store(held);
            assert_eq!(cell.replace(expected, new), expected == held);
            assert_eq!(cell.load(), if expected == held { new } else { held });
        }
    }
}
