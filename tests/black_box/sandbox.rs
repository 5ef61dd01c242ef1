//! Diagnostics never kill a program that the default options leave alone.

use crate::support::*;
use std::fs;
use std::path::Path;

const KILL: u32 = 0x8000_0000;
const TRAP: u32 = 0x3_0000;
const REFUSE: u32 = 0x5_0000 | libc::ENOSYS as u32;

fn case(name: &str) -> Run {
    preloaded(fixture("sandbox.c")).arg(name)
}

/// Each set of options, and what it says when a sandbox stops it.
fn diagnostics(folder: &Path) -> [(String, &'static str); 5] {
    let (log, trace) = (folder.join("log.%p"), folder.join("trace"));
    [
        (format!("stats,log={log:?}"), "can't open log"),
        (format!("trace,trace_file={trace:?}"), "can't open the trace file"),
        (format!("profile,profile_file={:?}", folder.join("profile")), "a sandbox forbids it"),
        ("leaks".into(), "can't look for leaks"),
        ("preset=debug,stats,stats_signal=USR1,verbose".into(), "is in use"),
    ]
}

#[test]
fn a_program_may_enter_a_sandbox_that_allows_only_the_heap() {
    let folder = scratch("sandbox-own");
    for (options, _) in diagnostics(&folder) {
        let outcome = case("enters_a_sandbox").options(&options).run();
        if outcome.skipped() {
            return;
        }
        outcome.succeeded().check(outcome.stdout == "done\n", "its output");
        if options == "leaks" {
            outcome.says("can't look for leaks").says("a sandbox forbids it");
        } else if options.contains("log=") {
            let log = fs::read_to_string(folder.join(format!("log.{}", outcome.pid))).unwrap();
            assert!(log.contains("statistics"), "{log}");
        } else if options.contains("trace") {
            outcome.never_says("can't write");
            assert!(fs::metadata(folder.join("trace")).unwrap().len() > 100_000);
        }
    }
}

#[test]
fn a_reused_descriptor_gets_nothing_in_a_sandbox_either() {
    for (options, _) in &diagnostics(&scratch("sandbox-reused"))[..2] {
        let run = case("reuses_descriptors_in_a_sandbox");
        let outcome = run.options(format!("{options},on_fault=report")).run();
        if !outcome.skipped() {
            outcome.succeeded();
        }
    }
}

#[test]
fn a_program_may_be_started_in_a_sandbox() {
    let folder = scratch("sandbox-inherited");
    for action in [KILL, TRAP, REFUSE] {
        for (options, said) in diagnostics(&folder) {
            // musl's loader needs `fcntl` itself.
            let for_files = if musl() { libc::SYS_flock } else { libc::SYS_fcntl };
            let call = if options == "leaks" { libc::SYS_getdents64 } else { for_files };
            let outcome = case("execs_in_a_sandbox").arg(action).arg(call).arg(&options).run();
            if outcome.skipped() {
                return;
            }
            outcome.succeeded().check(outcome.stdout == "done\n", "its output");
            outcome.says(if action == REFUSE && options == "leaks" { "leak report" } else { said });
        }
    }
}

#[test]
fn a_sandbox_costs_only_the_diagnostics_that_it_forbids() {
    let outcome = case("execs_in_a_sandbox").arg(KILL).arg(libc::SYS_flock).arg("leaks").run();
    if !outcome.skipped() {
        outcome.succeeded().says("end of leak report");
    }
}

#[test]
fn guards_survive_a_filter_that_refuses_their_advice() {
    for options in PRESETS {
        case("guards_without_the_advice").options(options).run().clean_or_skipped();
    }
}

#[test]
fn man_formats_a_page() {
    if !native() || !installed("man") || !installed("groff") {
        return;
    }
    let folder = scratch("sandbox-man");
    let page = folder.join("page.1");
    fs::write(&page, ".TH PAGE 1\n.SH NAME\npage \\- some text\n").unwrap();
    let options = format!("leaks,log={:?}", folder.join("log"));
    let outcome = preloaded("man").arg("-l").args([&page]).options(options).run();
    outcome.succeeded().check(outcome.stdout.contains("some text"), "the page");
}

#[test]
fn the_file_size_limit_costs_only_the_diagnostics() {
    let folder = scratch("sandbox-limit");
    for (limit, options) in [
        (100_000, format!("trace,trace_file={:?}", folder.join("trace"))),
        (0, format!("on_fault=report,log={:?}", folder.join("log"))),
    ] {
        let outcome = case("reaches_the_file_size_limit").arg(limit).options(options).run();
        outcome.succeeded().says("can't write").says("too large");
        outcome.check(outcome.messages().len() == 1, "one message");
    }
}

#[test]
fn a_closed_pipe_costs_only_the_diagnostics() {
    if !native() {
        return skip("the host's shell can't load this library");
    }
    for options in ["log=pipe", "trace,trace_file=pipe"] {
        let script =
            r#"cd "$1"; mkfifo pipe; SLIMGUARD_OPTIONS=$2 exec "$0" loses_the_reader <>pipe"#;
        let run = preloaded("sh").args(["-ec", script]);
        let run = run.args([fixture("sandbox.c"), scratch("sandbox-pipe")]);
        let outcome = run.arg(format!("on_fault=report,{options}")).run();
        outcome
            .succeeded()
            .check(outcome.stderr.matches("reader has gone").count() == 1, "one line");
    }
}

#[test]
fn the_program_keeps_its_own_sigpipe() {
    let options = "on_fault=report,stats";
    let outcome = case("writes_to_the_closed_pipe_itself").options(options).run();
    outcome.killed_by(libc::SIGPIPE).check(outcome.stdout == "done\n", "to outlive our writes");
    case("blocks_the_signal").options(options).run().succeeded();
}
