//! Statistics in C, at exit and on a signal.

use crate::support::*;

fn case(name: &str) -> Run {
    program(linked_fixture("statistics.c")).arg(name)
}

#[test]
fn the_structs_are_exact() {
    case("structs").run().clean();
}

#[test]
fn the_json_has_every_heap() {
    let outcome = case("json").run();
    let json: serde_json::Value = serde_json::from_str(&outcome.clean().stdout).unwrap();
    assert_eq!((&json["version"], &json["pid"]), (&1.into(), &outcome.pid.into()));
    let [default, cache] = &json["heaps"].as_array().unwrap()[..] else { panic!("{json}") };
    assert_eq!((&default["name"], &cache["name"]), (&"default".into(), &"cache".into()));
    assert_eq!(cache["live_blocks"], 1001);
}

#[test]
fn they_are_written_at_exit_only_when_asked_for() {
    case("exits").arg(0).run().clean();
    let all = case("exits").arg(0).options("stats=on").run();
    all.succeeded().reported("statistics").says("heap \"default\"").says(" 1125576 ");

    let log = scratch("statistics-at-exit").join("log");
    case("exits").arg(1).options(format!("log={log:?}")).run().clean();
    let one = std::fs::read_to_string(log).unwrap();
    assert!(one.contains("heap \"cache\"") && !one.contains("heap \"default\""), "{one}");
}

#[test]
fn the_signal_is_opt_in_and_lists_live_blocks() {
    case("signalled").arg(0).run().killed_by(libc::SIGUSR2);
    let outcome = case("signalled").arg(0).options("stats_signal=USR2").run();
    outcome.succeeded().says("slimguard: statistics (").says("slimguard: end of live blocks (");
    outcome.says(concat!(
        "    1048576 bytes in 1 block of 1048576 bytes, heap \"cache\"\n",
        "    77000 bytes in 1000 blocks of 77 bytes, heap \"cache\"\n",
    ));
    let outcome = case("signalled").arg(1).options("stats_signal=USR2").run();
    outcome
        .succeeded()
        .says("77000 bytes in 1000 blocks, heap \"cache\", allocated at:\n      #0 ");
}

#[test]
fn a_signal_that_interrupts_the_allocator_is_answered() {
    for heap_options in ["", "trace=on"] {
        let log = scratch("statistics-signal").join("log");
        let run = case("signalled_while_busy").args([&log]).arg(heap_options);
        run.options(format!("stats_signal=USR2,log={log:?},{heap_options}")).run().clean();
        let text = std::fs::read_to_string(log).unwrap();
        assert_eq!(text.matches("slimguard: end of live blocks").count(), 100);
    }
}
