//! The programs in `examples/` do what the manual says.

use crate::support::*;

fn prints(outcome: &Outcome, text: &str) {
    outcome.succeeded().check(outcome.stdout.contains(text), text);
}

#[test]
fn the_overflow_is_reported() {
    let overflow = fixture_with("../../examples/overflow.c", &["-w"]);
    preloaded(overflow).run().aborted_with("overflow").says("block of 5 bytes, offset 5");
}

#[test]
fn the_c_example_sees_its_request() {
    let outcome = program(linked_fixture("../../examples/inspect.c")).run();
    prints(&outcome, "room for 88 bytes\nallocated 6 bytes\nallocated 100 bytes\nfreed 6 bytes\n");
    prints(&outcome, "still live: 100 bytes");
    prints(&outcome, "heap \"request\"");
}

#[test]
fn the_rust_examples_run() {
    if !native() {
        return skip("they are built for the host only");
    }
    for (name, text) in [
        ("heaps", "after a reset it has 0 blocks"),
        ("leaks", "the cache still has 100 entries"),
        ("queries", "a check of the whole heap finds 0 faults"),
        ("statistics", "heap \"default\""),
        ("trace", "and 0 were dropped"),
    ] {
        prints(&program(rust_example(name)).run(), text);
    }
}
