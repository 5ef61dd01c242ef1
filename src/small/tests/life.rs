use super::{PLAIN, Rig};
use crate::call::Function;
use crate::class::{CANARY_BYTES, Class, NARROW_LIMIT};
use crate::fault::{Detail, Fault, FaultKind};
use crate::mode::{Claim, Mode, Request};
use crate::record::{Family, State};
use crate::region::Place;
use crate::small::examine;
use crate::small::life::{self, Claimed};
use crate::small::pool::Slot;
use crate::testing::{class_of, mode, settle_canary_key};

const ANY: Claim = Claim { size: None, family: None };

/// A rig, and the first slots of its first slab.
pub(super) fn rig<const N: usize>(class: Class) -> (Rig, [Slot; N]) {
    settle_canary_key();
    let mut rig = Rig::new(class, PLAIN);
    let slots = rig.take(N).try_into().unwrap();
    (rig, slots)
}

pub(super) fn place(slot: Slot) -> Place {
    Place::of(slot.base).unwrap()
}

pub(super) fn request(size: usize) -> Request {
    Request::new(size, 1, Function::Malloc)
}

pub(super) fn make(slot: Slot, request: Request, mode: Mode) -> Result<usize, Fault> {
    // SAFETY: each test took the slot, and chose a size that fits.
    unsafe { life::hand_out(slot, place(slot.split().0).region.class(), request, mode) }
}

fn claim(address: usize, claim: Claim, mode: Mode) -> Result<Claimed, Fault> {
    life::claim(Place::of(address).unwrap(), address, claim, mode, address & 16 == 0)
}

pub(super) fn free(address: usize, mode: Mode) -> Option<Slot> {
    claim(address, ANY, mode).unwrap().free(mode)
}

fn found<T>(result: Result<T, Fault>) -> Option<(FaultKind, Option<isize>)> {
    result.err().map(|fault| (fault.kind, fault.offset))
}

#[test]
fn a_free_of_each_size_wipes_its_own_slot_and_no_more() {
    let mode = mode("verify=all");
    for size in 1..=600 {
        let (rig, [before, slot, after]) = rig(class_of(size));
        [before, after].into_iter().for_each(|neighbor| rig.bytes(neighbor).fill(7));
        assert_eq!(make(slot, request(size), mode).unwrap(), slot.base);
        rig.bytes(slot)[1..=size].fill(7);
        assert_eq!(free(slot.base, mode), Some(slot));
        assert!(rig.bytes(slot).iter().all(|&byte| byte == 0));
        assert!([before, after].iter().all(|&n| rig.bytes(n).iter().all(|&byte| byte == 7)));
    }
}

#[test]
fn each_byte_written_after_a_free_is_found_as_far_as_verify_goes() {
    for (size, lot, verify) in [(20, 0, 256), (20, 0, 8), (20, 0, 0), (300, 1, 256), (300, 1, 999)]
    {
        let (rig, [slot]) = rig(class_of(size + 16 * lot));
        let (mode, drawn) = (mode(&std::format!("verify={verify}")), slot.base | lot << 48);
        let is_whole = size <= NARROW_LIMIT && verify >= NARROW_LIMIT;
        for at in 0..rig.bytes(slot).len() {
            rig.bytes(slot).fill(0);
            let block = make(Slot { base: drawn, ..slot }, request(size), mode).unwrap();
            free(block, mode);
            rig.bytes(slot)[at] = 1;
            let offset = (slot.base - 1 + at).wrapping_sub(block) as isize;
            let is_found = is_whole || (0..size.min(verify) as isize).contains(&offset);
            let expected = is_found.then_some((FaultKind::WriteAfterFree, Some(offset)));
            assert_eq!(found(make(slot, request(size), mode)), expected);
            assert_eq!(place(slot).record.load().state == State::Retired, is_found);
        }
    }
}

#[test]
fn a_write_to_a_slot_that_was_never_used_is_an_overflow() {
    let (rig, [slot]) = rig(class_of(20));
    rig.bytes(slot)[3] = 1;
    let fault = make(slot, request(20), mode("")).unwrap_err();
    assert_eq!((fault.kind, fault.detail), (FaultKind::Overflow, Detail::FreeSlot));
    assert_eq!(fault.address, slot.base + 2);
}

#[test]
fn a_zeroed_block_trusts_no_byte_of_a_used_slot_or_a_shared_page() {
    let mode = mode("preset=light");
    for size in [20, 3000, 20_000] {
        let (rig, [slot]) = rig(class_of(size));
        let (bytes, zeroed) = (rig.bytes(slot), Request { zeroed: true, ..request(size) });
        (bytes[1], bytes[size]) = (7, 7);
        for _ in 0..2 {
            make(slot, zeroed, mode).unwrap();
            assert!(bytes[1..=size].iter().all(|&byte| byte == 0));
            bytes[1..=size].fill(7);
            free(slot.base, mode);
            assert_eq!((place(slot).record.load().state, bytes[1]), (State::Dirty, 7));
        }
    }
}

