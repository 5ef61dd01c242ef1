//! `slimguard profile --pid`.

use nix::sys::signal::Signal;

use super::{Beacon, Running, Service, built, signal, until};
use crate::profiles::rows;
use crate::{Output, output};

/// Profiles until each of `pids` has had samples, and then presses Ctrl-C.
fn profile(service: &Service, words: &str, pids: &[u32]) -> Output {
    let command = Running::start(&mut service.command(&format!("profile {words}")));
    pids.iter().for_each(|&pid| Beacon::of(pid).await_samples());
    signal(command.0.id(), Signal::SIGINT);
    command.finish().exits(0)
}

fn sites(table: &str) -> Vec<&str> {
    rows(table).into_iter().map(|row| row.2).collect()
}

#[test]
fn it_shows_what_was_allocated_meanwhile_and_is_still_live() {
    let service = Service::start("keep grow");
    let words = "-o profile_interval=1 --output saved --flamegraph heap.svg --pprof heap.pb.gz";
    let table = profile(&service, words, &[service.pid]).out;
    let (bytes, blocks, site) = rows(&table)[0];
    assert!(site == "hoard" && blocks > 0 && bytes == blocks << 16, "{table}");
    assert!(table.contains("service.c:") && !table.contains("filled"), "{table}");
    // At most one is between its `malloc` and its `free`.
    assert!(rows(&table).iter().all(|row| row.2 != "borrow" || row.1 == 1), "{table}");
    assert_eq!(service.folder.slimguard("show --view live saved").exits(0).out, table);
    assert!(
        sites(&service.folder.slimguard("show --view allocated saved").exits(0).out)
            .contains(&"borrow")
    );
    assert!(
        service.folder.read("heap.svg").contains("hoard")
            && service.folder.path("heap.pb.gz").exists()
    );
}

#[test]
fn the_process_is_left_as_it_was() {
    let mut service = Service::start("grow quit");
    let state = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", service.pid)).unwrap().count();
        (files, ["Threads", "SigCgt", "SigBlk", "TracerPid"].map(|key| service.status(key)))
    };
    let (before, beacon) = (state(), Beacon::of(service.pid));
    for _ in 0..2 {
        let table = service.ask("profile --duration 500ms -o profile_interval=4K").exits(0).out;
        assert_eq!(sites(&table)[0], "hoard");
        until("it has stopped sampling", || !beacon.is_sampling());
        assert_eq!(state(), before);
        let ring = beacon.get(slimguard::beacon::Word::Stream);
        until("the stream is gone", || beacon.read(ring).is_none());
    }
    signal(service.pid, Signal::SIGUSR1);
    assert!(service.running.0.wait().unwrap().success());
    assert_eq!(std::fs::read_dir(service.folder.0.path()).unwrap().count(), 0);
}

#[test]
fn blocks_that_end_by_a_reset_or_a_move_are_not_live() {
    let service = Service::start("recycle");
    let table = profile(&service, "-o profile_interval=1", &[service.pid]).out;
    assert!(rows(&table).last().unwrap().1 <= 8, "{table}");
}

#[test]
fn an_idle_process_has_an_empty_profile_and_is_not_woken() {
    let service = Service::start("keep idle=timed-epoll").asleep();
    assert_eq!(rows(&service.ask("profile --duration 100ms").exits(0).out), [(0, 0, "total")]);
    assert_eq!(service.end(), "early 0");
}

#[test]
fn a_profile_of_its_own_goes_on_beside_ours() {
    let service =
        Service::with_options("profile=on,profile_interval=4K,profile_file=own", "keep grow quit");
    assert_eq!(sites(&profile(&service, "", &[service.pid]).out)[0], "hoard");
    let Service { folder, mut running, pid, .. } = service;
    signal(pid, Signal::SIGUSR1);
    running.0.wait().unwrap();
    let own = folder.slimguard("show own").exits(0).out;
    assert!(sites(&own).contains(&"filled") && sites(&own).contains(&"hoard"), "{own}");
}

