//! A report gets out wherever the fault happens.

use crate::support::*;
use std::fs;

fn case(name: &str) -> Run {
    preloaded(fixture("hardship.c")).arg(name)
}

#[test]
fn a_report_needs_no_system_call_but_write() {
    if portable() {
        return skip("the portable build finds the caller by unwinding");
    }
    let outcome = case("only_write_is_allowed").options("on_fault=report").run();
    if !outcome.skipped() {
        outcome.succeeded().reported("double free").says("      #0 /");
    }
}

#[test]
fn the_longest_reports_fit_on_the_smallest_stack() {
    let log = scratch("hardship-stack").join("log");
    let options = format!("preset=debug,stack_depth=64,stats_signal=USR2,log={log:?}");
    case("on_the_smallest_stack").options(options).run().killed_by(libc::SIGABRT);
    let text = fs::read_to_string(log).unwrap();
    assert!(text.contains("end of live blocks") && text.contains("freed at:"), "{text}");
}

#[test]
fn a_reused_descriptor_never_gets_the_report() {
    let folder = scratch("hardship-daemon");
    let (log, client) = (folder.join("log"), folder.join("client"));
    // Tests run in the repository's root.
    let relative = log.strip_prefix(root()).unwrap_or(&log);
    let run = case("daemon_reuses_descriptors").args([&client]);
    run.options(format!("log={relative:?}")).run().killed_by(libc::SIGABRT);
    // An emulator announces the signal on what it takes for standard error.
    let is_emulators = |line: &str| emulated() && line.starts_with("qemu:");
    let received = fs::read_to_string(client).unwrap();
    assert!(received.lines().all(is_emulators), "the client got {received:?}");
    assert!(fs::read_to_string(log).unwrap().starts_with("slimguard: double free"));
}

#[test]
fn a_report_does_not_wait_for_the_loader() {
    let plugin = fixture_with("hardship.c", &["-shared", "-DPLUGIN"]);
    let outcome = case("inside_dlopen").args([&plugin]).options("stack_depth=8").run();
    outcome.aborted_with("double free").says(&format!("#0 {}+0x", plugin.display()));
}

#[test]
fn reports_from_several_threads_stay_whole() {
    let outcome = case("on_many_threads").options("on_fault=report").run();
    let reports: Vec<_> = outcome.succeeded().stderr.split("slimguard: ").skip(1).collect();
    let is_whole = |report: &&str| report.matches("detected in free").count() == 1;
    outcome.check(reports.len() == 8 && reports.iter().all(is_whole), "eight whole reports");
}
