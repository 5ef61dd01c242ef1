//! `slimguard stats`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{MIB, Running, Service, built, signal, until};
use crate::skips::{installed, skip};
use crate::{Folder, output};

fn heap<'a>(process: &'a Value, name: &str) -> &'a Value {
    let found = process["heaps"].as_array().unwrap().iter().find(|heap| heap["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {process}"))
}

#[test]
fn the_figures_are_those_that_the_process_counts_itself() {
    for program in ["service", "static-service"] {
        let steps = "keep heaps=cache swing figures idle=read";
        let service = Service::with(|folder| folder.program(&built(program), steps)).asleep();
        let (own, seen) =
            (serde_json::from_str::<Value>(&service.printed).unwrap(), service.stats());
        assert_eq!(seen["heaps"].as_array().unwrap().len(), 2, "{seen}");
        assert!(own["spare_bytes"].as_u64() > Some(0));
        for (name, spare) in [("default", own["spare_bytes"].as_u64().unwrap()), ("cache", 0)] {
            let figure = |process, key| heap(process, name)[key].as_u64().unwrap();
            assert_eq!(figure(&seen, "live_blocks"), figure(&own, "live_blocks"));
            assert_eq!(figure(&seen, "live_bytes"), figure(&own, "live_bytes"));
            assert_eq!(figure(&seen, "mapped_bytes"), figure(&own, "mapped_bytes") + spare);
            // The process counts pages that it never touched, too.
            assert!(figure(&seen, "resident_bytes") <= figure(&own, "resident_bytes") + spare);
        }
        let default = heap(&seen, "default");
        assert!(
            default["resident_bytes"].as_u64()
                > Some(default["live_bytes"].as_u64().unwrap() - MIB)
        );
        assert!(seen["served_ratio"].as_f64() > Some(0.9), "{seen}");
        let faults = heap(&seen, "cache")["faults"].as_object().unwrap();
        let found = Vec::from_iter(
            faults.iter().filter(|it| it.1 != 0).map(|(kind, n)| format!("{n} {kind}")),
        );
        assert_eq!(found, ["2 double_free", "1 overflow"]);
        assert_eq!(service.end(), "early 0");
    }
}

#[test]
fn the_share_leaves_out_memory_that_came_from_elsewhere() {
    let share = Service::start("keep foreign idle=read").stats()["served_ratio"].as_f64().unwrap();
    assert!((0.4..0.6).contains(&share), "{share}");
}

#[test]
fn pages_that_were_only_read_are_not_resident() {
    if procfs::KernelVersion::current().unwrap() < procfs::KernelVersion::new(6, 7, 0) {
        return skip("needs PAGEMAP_SCAN");
    }
    let seen = Service::start("unwritten idle=read").stats();
    assert!(heap(&seen, "default")["resident_bytes"].as_u64() < Some(MIB), "{seen}");
}

#[test]
fn the_id_of_a_thread_stands_for_its_process() {
    let service = Service::start("bystander idle=read");
    for thread in fs::read_dir(format!("/proc/{}/task", service.pid)).unwrap() {
        let seen = output(
            service.folder.command("stats --format json --pid").arg(thread.unwrap().file_name()),
        );
        assert_eq!(seen.json()["processes"][0]["pid"], service.pid);
    }
}

#[test]
fn guards_that_a_heap_went_without_are_counted() {
    let service = Service::start("crowd keep figures idle=read");
    let own: Value = serde_json::from_str(&service.printed).unwrap();
    let skipped = heap(&service.stats(), "default")["guards_skipped"].as_u64();
    assert!(skipped > Some(0) && skipped == own["guards_skipped"].as_u64(), "{skipped:?} {own}");
}

#[test]
fn a_preloaded_library_and_the_crate_are_found() {
    let service = Service::with(|folder| {
        let mut shell = folder.program("sh", "-c");
        shell.arg("echo ready $$; read line").env("LD_PRELOAD", built("p/lib/libslimguard.so"));
        shell
    });
    assert!(heap(&service.stats(), "default")["live_blocks"].as_u64() > Some(0));

    // SAFETY: it takes no pointer. Under Yama, a child may not otherwise look into its parent.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
    let ours = slimguard::Heap::new("ours", slimguard::Options::new()).unwrap();
    let _block = ours.allocate(std::alloc::Layout::new::<[u8; 777]>()).unwrap();
    let seen =
        Folder::new().slimguard(&format!("stats --format json --pid {}", std::process::id()));
    assert_eq!(heap(&seen.exits(0).json()["processes"][0], "ours")["live_bytes"], 777);
}

