//! Processes that can't be looked into, or can't be believed.

use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;
use slimguard::beacon::{WORDS, Word};

use super::{Beacon, Running, Service, built, signal};
use crate::{Folder, Output, output};

const COMMANDS: [&str; 3] = ["stats", "trim", "profile --duration 10ms"];

#[track_caller]
fn assert_refused(output: Output, cause: &str) {
    let output = output.exits(2).says(cause).says("; ");
    assert_eq!((output.err.lines().count(), &*output.out), (1, ""), "{}", output.err);
}

fn shell(preload: &str) -> Service {
    Service::with(|folder| {
        let mut shell = folder.program("sh", "-c");
        shell.arg("echo ready $$; read line").env("LD_PRELOAD", preload);
        shell
    })
}

#[test]
fn a_process_that_is_not_served() {
    let service = shell("");
    COMMANDS
        .iter()
        .for_each(|words| assert_refused(service.ask(words), "is not served by slimguard"));
    assert_refused(service.ask("stats --children"), "is not served by slimguard");
}

#[test]
fn a_program_with_its_own_malloc() {
    const SOURCE: &str = r#"#include <unistd.h>
        static char pool[1 << 20], *next = pool;
        void *malloc(size_t size) { return (next += (size + 15) & -16) - ((size + 15) & -16); }
        void free(void *block) {}
        int main(void) { write(1, "ready 1\n", 8); pause(); }"#;
    let service = Service::with(|folder| {
        folder.compile("own.c", SOURCE, "");
        let mut command = folder.program(folder.path("own").to_str().unwrap(), "");
        command.env("LD_PRELOAD", built("p/lib/libslimguard.so"));
        command
    });
    COMMANDS.iter().for_each(|words| assert_refused(service.ask(words), "a malloc of its own"));
}

#[test]
fn a_process_that_has_ended_whether_or_not_it_is_reaped() {
    let mut service = Service::start("idle=read");
    service.running.0.kill().unwrap();
    super::until("it is a zombie", || service.status("State").starts_with('Z'));
    COMMANDS.iter().for_each(|words| assert_refused(service.ask(words), "has ended"));
    service.running.0.wait().unwrap();
    COMMANDS.iter().for_each(|words| assert_refused(service.ask(words), "has ended"));
}

#[test]
fn a_process_that_may_not_be_traced() {
    const CAP_SYS_PTRACE: libc::c_ulong = 19;
    let service = Service::start("undumpable idle=read");
    for words in COMMANDS {
        let mut command = service.command(words);
        // SAFETY: it makes one system call, which fails for a user who lacks the capability anyway.
        unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_PTRACE))) };
        assert_refused(output(&mut command), "you may not trace");
    }
}

#[test]
fn another_version() {
    let service = Service::start("idle=read");
    let beacon = Beacon::of(service.pid);
    beacon.write(beacon.place(Word::Version), 99);
    COMMANDS.iter().for_each(|words| assert_refused(service.ask(words), "interface 99"));
    beacon.write(beacon.place(Word::Magic), 0);
    COMMANDS.iter().for_each(|words| assert_refused(service.ask(words), "too old to ask"));
}

#[test]
fn a_lock_or_strict_seccomp_refuses_all_but_stats() {
    for (options, steps, cause) in [("lock=on", "grow", "lock=on"), ("", "strict", "strict mode")] {
        let service = Service::with_options(options, steps);
        COMMANDS[1..].iter().for_each(|words| assert_refused(service.ask(words), cause));
        service.ask("stats").exits(0);
    }
}

#[test]
fn a_filter_that_kills_for_the_heaps_calls() {
    let service = Service::start("litter harsh idle=read").asleep();
    COMMANDS[1..].iter().for_each(|words| assert_refused(service.ask(words), "seccomp filter"));
    assert_eq!(Beacon::of(service.pid).get(Word::WantedTrim), 0);
    assert_eq!(service.end(), "early 0");
}

#[test]
fn a_stopped_process_can_only_be_read() {
    let service = Service::start("grow");
    signal(service.pid, Signal::SIGSTOP);
    super::until("it has stopped", || service.status("State").starts_with('T'));
    COMMANDS[1..].iter().for_each(|words| assert_refused(service.ask(words), "kill -CONT"));
    service.ask("stats").exits(0);
}

#[test]
fn a_locked_process_itself_ignores_requests() {
    let service = Service::with_options("lock=on", "grow");
    let beacon = Beacon::of(service.pid);
    for word in [Word::Interval, Word::Lease, Word::WantedTrim, Word::WantedSampling] {
        beacon.write(beacon.place(word), 4096);
    }
    super::until("it has looked", || beacon.get(Word::WantedSampling) == 0);
    assert_eq!([beacon.get(Word::Sampling), beacon.get(Word::Trimmed)], [0, 0]);
}

#[test]
fn a_second_profile_waits_its_turn() {
    let service = Service::start("grow");
    let _first = Running::start(&mut service.command("profile"));
    super::until("it samples", || Beacon::of(service.pid).is_sampling());
    assert_refused(service.ask(COMMANDS[2]), "another command is profiling");
}

#[test]
fn flags_that_make_no_sense_together() {
    let folder = Folder::new();
    for words in [
        "profile",
        "profile --pid 1 -- true",
        "profile --duration 1s -- true",
        "stats",
        "trim --pid 0",
    ] {
        folder.slimguard(words).exits(2).says("--help");
    }
    folder
        .slimguard("profile --pid 1 -o wipe=off")
        .exits(2)
        .says("the only option is profile_interval");
}

/// The process is idle, so only the command meets the damage.
#[test]
fn damaged_state_gives_figures_or_one_line() {
    let service = Service::start("keep heaps=cache idle=read");
    let beacon = Beacon::of(service.pid);
    let entry = beacon.read(beacon.get(Word::FirstEntry)).unwrap();
    let next = entry + beacon.get(Word::EntryNext);
    let damage = |place, value, words| {
        let sound = beacon.read(place).unwrap();
        beacon.write(place, value);
        let result = service.ask(words);
        beacon.write(place, sound);
        result
    };
    assert_refused(damage(next, entry, "stats"), "makes no sense");
    assert_refused(
        damage(beacon.place(Word::Doorbell), beacon.get(Word::IsUnserved) & !7, "trim"),
        "makes no sense",
    );
    let places = (0..WORDS as u64)
        .map(|word| beacon.address + 8 * word)
        .take_while(|&it| it < beacon.place(Word::WantedSampling));
    for place in places
        .chain([Word::EntrySize, Word::EntryStart, Word::EntryLen].map(|it| entry + beacon.get(it)))
    {
        for value in [u64::MAX, 8, beacon.address] {
            let result = damage(place, value, "stats");
            if !result.status.success() {
                assert_refused(result, "pid");
            }
        }
    }
}
