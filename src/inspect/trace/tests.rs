use std::vec::Vec;

use proptest::prelude::*;

use super::history::RecentEvents;
use super::lane::{BUFFER_BYTES, Lane};
use super::*;
use crate::HeapId;
use crate::inspect::Stack;
use crate::inspect::stack::StackId;
use crate::inspect::view::Handle;
use crate::os::window::Window;

fn any_event() -> impl Strategy<Value = Event> {
    // Values on both sides of what a cell can hold.
    let around =
        |bits: u32| prop_oneof![8 => 0..1usize << bits, 1 => Just(1 << bits), 1 => any::<usize>()];
    let functions = [Function::Malloc, Function::DeleteArray, Function::RustDealloc];
    let call = (prop::sample::select(functions.to_vec()), 0..18u32, 0..=1u32 << 23);
    (
        1..3u32,
        (0..2u64).prop_map(|number| HeapId(Handle(number))),
        call,
        around(48),
        around(0),
        around(16),
    )
        .prop_map(|(thread, heap, (function, bits, stack), address, old_address, size)| {
            let (alignment, stack) = (1 << bits, Stack(StackId(stack)));
            Event { time: 0, thread, heap, function, alignment, address, old_address, size, stack }
        })
}

fn decode(records: &[u8], into: &mut Vec<Event>) {
    let keep = |event| {
        into.push(event);
        Some(())
    };
    format::decode(records, keep).unwrap();
}

fn lane() -> Lane {
    let mut lane = Lane::new();
    lane.provide(|| Window::private(BUFFER_BYTES));
    lane
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn events_come_back_as_they_went_in(events in prop::collection::vec(any_event(), 0..2000)) {
        let (mut lane, mut seen) = (lane(), Vec::new());
        for &event in &events {
            if !lane.has_room() {
                lane.drain(|records, _| decode(records, &mut seen));
            }
            lane.push(event).unwrap();
        }
        decode(lane.records(), &mut seen);
        prop_assert!(seen.is_sorted_by(|a, b| a.time < b.time));
        seen.iter_mut().for_each(|event| event.time = 0);
        prop_assert_eq!(seen, events);
    }
}

#[test]
fn the_history_holds_the_newest_events_and_counts_the_rest() {
    let (mut lane, mut history, mut displaced) = (lane(), RecentEvents::new(), 0);
    let (function, stack, total) = (Function::Free, Stack(StackId::NONE), 400_000);
    for address in 0..total {
        let (time, thread, heap, alignment, old_address, size) =
            (0, 1, HeapId(Handle::DEFAULT), 1, 0, 8);
        let event =
            Event { time, thread, heap, function, alignment, address, old_address, size, stack };
        lane.push(event).unwrap();
        if !lane.has_room() || address == total - 1 || address < 100 {
            lane.drain(|records, events| displaced += history.keep(records, events));
        }
    }
    let mut seen = Vec::new();
    history.parts().for_each(|records| decode(records, &mut seen));
    seen.sort_by_key(|event| event.time);
    assert!(displaced > 0);
    assert!(seen.iter().map(|event| event.address).eq(displaced as usize..total));
}
