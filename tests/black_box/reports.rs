//! What a report says, and what happens after it.

use crate::support::*;
use crate::{commit, twin};
use libc::SIGSEGV;
use std::process::Command;

fn run(case: &str, options: &str) -> Outcome {
    program(linked_fixture("reports.c")).arg(case).options(options).run()
}

#[test]
fn a_report_names_the_process_the_block_and_the_heap() {
    let outcome = commit("double_free_on_error_path", 24, "");
    let (pid, address) = (outcome.pid, outcome.stdout.trim());
    outcome.says(&format!("slimguard: double free (pid {pid}, thread {pid})\n"));
    outcome
        .says(&format!("    address {address}, block of 24 bytes, offset 0, heap \"default\"\n"));
}

#[test]
fn a_report_names_the_thread() {
    let outcome = commit("double_free_in_a_race", 24, "");
    let pid = outcome.pid;
    outcome.says(&format!("(pid {pid}, thread ")).never_says(&format!("thread {pid})"));
}

#[test]
fn addr2line_finds_the_caller() {
    if portable() || !native() {
        return skip("needs the host's addr2line and a build that knows its caller");
    }
    let source = include_str!("../fixtures/misuse.c");
    let line = 1 + source.lines().position(|line| line.contains("addr2line must find")).unwrap();
    for flags in [&[][..], &["-no-pie"]] {
        let run = preloaded(fixture_with("misuse.c", flags));
        let outcome = run.args(["double_free_on_error_path", "24", "1"]).run();
        outcome.says("detected in free, called from:\n").says(" (parse_request+0x");
        let frame = outcome.stderr.split_once("#0 ").unwrap().1.split_once(" (").unwrap().0;
        let (module, offset) = frame.rsplit_once('+').unwrap();
        if installed("addr2line") {
            let place = succeed(Command::new("addr2line").args(["-e", module, offset]));
            outcome.check(place.contains(&format!("misuse.c:{line}")), &format!("not {place}"));
        }
    }
}

#[test]
fn report_mode_blocks_the_call_and_goes_on() {
    for (case, kind) in [
        ("index_off_by_one", "overflow"),
        ("index_minus_one", "underflow"),
        ("double_free_in_a_race", "double free"),
        ("free_of_static_buffer", "invalid free"),
        ("free_of_advanced_pointer", "invalid free"),
    ] {
        for size in [24, 200_001] {
            commit(case, size, "on_fault=report").succeeded().reported(kind);
        }
    }
    let outcome = commit("forged_free_list_pointer", 24, "on_fault=report");
    outcome.succeeded().reported("write after free");
}

#[test]
fn the_heap_is_sound_after_faults() {
    for preset in PRESETS {
        for case in ["refused_calls_change_nothing", "damaged_slots_are_retired"] {
            run(case, &format!("{preset},on_fault=report")).succeeded().says("slimguard:");
        }
    }
}

#[test]
fn reports_are_rate_limited_but_all_are_counted() {
    let outcome = run("flood", "on_fault=report");
    outcome.succeeded().check((2..500).contains(&outcome.messages().len()), "a few reports");
}

#[test]
fn a_callback_sees_each_fault() {
    let outcome = run("callback", "on_fault=report");
    outcome.succeeded().check(outcome.stdout == "called\ncalled\n", "two calls");
}

#[test]
fn a_callback_runs_before_the_abort() {
    let outcome = run("callback", "");
    outcome.aborted_with("overflow").check(outcome.stdout == "called\n", "one call");
}

#[test]
fn abort_is_certain_without_standard_error_or_with_the_signal_ignored() {
    run("fault_in_daemon", "").killed_by(libc::SIGABRT);
}

#[test]
fn explain_segv_names_the_cause_and_passes_the_signal_on() {
    for (case, size, kind) in [
        ("read_after_free", 200_001, "use after free"),
        ("write_to_end_after_free", 1 << 20, "use after free"),
        ("heartbleed", 1000, "guard page hit"),
        ("heartbleed", 200_001, "guard page hit"),
    ] {
        twin(case, size, "explain_segv=on").clean();
        commit(case, size, "explain_segv=on").killed_by(SIGSEGV).reported(kind);
        commit(case, size, "").killed_by(SIGSEGV).never_says("slimguard:");
    }
}

