//! Every size and alignment goes to a class that holds it, at every entropy.

use std::vec::Vec;

use super::{HeapState, Name};
use crate::call::Function;
use crate::class::{
    CANARY_BYTES, CLASSES, Class, Entropy, Kind, MAX_ALIGN, NARROW_LIMIT, QUANTUM, SMALL_LIMIT,
    TIGHT,
};
use crate::mode::{Mode, Request};
use crate::options::Options;
use crate::record::{Family, Record, RecordCell, State};
use crate::small::life;
use crate::small::pool::Slot;
use crate::sync::{AtomicU8, AtomicU32, Relaxed};
use crate::testing::{self, Fenced};

fn entropies() -> impl Iterator<Item = Entropy> {
    (0..=15).flat_map(|bits| [false, true].map(|full_pools| Entropy { bits, full_pools }))
}

fn alignments() -> impl Iterator<Item = usize> {
    (0..=MAX_ALIGN.ilog2()).map(|shift| 1 << shift)
}

/// A heap that is in no registry, and only ever asked for routes.
fn heap(entropy: Entropy, large_threshold: usize) -> HeapState {
    let options = Options::new()
        .with_entropy(entropy.bits as u8)
        .with_full_pools(entropy.full_pools)
        .with_large_threshold(large_threshold);
    let heap = HeapState::new(1);
    heap.open(Name::EMPTY, &options, 1);
    heap
}

/// One slot and its record, for the real `hand_out` to make blocks in.
struct Bench {
    memory: Fenced,
    narrow: &'static AtomicU8,
    wide: &'static AtomicU32,
    mode: Mode,
}

impl Bench {
    fn new() -> Self {
        let longest = Class::all().map(Class::slot_size).max().unwrap();
        Self {
            memory: Fenced::new(longest + 2 * MAX_ALIGN),
            narrow: crate::sys::store::keep(AtomicU8::new(0)).unwrap(),
            wide: crate::sys::store::keep(AtomicU32::new(0)).unwrap(),
            mode: testing::mode("verify=0"),
        }
    }

    /// A block's offset grows with its lot, and with the distance from its slot to the next
    /// aligned address. So the two extremes bound every other case.
    fn check(&self, entropy: Entropy, class: Class, size: usize, align: usize) {
        let (slot_size, last_lot) = (class.slot_size(), (1 << entropy.offset_bits(class)) - 1);
        let slot_align = QUANTUM.min(1 << slot_size.trailing_zeros());
        let (record, cell) = if class.is_narrow() {
            (self.narrow.as_ptr() as usize, RecordCell::Narrow { cell: self.narrow, slot_size })
        } else {
            (self.wide.as_ptr() as usize, RecordCell::Wide(self.wide))
        };
        for (skew, lot) in [(0, 0), (slot_align, last_lot)] {
            let base = self.memory.start() + MAX_ALIGN + skew;
            let case = (entropy, class, size, align, lot);
            self.narrow.store(0, Relaxed);
            self.wide.store(0, Relaxed);
            let slot = Slot { base: base | lot << 48, record };
            let request = Request::new(size, align, Function::Malloc);
            // SAFETY: the memory is ours, and longer than any slot. The record has the right width.
            let block = unsafe { life::hand_out(slot, class, request, self.mode) }.unwrap();
            assert!(block.is_multiple_of(align), "misaligned: {case:?}");
            let offset = block - base;
            assert!(offset + size + CANARY_BYTES <= slot_size, "no room for canaries: {case:?}");
            assert_eq!(offset / align.max(QUANTUM), lot, "lots share an offset: {case:?}");
            let state = State::Live(Family::Malloc);
            assert_eq!(cell.load(), Record { state, size, offset }, "{case:?}");
        }
    }
}

/// Checks the class that a size starts in, and the one that it moves to when it is common.
fn check_sizes(entropy: Entropy, sizes: &[usize]) {
    let (heap, bench) = (heap(entropy, SMALL_LIMIT), Bench::new());
    for align in alignments() {
        for &size in sizes {
            let route = heap.route(size, align, heap.mode()).unwrap();
            bench.check(entropy, route.class, size, align);
            if route.tight != route.class {
                assert_eq!((route.class.kind(), route.tight.kind()), (Kind::Roomy, Kind::Tight));
                bench.check(entropy, route.tight, size, align);
            }
        }
    }
}

#[test]
#[ignore = "long"]
fn every_size_and_alignment_fits_its_class_at_every_entropy() {
    let sizes: Vec<_> = (1..SMALL_LIMIT).collect();
    entropies().for_each(|entropy| check_sizes(entropy, &sizes));
}

#[test]
fn sizes_at_the_edges_of_classes_fit_at_every_entropy() {
    for entropy in entropies() {
        let capacities = Class::all().map(|class| entropy.capacity(class, QUANTUM));
        let mut sizes: Vec<_> = capacities.flat_map(|most| [most, most + 1]).collect();
        sizes.extend([1, NARROW_LIMIT, NARROW_LIMIT + 1, SMALL_LIMIT - 1]);
        sizes.retain(|size| (1..SMALL_LIMIT).contains(size));
        check_sizes(entropy, &sizes);
    }
}

