//! Forks that meet libc's locks, the loader's, and signal handlers.

use crate::support::*;

cases!("forks.c" with PRESETS =>
    while_the_loader_is_locked,
    back_to_back,
    in_a_signal_handler,
    in_a_signal_handler_among_threads,
);

#[test]
fn during_popen() {
    if !native() {
        return skip("the host's shell can't load the library");
    }
    for options in PRESETS {
        preloaded(fixture("forks.c")).arg("during_popen").options(options).run().clean();
    }
}

#[test]
fn in_a_signal_handler_that_interrupted_diagnostics() {
    let run = preloaded(fixture("forks.c")).arg("in_a_signal_handler");
    run.options("trace=on,stack_depth=4").run().clean();
}

#[test]
fn a_thread_that_a_fork_waits_for_is_served_aside() {
    if musl() {
        return skip("only on glibc can a handler come before the allocator's");
    }
    for options in PRESETS.into_iter().chain(["preset=debug"]) {
        let run = |bug: u8, in_named_heap: u8| {
            let run = preloaded(fixture("forks.c")).arg("waiting_for_a_thread_that_allocates");
            run.arg(bug).arg(in_named_heap).options(options).run()
        };
        for in_named_heap in [0, 1] {
            run(0, in_named_heap).clean();
            run(1, in_named_heap).aborted_with("overflow");
        }
    }
}
