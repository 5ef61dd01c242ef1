//! Who learns addresses from a report.

use crate::support::*;

#[track_caller]
fn assert_tells(run: Run, tells: bool) {
    let outcome = run.options("stack_depth=4").run();
    if outcome.skipped() {
        return;
    }
    let report = &outcome.clean().stdout;
    outcome.check(report.contains("overflow") && report.contains("+0x"), "a report with frames");
    let starts = report.match_indices("0x").filter(|&(at, _)| !report[..at].ends_with('+'));
    let has_address = starts.into_iter().any(|(at, _)| !report[at..].starts_with("0x?"));
    outcome.check(report.contains("write over 1 MiB") != tells, "the length to match");
    outcome.check(has_address == tells, if tells { "an address" } else { "no address" });
}

#[test]
fn a_socket_learns_them_only_if_it_was_there_at_start_up() {
    for case in ["local_socket", "tcp_socket"] {
        assert_tells(preloaded(fixture("audience.c")).args([case, "0"]), false);
        if !emulated() {
            assert_tells(preloaded(fixture("audience.c")).args([case, "1"]), true);
        }
    }
}

#[test]
fn a_pipe_or_a_terminal_of_the_program_s_choosing_learns_them() {
    for case in ["new_pipe", "new_terminal"] {
        assert_tells(preloaded(fixture("audience.c")).arg(case), true);
    }
}

#[test]
fn the_caller_of_a_privileged_program_does_not() {
    if !emulated() {
        assert_tells(program(linked_fixture("audience.c")).arg("privileged"), false);
    }
}
