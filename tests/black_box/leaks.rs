//! The leak report at exit, and the lists of blocks.

use crate::support::*;

const NONE_LOST: &str = "    lost: 0 bytes in 0 blocks\n";
const SETTINGS: [&str; 5] =
    ["preset=fast", "preset=light", "preset=default", "preset=strict", "isolate=2"];

fn leaks(case: &[&str], options: &str) -> Outcome {
    preloaded(fixture("leaks.c")).args(case).options(format!("leaks=on,{options}")).run()
}

fn roots(case: &[&str]) -> Run {
    preloaded(fixture("roots.c")).args(case).options("leaks=on,leaks_signal=USR2")
}

#[test]
fn the_report_groups_lost_blocks_by_site_largest_first() {
    let outcome = leaks(&["three_sites"], "");
    let (pid, frame) = (outcome.pid, "      #0 ");
    let mut lines: Vec<_> = outcome.succeeded().stderr.lines().collect();
    let footer = lines.drain(lines.len() - 4..lines.len() - 1);
    assert!(
        footer.map(|line| line.split_whitespace().next().unwrap()).eq(["module", "for", "program"])
    );
    assert_eq!(lines.iter().filter(|line| line.starts_with(frame)).count(), 3);
    // musl allocates an entry for the allocator's own fork handlers.
    let reachable = if musl() { "117 bytes in 2 blocks" } else { "77 bytes in 1 block" };
    assert_eq!(
        Vec::from_iter(lines.into_iter().filter(|line| !line.starts_with(frame))),
        [
            &format!("slimguard: leak report (pid {pid})"),
            "    lost: 307500 bytes in 5 blocks",
            &format!("    still reachable: {reachable}"),
            "    307200 bytes in 1 block lost, heap \"default\", allocated at:",
            "    300 bytes in 3 blocks lost, heap \"default\", allocated at:",
            "    0 bytes in 1 block lost, heap \"default\", allocated at:",
            &format!("slimguard: end of leak report (pid {pid})"),
        ]
    );
}

#[test]
fn dropped_pointers_keep_nothing_reachable() {
    let cases: [&[&str]; 5] = [
        &["cycle"],
        &["behind_a_freed_block", "64"],
        &["behind_a_freed_block", "500000"],
        &["in_ended_threads"],
        &["beside_sleeping_threads"],
    ];
    // An emulator's own threads can't be paused, and its memory has copies of registers.
    for case in cases.iter().take(if emulated() { 3 } else { 5 }) {
        for options in SETTINGS {
            leaks(case, options).succeeded().says("    lost: 80 bytes in ");
        }
    }
}

#[test]
fn dead_frames_keep_nothing_reachable() {
    const ONE_LOST: &str = "    lost: 40 bytes in 1 block\n";
    if musl() {
        return skip("musl has no unwind tables");
    }
    roots(&["lose_and_litter"]).run().succeeded().says(ONE_LOST);
    if !native() || !cfg!(all(target_arch = "x86_64", target_env = "gnu")) {
        return skip("the frames of libc are only known for glibc on x86-64");
    }
    roots(&["nothing"]).env("LOSE_EARLY", "1").run().succeeded().says(ONE_LOST);
    let cases: [&[&str]; 7] = [
        &["calls_exit"],
        &["thread_sleeps", "0"],
        &["thread_sleeps", "1"],
        &["main_has_ended"],
        &["asked_by_a_signal"],
        &["beside_io_uring"],
        &["guards_inside_stacks"],
    ];
    for outcome in cases.map(|case| roots(case).run()).iter().filter(|o| !o.skipped()) {
        outcome.succeeded().says(ONE_LOST);
    }
}

#[test]
fn the_frames_of_exit_are_found_however_the_program_is_linked() {
    if !native() || !cfg!(all(target_arch = "x86_64", target_env = "gnu")) {
        return skip("the frames of libc are only known for glibc on x86-64");
    }
    let fixed = fixture_with("roots.c", &["-fno-pic", "-no-pie"]);
    let linked = crate::linking::static_fixture("roots.c", &[]);
    for case in ["lose_and_litter", "calls_exit"] {
        for run in [preloaded(&fixed)].into_iter().chain(linked.iter().map(program)) {
            run.arg(case).options("leaks=on").run().says("    lost: 40 bytes in 1 block\n");
        }
    }
}

#[test]
fn exit_from_a_handler_never_waits_for_the_call_that_it_interrupted() {
    let mut refusals = 0;
    for blocks in ["0", "100000"].iter().cycle().take(if emulated() { 2 } else { 24 }) {
        let outcome = roots(&["exit_from_a_handler", blocks]).options("leaks=on,stats=on").run();
        let refusal = outcome.stderr.contains("exit interrupted the allocator");
        outcome.succeeded().check(refusal || outcome.stderr.contains("end of leak"), "an answer");
        refusals += usize::from(refusal);
    }
    assert!(refusals > 0 || !native() || musl(), "no signal arrived while a lock was held");
}

