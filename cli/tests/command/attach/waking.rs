//! `slimguard trim` on a process that is idle.

use nix::sys::signal::Signal;
use slimguard::beacon::KNOCK_ROOM;

use super::{Beacon, MIB, Running, Service, built, may_read_filters, signal, unshare, until};
use crate::{Folder, output};

fn resident(service: &Service) -> u64 {
    service.stats()["heaps"][0]["resident_bytes"].as_u64().unwrap()
}

/// Trims a service that has done `litter`.
#[track_caller]
fn assert_trims(service: &Service) {
    let (before, said) = (resident(service), service.ask("trim").exits(0).out);
    let mib: f64 =
        said.split_once("gave back ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    let after = resident(service);
    assert!(before > 4 * MIB && after < MIB / 2, "{before} {after}");
    assert!((mib - (before - after) as f64 / MIB as f64).abs() < 2.0, "{said} {before} {after}");
}

#[test]
fn a_process_trims_and_its_wait_goes_on() {
    for call in ["epoll", "poll", "ppoll", "sleep", "read", "futex", "suspend"] {
        let service = Service::start(&format!("litter idle={call}")).asleep();
        let mask = service.status("SigBlk");
        assert_trims(&service);
        let service = service.asleep();
        service.ask("trim").exits(0);
        let service = service.asleep();
        assert_eq!([service.status("SigBlk"), service.status("TracerPid")], [mask, "0".into()]);
        assert_eq!(service.end(), "early 0", "{call}");
    }
}

#[test]
fn an_epoll_wait_with_a_timeout_ends_once_as_it_would_for_a_debugger() {
    let service = Service::start("litter idle=timed-epoll").asleep();
    assert_trims(&service);
    assert_eq!(service.asleep().end(), "early 1");
}

#[test]
fn a_signal_that_the_wait_blocks_does_not_end_it() {
    let service = Service::start("litter idle=masked").asleep();
    signal(service.pid, Signal::SIGUSR2);
    assert_trims(&service);
    assert_eq!(service.asleep().end(), "early 0");
}

#[test]
fn a_thread_keeps_its_registers() {
    let service = Service::start("litter registers").asleep();
    assert_trims(&service);
    assert_eq!(service.asleep().end(), "differ 0");
}

#[test]
fn a_process_may_have_lost_its_first_thread() {
    let service = Service::start("litter successor idle=read");
    assert_trims(&service);
    assert_eq!(service.end(), "early 0");
}

#[test]
fn the_thread_that_would_notice_least_is_chosen() {
    let service = Service::start("litter bystander idle=timed-epoll").asleep();
    assert_trims(&service);
    assert_eq!(service.end(), "early 0");
}

#[test]
fn a_thread_lends_only_a_few_words_of_its_stack() {
    let service = Service::start("litter idle=read").asleep();
    let call = std::fs::read_to_string(format!("/proc/{}/syscall", service.pid)).unwrap();
    let lowest =
        u64::from_str_radix(&call.split(' ').nth(7).unwrap()[2..], 16).unwrap() - KNOCK_ROOM;
    let beacon = Beacon::of(service.pid);
    let below = || Vec::from_iter((1..512).map(|word| beacon.read(lowest - 8 * word).unwrap()));
    let before = below();
    assert_trims(&service);
    assert_eq!(below(), before);
}

#[test]
fn no_handler_jumps_out_of_a_trim() {
    until("a signal has come during one", || {
        let mut service = Service::start("litter jump litter idle=read").asleep();
        let mut command = Running::start(&mut service.command("trim"));
        while !service.status("SigBlk").starts_with("ffff") {
            if command.0.try_wait().unwrap().is_some() {
                return false;
            }
        }
        signal(service.pid, Signal::SIGUSR2);
        service.ready();
        command.finish().exits(0);
        assert_trims(&service);
        true
    });
}

/// From glibc 2.41, a thread is cancelled only if the signal finds it in its call.
#[test]
fn a_thread_can_be_cancelled_during_a_trim() {
    until("it has been", || {
        let service = Service::start("cancel").asleep();
        let threads = std::fs::read_dir(format!("/proc/{}/task", service.pid)).unwrap();
        let status = threads.last().unwrap().unwrap().path().join("status");
        let mut command = Running::start(&mut service.command("trim"));
        while !std::fs::read_to_string(&status).unwrap().contains("SigBlk:\tffff") {
            if command.0.try_wait().unwrap().is_some() {
                return false;
            }
        }
        service.end().is_empty()
    });
}

#[test]
fn a_filter_that_is_read_and_found_harmless_is_no_obstacle() {
    if !may_read_filters() {
        return;
    }
    let service = Service::start("litter lenient idle=read").asleep();
    assert_trims(&service);
    assert_eq!(service.end(), "early 0");
}

#[test]
fn the_filter_of_our_own_container_is_no_obstacle() {
    let folder = Folder::new();
    let Some(mut unshare) = unshare(&folder) else { return };
    let script = r#""$0" litter idle=sleep | { read word pid; "$1" trim --pid $pid; kill $pid; }"#;
    unshare.args([&built("service"), "lenient", "become", "sh", "-c", script]);
    let said = output(unshare.args([&built("service"), env!("CARGO_BIN_EXE_slimguard")]));
    assert!(
        said.out.contains("gave back") && !said.out.contains("back 0."),
        "{}{}",
        said.out,
        said.err
    );
}

#[test]
fn a_thread_whose_filter_could_kill_it_is_left_alone() {
    if !may_read_filters() {
        return;
    }
    let services = ["ppoll", "sleep"]
        .map(|call| Service::start(&format!("litter filter idle={call}")).asleep());
    let commands = services.each_ref().map(|service| Running::start(&mut service.command("trim")));
    for (service, command) in services.into_iter().zip(commands) {
        command.finish().exits(2).says("it will when it next allocates");
        assert!(resident(&service) > 4 * MIB);
        assert_eq!(service.end(), "early 0");
    }
}
