//! Command lines that were written for 0.1.0 still work, and its files still open.

#[path = "../../../tests/released/compare.rs"]
mod compare;

use crate::{Folder, Output};
use compare::{assert_lines_kept, leaves};
use serde_json::Value;

macro_rules! released {
    ($name:literal) => {
        include_str!(concat!("../../../tests/released/c3ef182/", $name))
    };
}

#[test]
fn every_command_and_flag_gives_its_status_and_files() {
    let folder = Folder::new();
    let source = "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(9); }";
    folder.compile("leaky.c", source, "-g");
    folder.write("known.txt", "# a comment\nleak:^main$\n");
    for line in released!("commands.txt").lines() {
        let (status, words) = line.split_once(' ').unwrap();
        let ran = folder.slimguard(&words.replace("PID", &std::process::id().to_string()));
        assert_eq!(ran.status.code(), status.parse().ok(), "{words}\n{}", ran.err);
    }
    let installed = "lib/libslimguard.so lib/libslimguard.a lib/pkgconfig/slimguard.pc";
    for file in installed.split(' ').chain(["include/slimguard.h"]) {
        assert!(folder.path("prefix").join(file).exists(), "{file}");
    }
    for (file, start) in [
        ("leaks.json", "{"),
        ("compare.svg", "<svg"),
        ("monitor.svg", "<svg"),
        ("compare.csv", "allocator,round,seconds,resident_bytes"),
        (
            "monitor.csv",
            "seconds,processes,resident_bytes,cpu_percent,disk_read_bytes_per_second,\
             disk_written_bytes_per_second,namespace_received_bytes_per_second,\
             namespace_sent_bytes_per_second",
        ),
    ] {
        assert!(folder.read(file).starts_with(start), "{file}");
    }
}

#[test]
fn its_trace_opens_whole() {
    let folder = Folder::new();
    folder.write("sample.trace", include_bytes!("../../../tests/released/c3ef182/sample.trace"));
    let shown = folder.slimguard("show --stacks sample.trace").exits(0);
    assert_eq!(shown.err, "");
    assert_lines_kept(released!("sample.txt"), &shown.out);
}

/// The shell becomes a program without the allocator, which copies the release's log into its own.
fn with_its_log(words: &str, pid: &str) -> Output {
    let folder = Folder::new();
    folder.write("sample.log", released!("sample.log"));
    let script = format!(
        r#"log=${{SLIMGUARD_OPTIONS##*log=\"}}; log=${{log%%\"*}}; unset LD_PRELOAD
        exec sed "s/pid 24070/pid {pid}/" sample.log >> "$(echo "$log" | sed "s/%p/$$/")""#
    );
    folder.shell(words, &script)
}

#[test]
fn its_reports_are_shown_whole() {
    // How a frame is shown depends on the files of the machine that reads it.
    let (frames, text): (Vec<_>, Vec<_>) =
        released!("sample.log").lines().partition(|line| line.trim_start().starts_with('#'));
    let shown = with_its_log("run", "24070").err;
    assert_lines_kept(&text.join("\n"), &shown);
    let own = frames.iter().filter(|frame| frame.contains("/opt/example/"));
    let offsets: Vec<_> = own.filter_map(|frame| frame.split_whitespace().nth(1)).collect();
    let mut rest = shown.lines();
    assert!(offsets.iter().all(|offset| rest.any(|line| line.contains(offset))), "{shown}");
}

#[test]
fn its_leak_report_gives_the_same_json() {
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let mut current = parse(&with_its_log("leaks --json", "$$").exits(1).out);
    // The release summed the stacks of one site, and showed only the largest.
    let mut sites: Vec<Value> = Vec::new();
    for leak in current["leaks"].as_array().unwrap() {
        match sites.iter_mut().find(|first| first["site"] == leak["site"]) {
            Some(first) => ["bytes", "blocks"].into_iter().for_each(|key| {
                first[key] = (first[key].as_u64().unwrap() + leak[key].as_u64().unwrap()).into();
            }),
            None => sites.push(leak.clone()),
        }
    }
    current["leaks"] = sites.into();
    for (path, value) in leaves(&parse(released!("leaks.json"))) {
        assert_eq!(current.pointer(&path), Some(value), "{path}");
    }
}