#[test]
fn a_name_stays_text_in_every_format() {
    const NAME: &str = "a\"} 1\nb\\n\u{1b}[2J é";
    let service = Service::with(|folder| {
        let mut command = folder.program(&built("service"), "");
        command.args([&format!("heaps={NAME}"), "idle=read"]);
        command
    });
    assert_eq!(heap(&service.stats(), NAME)["live_blocks"], 2);
    let table = service.ask("stats").exits(0).out;
    assert!(table.lines().count() == 4 && !table.contains('\u{1b}'), "{table}");
    assert!(table.contains("faults: 1 overflow, 2 double free"), "{table}");
    let metrics = service.ask("stats --format prometheus").exits(0).out;
    let labels = format!("pid=\"{}\",heap=\"a\\\"}} 1\\nb\\\\n\u{1b}[2J é\"", service.pid);
    assert!(
        metrics.contains(&format!("\nslimguard_heap_live_blocks{{{labels}}} 2\n")),
        "{metrics}"
    );
    assert!(
        metrics.contains(&format!(
            "\nslimguard_heap_faults_total{{{labels},kind=\"double_free\"}} 2\n"
        ))
    );
    if installed("promtool") {
        service.folder.write("app.prom", metrics);
        let file = fs::File::open(service.folder.path("app.prom")).unwrap();
        output(service.folder.program("promtool", "check metrics").stdin(Stdio::from(file)))
            .exits(0);
    }
}

#[test]
fn a_file_is_replaced_whole_until_the_command_is_stopped() {
    let service = Service::start("grow");
    service.ask("stats --output out/app.json").exits(2).says("there is no folder");
    fs::create_dir(service.folder.path("out")).unwrap();
    let exporter = Running::start(
        &mut service.command("stats --format json --every 20ms --output out/app.json"),
    );
    let (path, mut seen) = (service.folder.path("out/app.json"), Vec::new());
    until("the figures have changed thrice", || {
        if let Ok(text) = fs::read_to_string(&path) {
            let process = serde_json::from_str::<Value>(&text).unwrap()["processes"][0].take();
            seen.push(heap(&process, "default")["live_bytes"].clone());
            seen.dedup();
        }
        seen.len() > 3
    });
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o644);
    signal(exporter.0.id(), Signal::SIGTERM);
    assert_eq!(exporter.finish().exits(0).out, "");
    assert_eq!(fs::read_dir(service.folder.path("out")).unwrap().count(), 1);
    service.ask("stats --output /dev/null").exits(2).says("not a regular file");
}

#[test]
fn a_file_is_not_left_with_the_figures_of_a_process_that_has_ended() {
    let service = Service::start("idle=read");
    let folder = Folder::new();
    let words =
        format!("stats --pid {} --format prometheus --every 20ms --output app.prom", service.pid);
    let exporter = Running::start(&mut folder.command(&words));
    until("there is a file", || folder.path("app.prom").exists());
    service.end();
    exporter.finish().exits(2).says("has ended");
    assert!(!folder.path("app.prom").exists());
}

#[test]
fn a_child_that_has_its_parents_memory_is_not_counted_again() {
    let service = Service::start("lend");
    assert_eq!(service.ask("stats --children").exits(0).out.matches("# pid").count(), 1);
    assert!(service.ask("profile --children --duration 10ms").exits(0).out.starts_with("# pid"));
}

#[test]
fn children_are_covered_on_request() {
    let mut service = Service::start("workers keep idle=read");
    service.ready();
    let all = service.ask("stats --children --format json").exits(0).json();
    let all = all["processes"].as_array().unwrap();
    let workers =
        all.iter().filter(|it| heap(it, "default")["live_bytes"].as_u64() > Some(16 * MIB));
    assert_eq!((all.len(), workers.count()), (3, 2));
    assert!(service.ask("stats --children").exits(0).out.contains("total of 3 processes"));
    assert_eq!(service.ask("stats").exits(0).out.matches("# pid").count(), 1);
}
