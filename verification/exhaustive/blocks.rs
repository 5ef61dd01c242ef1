//! Every way to free a block, in every state, is allowed or refused for the right reason.

use crate::block::Block;
use crate::call::Function;
use crate::fault::{Detail, Fault, FaultKind};
use crate::inspect::stack::StackId;
use crate::mode::Claim;
use crate::record::{Family, History, State};

const FAMILIES: [Family; 3] = [Family::Malloc, Family::New, Family::NewArray];
const HISTORY: History = History { allocated_at: StackId(1), freed_at: StackId(2), checkpoint: 0 };
const BLOCK: Block =
    Block { address: 4096, size: 24, state: State::Damaged, history: HISTORY, heap: 0 };

#[test]
fn a_claim_is_refused_for_the_first_thing_that_is_wrong() {
    let others = [State::Claimed, State::Wiped, State::Dirty, State::Damaged];
    let families = FAMILIES.map(Some).into_iter().chain([None]);
    let claims =
        families.flat_map(|family| [None, Some(24), Some(25)].map(|size| Claim { size, family }));
    for state in FAMILIES.map(State::Live).into_iter().chain(others) {
        for (claim, offset) in claims.clone().flat_map(|claim| [-1, 0, 1].map(|at| (claim, at))) {
            let is_other_family = |family| state != State::Live(family) && state != State::Damaged;
            let causes = [
                (offset != 0, FaultKind::InvalidFree),
                (!state.is_live(), FaultKind::DoubleFree),
                (claim.family.is_some_and(is_other_family), FaultKind::WrongFamily),
                (claim.size == Some(25), FaultKind::WrongSize),
            ];
            let expected = causes.into_iter().find_map(|(applies, kind)| applies.then_some(kind));
            let address = BLOCK.address.wrapping_add_signed(offset);
            let refusal = Block { state, ..BLOCK }.refusal(address, claim);
            assert_eq!(refusal.map(|fault| fault.kind), expected, "{state:?} {claim:?}");
            if let Some(fault) = refusal {
                assert_eq!(
                    (fault.address, fault.size, fault.offset),
                    (address, Some(24), Some(offset))
                );
                assert_eq!((fault.allocated_at, fault.freed_at), (StackId(1), StackId(2)));
                assert_eq!(fault.detail == Detail::None, fault.kind == FaultKind::DoubleFree);
                assert!(!fault.is_damage());
            }
        }
    }
}

#[test]
fn damage_is_an_underflow_only_before_the_block() {
    let kinds = [-1, 0, 24].map(|offset| BLOCK.damage(offset, Detail::None).kind);
    assert_eq!(kinds, [FaultKind::Underflow, FaultKind::Overflow, FaultKind::Overflow]);
    for kind in kinds.into_iter().chain([FaultKind::WriteAfterFree]) {
        let fault = Fault::with_detail(kind, 0, Detail::Neighbor);
        assert!(fault.is_damage() && fault.detail == Detail::Neighbor);
    }
}

#[test]
fn a_block_contains_its_bytes_and_an_empty_one_its_address() {
    for size in [0, 1, 24] {
        let inside = (4000..4200).filter(|&address| Block { size, ..BLOCK }.contains(address));
        assert!(inside.eq(4096..4096 + size.max(1)));
    }
}

#[test]
fn each_function_has_its_family_and_duties() {
    use Function::*;
    let allocating = [Malloc, Calloc, Realloc, RustAllocZeroed, RustRealloc, New, NewArray];
    for function in allocating.into_iter().chain([Free, RustDealloc, Delete, DeleteArray]) {
        let is = |some: [Function; 2]| some.contains(&function);
        assert_eq!(function.zeroes(), is([Calloc, RustAllocZeroed]));
        assert_eq!(function.reallocates(), is([Realloc, RustRealloc]));
        assert_eq!(function.is_rust(), is([RustDealloc, RustRealloc]));
        assert_eq!(function.family() == Family::New, is([New, Delete]));
        assert_eq!(function.family() == Family::NewArray, is([NewArray, DeleteArray]));
    }
}
