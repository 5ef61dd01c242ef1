//! Forks that meet libc's locks, the loader's, and signal handlers.

use crate::support::*;

cases!("forks.c" with PRESETS =>
    during_popen,
    while_the_loader_is_locked,
    in_a_signal_handler,
    in_a_signal_handler_among_threads,
);

#[test]
fn in_a_signal_handler_that_interrupted_diagnostics() {
    let run = preloaded(fixture("forks.c")).arg("in_a_signal_handler");
    run.options("trace=on,stack_depth=4").run().clean();
}

#[test]
fn a_thread_that_a_fork_waits_for_is_served_aside() {
    if musl() {
        return skip("only glibc has a lock that a program can keep a fork waiting with");
    }
    for options in PRESETS.into_iter().chain(["preset=debug"]) {
        let run = |bug: u8| {
            preloaded(fixture("forks.c")).arg("waiting_for_a_thread_that_allocates").arg(bug)
        };
        run(0).options(options).run().clean();
        run(1).options(options).run().aborted_with("overflow");
    }
}