#[test]
fn a_process_that_collects_its_faults_explains_a_segv_unless_told_not_to() {
    let log = scratch("segv-log").join("log");
    let read_past = |options: &str| commit("heartbleed", 200_001, options);
    read_past("preset=strict,on_fault=report").killed_by(SIGSEGV).reported("guard page hit");
    read_past("on_fault=report,explain_segv=off").killed_by(SIGSEGV).never_says("slimguard:");
    read_past(&format!("log={log:?}")).killed_by(SIGSEGV);
    assert!(std::fs::read_to_string(log).unwrap().contains("guard page hit"));
}

#[test]
fn explain_segv_leaves_other_crashes_alone() {
    for case in ["null_dereference", "raised_segv"] {
        run(case, "explain_segv=on").killed_by(SIGSEGV).never_says("slimguard:");
    }
}

#[test]
fn explain_segv_fits_on_a_short_signal_stack() {
    let outcome = run("short_signal_stack", "explain_segv=on");
    outcome.killed_by(SIGSEGV).reported("use after free").says("#2 ");
}

#[test]
fn explain_segv_keeps_the_handler_of_the_program() {
    let outcome = run("own_segv_handler", "explain_segv=on");
    outcome.check(outcome.status.code() == Some(9), "the exit status of the program's handler");
    outcome.reported("use after free");
}

#[test]
fn explain_segv_stays_in_front_of_the_handlers_of_the_program() {
    // These bind libc's functions at the first call, and before the allocator starts.
    for flags in [&["-Wl,-z,lazy"], &["-Wl,-z,now"]] {
        let run = |case: &[&str]| {
            preloaded(fixture_with("handlers.c", flags)).args(case).options("explain_segv=on").run()
        };
        for case in ["exits", "chains"] {
            let outcome = run(&[case]);
            outcome.reported("use after free").check(outcome.status.code() == Some(9), "status 9");
        }
        for raises in ["0", "1"] {
            let outcome = run(&["steps_aside", raises]);
            outcome.killed_by(SIGSEGV).reported("use after free");
            outcome.check(outcome.stdout == "handled\n", "one call of the handler");
        }
        let outcome = run(&["recovers"]);
        outcome.succeeded().check(outcome.messages().len() == 3, "a report for each access");
        run(&["sees_only_its_own"]).clean();
        run(&["protects_a_live_block"]).clean();
    }
}

#[test]
fn explain_segv_notices_the_handler_of_a_static_program() {
    if let Some(path) = crate::linking::static_fixture("handlers.c", &[]) {
        let outcome = program(path).arg("exits_after_more_calls").options("explain_segv=on").run();
        outcome.reported("use after free").check(outcome.status.code() == Some(9), "status 9");
    }
}

#[test]
fn a_report_ends_with_its_builds_the_program_and_the_time() {
    let path = fixture_with("misuse.c", &["-Wl,--build-id=0x0123456789abcdef"]);
    let outcome = preloaded(&path).args(["double_free_on_error_path", "24", "1"]).run();
    outcome.says(&format!("\n    module {}, build id 0123456789abcdef\n", path.display()));
    let last = outcome.says("`slimguard symbolize`").stderr.lines().last().unwrap();
    let time = last.strip_prefix(&format!("    program {path:?}, time ")).unwrap();
    let seconds = succeed(Command::new("date").args(["+%s", "-d", time]));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    outcome.check(now.abs_diff(seconds.trim().parse().unwrap()) < 600, "the time of the run");
}

#[test]
fn the_report_is_left_where_a_core_file_has_it() {
    let outcome = run("abort_message", "");
    if !outcome.skipped() {
        outcome.aborted_with("double free").check(outcome.stdout == outcome.stderr, "a copy");
    }
}

#[test]
fn a_virtual_call_on_a_deleted_cxx_object_is_explained() {
    for flags in [&["-O0"][..], &["-O2"], &["-O0", "-fno-PIC", "-no-pie"]] {
        let run = |case| {
            let run = preloaded(fixture_with("deleted.cc", flags)).arg(case);
            run.options("explain_segv=on,stack_depth=4").run()
        };
        for case in ["local_call", "global_call", "member_call", "second_delete"] {
            let outcome = run(case);
            outcome.killed_by(SIGSEGV).reported("use after free").says("virtual call");
            outcome.says("block of 16 bytes, offset 0").says("allocated at:").says("freed at:");
        }
        for case in ["call_on_null", "null_in_a_live_object"] {
            run(case).killed_by(SIGSEGV).never_says("slimguard:");
        }
    }
}
