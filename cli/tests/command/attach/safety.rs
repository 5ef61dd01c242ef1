//! The command is killed, or the process gets a signal, at the worst moments.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::{Beacon, Running, Service, built, signal, until};
use crate::output;

/// Runs the command with `fixtures/meddle.c`, and returns whether it made as many as `count` steps.
fn meddle(service: &Service, words: &str, count: usize, pid: u32, signal: Signal) -> bool {
    let mut command = service.command(words);
    command
        .env("LD_PRELOAD", built("meddle.so"))
        .env("MEDDLE", format!("{count} {pid} {}", signal as i32));
    output(&mut command).err.contains("meddled")
}

fn dies_after(service: &Service, words: &str, count: usize) -> bool {
    meddle(service, words, count, 0, Signal::SIGKILL)
}

#[test]
fn a_process_under_load_outlives_the_command_at_every_step_and_many_moments() {
    let service = Service::start("load");
    let beacon = Beacon::of(service.pid);
    for words in ["trim", "profile -o profile_interval=256 --duration 30ms"] {
        let steps = (1..12).take_while(|&count| dies_after(&service, words, count)).count();
        assert!(steps >= 4, "{words}: {steps}");
        for moment in 0..40 {
            let _command = Running::start(&mut service.command(words));
            sleep(Duration::from_micros(moment * moment * 50));
        }
    }
    let command = Running::start(&mut service.command("profile -o profile_interval=256"));
    beacon.await_samples();
    drop(command);
    until("the sampling has ended by itself", || !beacon.is_sampling());
    assert_eq!(service.status("TracerPid"), "0");
    service.ask("trim").exits(0);
    service.end();
}

#[test]
fn a_command_that_was_held_up_says_that_sampling_has_ended() {
    let service = Service::start("grow");
    let (command, beacon) =
        (Running::start(&mut service.command("profile")), Beacon::of(service.pid));
    until("it samples", || beacon.is_sampling());
    signal(command.0.id(), Signal::SIGSTOP);
    until("the sampling has ended by itself", || !beacon.is_sampling());
    signal(command.0.id(), Signal::SIGCONT);
    command.finish().exits(0).says("has stopped sampling");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn an_idle_process_outlives_the_command_at_every_step() {
    for call in ["sleep", "suspend", "read"] {
        let service = Service::start(&format!("litter idle={call}")).asleep();
        assert!((1..).take_while(|&count| dies_after(&service, "trim", count)).count() >= 9);
        assert_eq!(service.asleep().end(), "early 0", "{call}");
    }
}

/// The signal is sent once, and must end the wait as it would have without us.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_signal_at_any_step_of_a_trim_still_wakes_the_process() {
    for call in ["epoll", "poll", "read", "suspend"] {
        for count in 1..=9 {
            let mut service = Service::start(&format!("litter idle={call}")).asleep();
            assert!(meddle(&service, "trim", count, service.pid, Signal::SIGUSR1));
            until(&format!("{call} ends, at step {count}"), || {
                service.running.0.try_wait().unwrap().is_some()
            });
            assert_eq!(service.lines.next().unwrap().unwrap(), "early 0");
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_thread_that_waits_inside_the_allocator_is_not_made_to_trim() {
    let mut service = Service::start("litter halt idle=read").asleep();
    let (mut command, beacon) =
        (Running::start(&mut service.command("trim")), Beacon::of(service.pid));
    let woken = || service.status("voluntary_ctxt_switches").parse::<u64>().unwrap();
    let before = woken();
    until("it has been woken twice", || woken() >= before + 4);
    assert!(
        beacon.get(slimguard::beacon::Word::Trimmed) == 0
            && command.0.try_wait().unwrap().is_none()
    );
    signal(service.pid, Signal::SIGUSR1);
    service.ready();
    command.finish().exits(0);
    assert_eq!(service.end(), "early 0");
}