#[test]
fn children_that_start_meanwhile_are_covered_too() {
    let mut service = Service::start("grow workers grow");
    let command = Running::start(&mut service.command("profile --children -o profile_interval=1"));
    Beacon::of(service.pid).await_samples();
    signal(service.pid, Signal::SIGUSR1);
    [service.ready(), service.ready()].into_iter().for_each(|pid| Beacon::of(pid).await_samples());
    signal(command.0.id(), Signal::SIGINT);
    let table = command.finish().exits(0).out;
    assert!(
        table.starts_with("# 3 processes: live memory") && sites(&table)[0] == "hoard",
        "{table}"
    );
}

#[test]
fn a_limit_on_open_files_is_raised_or_else_named() {
    let mut service = Service::start("workers grow");
    service.ready();
    let with_limit = |flags: &str| {
        let script = format!(
            "ulimit {flags} 22; exec \"$0\" profile --children --duration 50ms --pid {}",
            service.pid
        );
        output(service.folder.program("sh", "-c").args([&script, env!("CARGO_BIN_EXE_slimguard")]))
            .exits(0)
    };
    assert!(with_limit("-Sn").out.starts_with("# 3 processes"));
    with_limit("-n").says("processes are left out, since only 22 files may be open");
}

#[test]
fn a_process_that_ends_leaves_its_profile_so_far() {
    let service = Service::start("grow");
    let folder = crate::Folder::new();
    let command = Running::start(&mut folder.command(&format!("profile --pid {}", service.pid)));
    Beacon::of(service.pid).await_samples();
    service.end();
    assert_eq!(sites(&command.finish().exits(0).says("its profile is up to then").out)[0], "hoard");
}

#[test]
fn a_filter_is_given_no_call_but_the_heaps_own() {
    if !super::may_read_filters() {
        return;
    }
    let service = Service::start("filter grow");
    assert_eq!(sites(&profile(&service, "-o profile_interval=1", &[service.pid]).out)[0], "hoard");
    service.ask("trim").exits(0);
    service.end();
}

#[test]
fn the_check_of_a_filter_disturbs_few_threads_and_only_once() {
    if !super::may_read_filters() {
        return;
    }
    let busy = Service::start("lenient pour");
    (0..3).for_each(|_| _ = busy.ask("profile --duration 10ms").exits(0));
    busy.end();
    let idle = Service::start("lenient bystander idle=timed-epoll").asleep();
    idle.ask("profile --duration 10ms").exits(0);
    assert_eq!(idle.end(), "early 0");

    let mut parent = Service::start("workers harsh idle=timed-epoll");
    let worker = parent.ready();
    parent.ask("profile --children --duration 800ms").exits(0).says("is left alone");
    signal(worker, Signal::SIGUSR1);
    assert_eq!(parent.lines.next().unwrap().unwrap(), "early 1");
}

#[test]
fn a_process_may_be_in_other_namespaces() {
    let scratch = crate::Folder::new();
    let Some(mut unshare) = super::unshare(&scratch) else { return };
    // Its program and its library are where only it can see them.
    let mut service = Service::with(|folder| {
        let script = "mkdir -p own; mount -t tmpfs none own; cp \"$0\" own; mkdir own/p own/p/lib
            cp \"$1\"* own/p/lib; exec own/service litter grow";
        unshare.current_dir(folder.path(""));
        unshare.args(["sh", "-ec", script, &built("service"), &built("p/lib/libslimguard.so")]);
        unshare
    });
    let found = service.ask("stats --children --format json").exits(0).says("is not served");
    service.pid = found.json()["processes"][0]["pid"].as_u64().unwrap() as u32;
    assert!(
        service.status("NSpid").ends_with("\t1") && !service.folder.path("own/service").exists()
    );
    let table = profile(&service, "-o profile_interval=1", &[service.pid]).out;
    assert!(table.contains("hoard at ") && table.contains("service.c:"), "{table}");
    service.ask("trim").exits(0);
}
