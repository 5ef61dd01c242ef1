//! Stacks in fault reports, through code that is hard to unwind.

use crate::support::*;

/// The exported functions of the fixture in the stack under `title`.
fn functions<'a>(outcome: &'a Outcome, title: &str) -> Vec<&'a str> {
    let lines = outcome.stderr.lines().skip_while(|line| !line.ends_with(title)).skip(1);
    let frames = lines.take_while(|line| line.trim_start().starts_with('#'));
    let symbol = |line: &'a str| Some(line.rsplit_once(" (")?.1.split_once('+')?.0);
    frames.filter(|line| !line.contains("libc.so")).filter_map(symbol).collect()
}

#[test]
fn stacks_pass_through_libc_realigned_frames_and_signal_handlers() {
    if musl() {
        return skip("musl has no unwind tables");
    }
    for flags in [&["-O0"][..], &["-O2", "-fomit-frame-pointer"]] {
        for alternate_stack in [0, 1] {
            let run = preloaded(fixture_with("stacks.c", flags)).arg("through_a_signal");
            let outcome = run.arg(alternate_stack).options("stack_depth=32").run();
            outcome.aborted_with("double free");
            let faulting = ["innermost", "compare", "realigned", "handler", "through_a_signal"];
            let freeing = ["innermost", "make_and_free", "through_a_signal"];
            outcome
                .check(functions(&outcome, "called from:").starts_with(&faulting), "the fault's");
            outcome.check(functions(&outcome, "freed at:").starts_with(&freeing), "the free's");
            outcome
                .check(functions(&outcome, "allocated at:").starts_with(&freeing[1..]), "malloc's");
        }
    }
}

#[test]
fn code_without_unwind_tables_is_followed_by_its_frame_pointers() {
    let flags = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"];
    let run = preloaded(fixture_with("stacks.c", &flags)).args(["through_a_signal", "0"]);
    let outcome = run.options("stack_depth=3").run();
    outcome.aborted_with("double free");
    assert_eq!(
        functions(&outcome, "freed at:"),
        ["innermost", "make_and_free", "through_a_signal"]
    );
}

#[test]
fn a_smashed_stack_still_gets_its_report() {
    for words in [1, 2] {
        let run = preloaded(fixture_with("stacks.c", &["-O0"])).arg("smashed").arg(words);
        let outcome = run.options("stack_depth=32").run();
        outcome.aborted_with("double free");
        assert!(functions(&outcome, "called from:").starts_with(&["innermost", "smashed"]));
    }
}

#[test]
fn a_stack_that_was_readable_is_not_trusted_to_be_so_still() {
    let run = preloaded(fixture_with("stacks.c", &["-O0"])).arg("unmapped_stack");
    let outcome = run.options("stack_depth=32").run();
    if !outcome.skipped() {
        outcome.aborted_with("double free").says("(points_to_the_other_stack+");
    }
}