#[test]
fn pool_times_offsets_reaches_the_entropy_in_every_class() {
    for entropy in entropies() {
        for class in Class::all() {
            let (pool, offsets) = (entropy.pool_bits(class), entropy.offset_bits(class));
            assert_eq!(pool + offsets, entropy.bits, "{entropy:?} {class:?}");
            let has_no_offsets = entropy.full_pools
                || class.is_narrow()
                || matches!(class.kind(), Kind::Aligned | Kind::Zero);
            assert!(offsets == 0 || !has_no_offsets, "{entropy:?} {class:?}");
            if class.kind() == Kind::Roomy {
                let least = if class.slot_size() <= 4096 { 4 } else { 2 };
                assert!(pool >= entropy.bits.min(least), "{entropy:?} {class:?}");
            }
        }
    }
}

#[test]
fn the_classes_of_each_kind_grow_in_small_steps() {
    assert!(Class::all().map(Class::index).eq(0..CLASSES));
    assert_eq!(Class::from_index(usize::MAX), Class::ZERO);
    assert!(Class::all().filter(|class| class.kind() == Kind::Zero).eq([Class::ZERO]));
    for (kind, steps) in [(Kind::Tight, 16), (Kind::Roomy, 4), (Kind::Aligned, 4)] {
        let classes = Class::all().filter(|class| class.kind() == kind);
        let sizes: Vec<_> = classes.map(Class::slot_size).collect();
        assert!(kind != Kind::Tight || sizes.len() == TIGHT);
        assert!(sizes[sizes.len() - 1] >= SMALL_LIMIT);
        for pair in sizes.windows(2) {
            assert!((1..=(pair[0] / steps).max(8)).contains(&(pair[1] - pair[0])), "{pair:?}");
        }
    }
    for class in Class::all() {
        let unit = if class.is_narrow() { 8 } else { QUANTUM };
        assert!(class.slot_size().is_multiple_of(unit), "{class:?}");
    }
}

#[test]
fn the_fast_path_and_the_general_one_agree_on_every_narrow_size() {
    for (size, align) in (1..=NARROW_LIMIT).flat_map(|size| [1, 2, 4, 8, 16].map(|a| (size, a))) {
        let (class, slot_size) = Class::narrow(size, align);
        assert!(class.is_narrow() && slot_size == class.slot_size());
        let holds = |class: &Class| {
            class.slot_size() >= size + CANARY_BYTES && class.slot_size().is_multiple_of(align)
        };
        assert_eq!(Class::all().find(holds), Some(class), "{size} {align}");
        assert!(entropies().all(|entropy| entropy.tight(size, align) == Some(class)));
    }
}

#[test]
fn no_size_gets_a_longer_slot_than_it_needs() {
    for full_pools in [false, true] {
        let entropy = Entropy { bits: 8, full_pools };
        let mut wide = (0..TIGHT).map(Class::from_index).filter(|c| !c.is_narrow()).peekable();
        for size in NARROW_LIMIT + 1..SMALL_LIMIT {
            while wide.next_if(|&class| entropy.capacity(class, QUANTUM) < size).is_some() {}
            assert_eq!(entropy.tight(size, QUANTUM), wide.peek().copied(), "{size}");
        }
        for (size, align) in alignments().flat_map(|a| [1, 500, 9000, 100_000].map(|s| (s, a))) {
            let aligned = Class::all().find(|class| {
                class.kind() == Kind::Aligned && entropy.capacity(*class, align) >= size
            });
            let (got, plain) = (entropy.coarse(size, align), aligned.unwrap());
            assert!(got == plain || got.kind() == Kind::Roomy && !full_pools);
            assert!(got.slot_size() <= 2 * plain.slot_size());
        }
    }
}

#[test]
fn a_stand_in_holds_all_that_its_tight_class_does() {
    for entropy in entropies() {
        for tight in (0..TIGHT).map(Class::from_index) {
            let stand_in = entropy.stand_in(tight);
            assert!(entropy.capacity(stand_in, QUANTUM) >= entropy.capacity(tight, QUANTUM));
            assert!(stand_in == tight || stand_in.kind() == Kind::Roomy && !entropy.full_pools);
            assert!(stand_in.index() < usize::from(u8::MAX), "a route is one byte");
        }
    }
    let usual = Entropy { bits: 8, full_pools: false };
    assert_eq!(usual.stand_in(testing::class_of(1000)).kind(), Kind::Roomy);
}

#[test]
fn only_what_no_slot_can_serve_is_large() {
    for threshold in [1, 2, NARROW_LIMIT, NARROW_LIMIT + 1, 5000, SMALL_LIMIT] {
        let heap = heap(Entropy { bits: 8, full_pools: false }, threshold);
        for align in (0..usize::BITS).map(|shift| 1 << shift) {
            let class = |size| heap.route(size, align, heap.mode()).map(|route| route.class);
            assert_eq!(class(0), (align <= QUANTUM).then_some(Class::ZERO));
            for size in [1, (threshold - 1).max(1), threshold, threshold + 1, usize::MAX] {
                assert_eq!(class(size).is_some(), size < threshold && align <= MAX_ALIGN);
            }
        }
    }
}