#[test]
fn a_refused_claim_names_its_cause_and_changes_nothing() {
    for size in [20, 300] {
        let ((_rig, [slot, unused]), mode) = (rig(class_of(size)), mode(""));
        let block = make(slot, Request::new(size, 1, Function::New), mode).unwrap();
        let refusal = |address, claimed| {
            let before = place(slot).record.load();
            let fault = claim(address, claimed, mode).err().unwrap();
            assert_eq!(place(slot).record.load(), before);
            fault.kind
        };
        let exact = Claim { size: Some(size), family: Some(Family::New) };
        assert_eq!(refusal(block + 1, ANY), FaultKind::InvalidFree);
        assert_eq!(refusal(unused.base, ANY), FaultKind::InvalidFree);
        assert_eq!(refusal(block, Claim { size: Some(size + 1), ..exact }), FaultKind::WrongSize);
        let as_array = Claim { family: Some(Family::NewArray), ..exact };
        assert_eq!(refusal(block, as_array), FaultKind::WrongFamily);
        let claimed = claim(block, exact, mode).unwrap();
        assert_eq!(refusal(block, ANY), FaultKind::DoubleFree);
        claimed.restore();
        free(block, mode);
        assert_eq!(refusal(block, exact), FaultKind::DoubleFree);
    }
}

#[test]
fn a_damaged_block_is_reported_once_and_then_retired() {
    for (at, kind, offset) in [(0, FaultKind::Underflow, -1), (21, FaultKind::Overflow, 20)] {
        let ((rig, [slot]), mode) = (rig(class_of(20)), mode(""));
        make(slot, request(20), mode).unwrap();
        rig.bytes(slot)[at] = 0;
        assert_eq!(found(claim(slot.base, ANY, mode)), Some((kind, Some(offset))));
        let refused = claim(slot.base, ANY, mode).unwrap().resize(request(19), mode);
        assert_eq!(refused.unwrap_err().free(mode), None);
        assert_eq!(found(claim(slot.base, ANY, mode)), Some((FaultKind::DoubleFree, None)));
    }
}

#[test]
fn a_block_is_resized_in_place_only_to_what_its_slot_and_record_can_hold() {
    for size in [100, 1000] {
        let ((_rig, [slot]), mode) = (rig(class_of(size)), mode(""));
        let most = class_of(size).slot_size() - CANARY_BYTES;
        for (new, align) in (1..most + 4).map(|new| (new, 16)).chain([(size, 32)]) {
            make(slot, Request { family: Family::New, ..request(size) }, mode).unwrap();
            let claimed = claim(slot.base, ANY, mode).unwrap();
            let result = claimed.resize(Request { align, ..request(new) }, mode);
            let is_resized = result.map_err(Claimed::restore).is_ok();
            assert_eq!(place(slot).record.load().size, if is_resized { new } else { size });
            assert_eq!(place(slot).record.load().state == State::Live(Family::Malloc), is_resized);
            let fits = new <= most && align == 16;
            assert!(if is_resized { fits && new > size / 8 } else { !fits || new < size - 8 });
            free(slot.base, mode);
        }
    }
}

#[test]
fn a_free_checks_two_neighbors_on_each_side() {
    let ((rig, slots), mode) = (rig::<7>(class_of(20)), mode(""));
    for (own, damaged) in (0..7).flat_map(|own| (0..7).map(move |other| (own, other))) {
        for slot in slots {
            make(slot, request(20), mode).unwrap();
        }
        let claimed = claim(slots[own].base, ANY, mode).unwrap();
        rig.bytes(slots[damaged])[21] = 0;
        let is_near = (1..=2).contains(&own.abs_diff(damaged));
        let expected = is_near.then_some((FaultKind::Overflow, Some(20)));
        assert_eq!(found(examine::check_neighbors(&claimed)), expected);
        assert_eq!(place(slots[damaged]).record.load().state == State::Damaged, is_near);
        assert_eq!(found(examine::check_neighbors(&claimed)), None);
    }
}

#[test]
fn a_check_of_a_freed_slot_reports_a_write_once() {
    for size in [20, 3000] {
        let ((rig, [slot]), mode) = (rig(class_of(size)), mode(""));
        // SAFETY: the rig keeps the slot accessible.
        let check = || found(unsafe { examine::check_freed(place(slot)) });
        make(slot, request(size), mode).unwrap();
        assert_eq!(check(), None);
        free(slot.base, mode);
        assert_eq!(check(), None);
        rig.bytes(slot)[size] = 1;
        assert_eq!(check(), Some((FaultKind::WriteAfterFree, Some(size as isize - 1))));
        assert_eq!(check(), None);
    }
}
