//! From before `main` to after it, through threads and forks.

use crate::LEAN;
use crate::support::*;

cases!("life.c" with PRESETS =>
    fork_under_load,
    fork_while_streams_are_locked,
    fork_from_many_threads,
    allocate_in_tls_destructors,
    smallest_stack,
    far_more_threads_than_cores,
    real_time_priority,
);

/// An emulator's own memory counts as the process's, and grows with each thread.
#[test]
fn memory_stays_flat_over_time() {
    if emulated() {
        return skip("the resident size is the emulator's");
    }
    for case in [
        "thread_turnover_is_flat",
        "producer_and_consumer_are_flat",
        "phases_do_not_add_up",
        "large_phases_do_not_add_up",
    ] {
        for options in LEAN {
            preloaded(fixture("life.c")).arg(case).options(options).run().clean();
        }
    }
}

#[test]
fn children_draw_their_own_addresses() {
    for options in PRESETS.into_iter().filter(|&options| options != "preset=fast") {
        for size in [24, 3000] {
            let run = preloaded(fixture("life.c")).arg("children_draw_their_own_addresses");
            run.arg(size).options(options).run().clean();
        }
    }
}

#[test]
fn a_report_fits_on_the_smallest_stack() {
    let run = preloaded(fixture("life.c")).arg("double_free_on_smallest_stack");
    run.run().aborted_with("double free");
}

#[test]
fn before_constructors_and_after_destructors() {
    for options in PRESETS {
        assert_eq!(preloaded(fixture("early.c")).options(options).run().clean().stdout, "done\n");
    }
}

#[test]
fn beside_a_library_that_allocates_in_its_fork_handlers() {
    let neighbor = fixture_with("neighbor.c", &["-shared"]);
    for [first, second] in [[&library(), &neighbor], [&neighbor, &library()]] {
        for options in PRESETS {
            let run = program(fixture("life.c")).preload(first).preload(second);
            let outcome = run.arg("fork_under_load").options(options).run();
            outcome.clean().check(outcome.stdout.contains("unloaded"), "the neighbor's destructor");
        }
    }
}