#[test]
fn registers_and_shared_memory_keep_blocks_reachable() {
    if emulated() || musl() {
        return skip("threads can't be paused, or the memory map is the emulator's");
    }
    for outcome in ["in_registers", "shared_with_a_child"].map(|case| roots(&[case]).run()) {
        if !outcome.skipped() {
            outcome.succeeded().says(NONE_LOST).never_says("allocated at");
        }
    }
}

#[test]
fn one_block_of_a_lost_structure_is_lost_directly() {
    let indirect = |has_head| {
        let outcome = leaks(&["ring", has_head], "");
        let lines = outcome.succeeded().stderr.lines();
        Vec::from_iter(lines.filter_map(|l| Some(l.strip_prefix("      indirect: ")?.to_owned())))
    };
    // Addresses differ from run to run, and must not decide.
    for _ in 0..if emulated() { 1 } else { 10 } {
        let names = "50 bytes in 5 blocks, through group";
        assert_eq!(
            indirect("0"),
            ["400 bytes in 4 blocks, through group 1", &format!("{names} 1")]
        );
        assert_eq!(
            indirect("1"),
            ["500 bytes in 5 blocks, through group 3", &format!("{names} 3")]
        );
    }
}

#[test]
fn a_signal_asks_a_busy_program_for_a_report() {
    if emulated() || musl() {
        return skip("threads can't be paused");
    }
    let log = scratch("leaks-on-request").join("log");
    let options = format!("leaks_signal=USR2,log={log:?}");
    let run = preloaded(fixture("leaks.c")).arg("asked_while_busy").args([&log]);
    run.options(options).run().clean();
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.matches(NONE_LOST).count() == 20 && log.contains("    request: 20\n"), "{log}");
}

#[test]
fn one_signal_can_ask_for_statistics_and_leaks() {
    let run = roots(&["asked_by_a_signal"]).options("stats_signal=USR2,leaks_signal=USR2");
    run.run().succeeded().says("end of live blocks").says("end of leak report");
}

#[test]
fn a_report_can_name_the_command() {
    let outcome = leaks(&["cycle", "", "a \"b\"\n"], "show_command=on");
    outcome.succeeded().says(r#" "cycle" "" "a \"b\"\n""#).says("\n    command: \"");
    leaks(&["cycle", &"x".repeat(5000)], "show_command=on").says("xx\" \"...\"\n");
    leaks(&["cycle"], "").never_says("command:");
}

#[test]
fn a_deeper_stack_names_the_callers() {
    leaks(&["beside_sleeping_threads"], "stack_depth=8").says("(lose+0x").says("(main+0x");
}

#[test]
fn clean_programs_lose_nothing() {
    let cases = [
        "everywhere_a_pointer_can_be",
        "what_libc_keeps",
        "exit_from_a_function",
        "main_ends_first",
        "fork_beside_threads",
    ];
    for (case, options) in cases.iter().flat_map(|case| SETTINGS.map(|options| (case, options))) {
        leaks(&[case], options).succeeded().says(NONE_LOST).never_says("allocated at");
    }
}

#[test]
fn threads_that_are_busy_at_exit_lose_nothing() {
    if musl() {
        return skip("threads can't be paused with musl");
    }
    for options in SETTINGS.iter().cycle().take(if emulated() { 2 } else { 24 }) {
        leaks(&["busy_threads"], options).succeeded().says(NONE_LOST);
    }
}

#[test]
fn only_heaps_that_ask_are_reported_but_all_are_searched() {
    let outcome = program(linked_fixture("inspect.c")).arg("one_heap_reports").run();
    outcome.succeeded().says("lost: 22 bytes in 1 block\n    still reachable: 11 bytes in 1 block");
    outcome.says(r#"heap "a \"name\"""#);
}

#[test]
fn c_lists_and_frees_blocks_since_a_checkpoint() {
    if emulated() {
        return skip("an emulator's own threads can't be paused");
    }
    for options in ["stack_depth=1", "stack_depth=4,preset=strict"] {
        let run = program(linked_fixture("inspect.c")).arg("since_a_checkpoint").options(options);
        let outcome = run.run();
        outcome.succeeded().says("): 3005 bytes in 4 blocks\n    3000 bytes in 3 blocks lost");
        assert_eq!(outcome.messages().len(), 1);
    }
}

#[test]
fn rust_programs_get_the_same_report_and_lists() {
    let run = |case, options| program(rust_fixture("inspect")).arg(case).options(options).run();
    run("clean", "leaks=on").succeeded().says(NONE_LOST);
    run("lose", "leaks=on").succeeded().says("1234 bytes in 1 block lost").says("#0 ");
    if !emulated() {
        run("lists", "stack_depth=4").clean();
    }
}
