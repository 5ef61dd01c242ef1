//! What safe code can't do with the values of `sys`.

use core::alloc::{GlobalAlloc, Layout};
use core::marker::PhantomData;
use std::vec::Vec;

use crate::SlimGuard;
use crate::block::{Expected, Live};
use crate::logic::record::{self, Step};
use crate::sys::record_cell::after_step;
use crate::sys::region::{self, Owner};
use crate::sys::{
    BlockLayout, Claimed, ClaimedBlock, Free, Large, Lists, NarrowLists, Shape, Slabs, SlotList,
    Untrusted, Width,
};
use crate::testing::support::{alone, seeded, usual_mode};

/// An inherent constant is preferred to a trait's, where it applies.
struct Probe<T>(PhantomData<T>);
trait NotClone {
    const IS_CLONE: bool = false;
}
impl<T> NotClone for Probe<T> {}
impl<T: Clone> Probe<T> {
    const IS_CLONE: bool = true;
}

#[test]
fn no_right_to_a_block_or_slot_can_be_copied() {
    let rights = [
        Probe::<Untrusted>::IS_CLONE,
        Probe::<Free>::IS_CLONE,
        Probe::<Claimed>::IS_CLONE,
        Probe::<Large>::IS_CLONE,
        Probe::<SlotList>::IS_CLONE,
    ];
    assert_eq!((rights, Probe::<Expected>::IS_CLONE), ([false; 5], true));
}

/// A new region's first slots.
fn slots(class: usize, count: usize) -> SlotList {
    let owner = Owner { heap: 0, arena: 0, class };
    let mut slabs = Slabs::map(owner, 0, 0, 1 << 16).unwrap();
    let slab = slabs.open(false).unwrap();
    slabs.commit(slab, false);
    let mut list = SlotList::with_capacity(Shape::of(class), count + 1).unwrap();
    slabs.take(&mut list, count);
    list
}

fn make(slot: Free, size: usize) -> *mut u8 {
    let Ok(block) = slot.make_block(BlockLayout { size, align: 16, choice: 0 }, usual_mode())
    else {
        panic!("refused")
    };
    block.publish(Live::of(record::LIVE)).as_ptr()
}

#[test]
fn a_pointer_that_freed_its_block_cannot_take_the_next_one_at_that_address() {
    for (class, size, width) in [(3, 20, Width::Narrow), (40, 300, Width::Wide)] {
        let block = make(slots(class, 1).pop().unwrap(), size);
        let region = region::near(block.addr()).unwrap();
        // SAFETY: nothing uses the block.
        let mut pointer = unsafe { Untrusted::new(block) };
        let claimed = Claimed::new(&mut pointer, region.lookup(), Expected::default()).unwrap();
        assert_eq!(make(claimed.release(usual_mode()), size), block);
        assert!(Claimed::new(&mut pointer, region.lookup(), Expected::default()).is_none());
        assert!(
            Claimed::new(&mut pointer, region.for_cached_path(width).unwrap(), Expected::default())
                .is_none()
        );
    }
}

#[test]
fn a_pointer_is_spent_by_the_claim_of_a_large_block_and_renewed_when_that_is_undone() {
    alone(|| {
        // SAFETY: the size is not zero, and nothing uses the block.
        let mut pointer =
            unsafe { Untrusted::new(SlimGuard::new().alloc(Layout::new::<[u8; 1 << 20]>())) };
        let (address, entry) =
            (pointer.address(), crate::sys::large::find(pointer.address()).unwrap());
        let claimed = Large::new(&mut pointer, entry, 0, Expected::default()).unwrap();
        assert_eq!(pointer.address(), 0);
        claimed.restore(Live::of(record::LIVE), &mut pointer);
        assert_eq!(pointer.address(), address);
    });
}

/// What a claim checks is plain data, so no code of its caller's can run, and claim the same block,
/// between its load and its store.
#[test]
fn a_claim_takes_no_code_and_has_one_winner_among_any_number_of_pointers() {
    let claim: fn(&mut Untrusted, region::RegionLookup, Expected) -> Option<Claimed> = Claimed::new;
    let block = make(slots(5, 1).pop().unwrap(), 40);
    // SAFETY: nothing uses the block.
    let pointers = [(); 3].map(|()| unsafe { Untrusted::new(block) });
    let region = region::near(block.addr()).unwrap();
    let winners: Vec<_> = pointers
        .into_iter()
        .filter_map(|mut p| claim(&mut p, region.lookup(), Expected::default()))
        .collect();
    assert_eq!(winners.len(), 1);
}

#[test]
fn a_step_that_is_refused_ends_the_process() {
    assert_eq!(after_step(0x30, record::CLAIMED, Step::Release(true)), 0x30 + record::WIPED);
    // SAFETY: the child makes no call but to end, and the status has room.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::_exit(after_step(0x30, record::WIPED, Step::Release(true)) as i32);
        }
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert!(libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGABRT);
}

#[test]
fn a_slot_never_enters_a_list_or_a_place_of_another_shape() {
    let (short, long) = (Shape::of(3), Shape::of(9));
    let (mut shorts, mut longs) = (slots(3, 2), slots(9, 2));
    assert!(longs.push(shorts.pop().unwrap()).is_err());
    longs.take_from(&mut shorts, 1);
    let last = longs.last_base();
    shorts.exchange(&mut longs, 0..2, &seeded(1));
    longs.vacancy(long).unwrap().fill(shorts.pop().unwrap());
    assert_eq!((longs.len(), longs.last_base()), (2, last));

    let mut table = NarrowLists::new();
    table.with(long, |lists| *lists = Lists { drawn: slots(3, 2), freed: slots(3, 2) });
    assert!(table.next(long).is_none() && table.vacancy(long).is_none());
    table.with(short, |lists| *lists = Lists { drawn: slots(3, 2), freed: slots(3, 2) });
    assert!(table.next(short).is_some() && table.vacancy(short).is_some());
    assert!(table.next(Shape::of(40)).is_none() && table.with(Shape::of(40), |_| ()).is_none());
}

#[test]
fn a_region_takes_back_no_slot_but_its_own() {
    for (own, other) in [(1, 40), (40, 1), (1, 1), (40, 41)] {
        let owner = Owner { heap: 0, arena: 0, class: own };
        let mut all = [Slabs::map(owner, 0, 0, 44 << 10).unwrap()];
        all[0].open(false).unwrap();
        let (ready, mut foreign) = (all[0].ready(), slots(other, 3));
        Slabs::put(&mut all, &mut foreign, 0, true);
        assert_eq!((all[0].ready(), foreign.len()), (ready, 3));
    }
}

#[test]
fn a_slot_takes_no_block_that_it_cannot_hold() {
    let fits = |class, size, choice| {
        slots(class, 1)
            .pop()
            .unwrap()
            .make_block(BlockLayout { size, align: 16, choice }, usual_mode())
            .is_ok()
    };
    assert_eq!(
        [14, 15, 30, 31, usize::MAX].map(|size| fits(3, size, 0)),
        [false, true, true, false, false]
    );
    assert_eq!(
        [(398, 0), (399, 0), (382, 1), (383, 1)].map(|(size, choice)| fits(40, size, choice)),
        [true, false, true, false]
    );
}
