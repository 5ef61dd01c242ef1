//! Command lines that were written for each release still work, and its files still open.

#[path = "../../../tests/released/compare.rs"]
mod compare;

use crate::{Folder, Output, output};
use compare::{assert_lines_kept, assert_values_kept};
use serde_json::Value;
use std::fs;
use std::io::Read;
use std::path::Path;

/// A scratch folder with a copy of a release's files.
fn files_of(release: &str) -> Folder {
    let folder = Folder::new();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released").join(release);
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path("").join(entry.file_name())).unwrap();
    }
    folder
}

/// Runs each line of `commands.txt`, which must give its status and, together, write `files`.
fn run_commands(folder: &Folder, files: &[(&str, &str)]) {
    let source = "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(9); }";
    folder.compile("leaky.c", source, "-g");
    folder.write("known.txt", "# a comment\nleak:^main$\n");
    for (file, _) in files {
        // A frozen file must not pass for a command's output.
        let _ = fs::remove_file(folder.path(file));
    }
    for line in folder.read("commands.txt").lines() {
        let (status, words) = line.split_once(' ').unwrap();
        let ran = folder.slimguard(&words.replace("PID", &std::process::id().to_string()));
        assert_eq!(ran.status.code(), status.parse().ok(), "{words}\n{}", ran.err);
    }
    for (file, start) in files {
        assert!(folder.read(file).starts_with(start), "{file}");
    }
}

#[track_caller]
fn assert_installed(folder: &Folder, prefix: &str, files: &str) {
    for file in files.split_whitespace() {
        assert!(folder.path(prefix).join(file).exists(), "{file}");
    }
}

/// The shell becomes a program without the allocator, which copies the release's log into its own.
/// The reports then have the shell's process id if `as_own`.
fn with_its_log(folder: &Folder, words: &str, as_own: bool) -> Output {
    let pid = if as_own { "$$" } else { r"\1" };
    let script = format!(
        r#"log=${{SLIMGUARD_OPTIONS##*log=\"}}; log=${{log%%\"*}}; unset LD_PRELOAD
        exec sed -E "s/pid ([0-9]+)/pid {pid}/" sample.log >> "$(echo "$log" | sed "s/%p/$$/")""#
    );
    folder.shell(words, &script)
}

mod c3ef182 {
    use super::*;

    #[test]
    fn every_command_and_flag_gives_its_status_and_files() {
        let folder = files_of("c3ef182");
        let files = [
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
        ];
        run_commands(&folder, &files);
        let installed =
            "lib/libslimguard.so lib/libslimguard.a lib/pkgconfig/slimguard.pc include/slimguard.h";
        assert_installed(&folder, "prefix", installed);
    }

    #[test]
    fn its_trace_opens_whole() {
        let folder = files_of("c3ef182");
        let shown = folder.slimguard("show --stacks sample.trace").exits(0);
        assert_eq!(shown.err, "");
        assert_lines_kept(&folder.read("sample.txt"), &shown.out);
    }

    #[test]
    fn its_reports_are_shown_whole() {
        let folder = files_of("c3ef182");
        let log = folder.read("sample.log");
        // How a frame is shown depends on the files of the machine that reads it.
        let (frames, text): (Vec<_>, Vec<_>) =
            log.lines().partition(|line| line.trim_start().starts_with('#'));
        let shown = with_its_log(&folder, "run", false).err;
        assert_lines_kept(&text.join("\n"), &shown);
        let own = frames.iter().filter(|frame| frame.contains("/opt/example/"));
        let offsets: Vec<_> = own.filter_map(|frame| frame.split_whitespace().nth(1)).collect();
        let mut rest = shown.lines();
        assert!(offsets.iter().all(|offset| rest.any(|line| line.contains(offset))), "{shown}");
    }

    #[test]
    fn its_leak_report_gives_the_same_json() {
        let folder = files_of("c3ef182");
        let mut current = with_its_log(&folder, "leaks --json", true).exits(1).json();
        // The release summed the stacks of one site, and showed only the largest.
        let mut sites: Vec<Value> = Vec::new();
        for leak in current["leaks"].as_array().unwrap() {
            match sites.iter_mut().find(|first| first["site"] == leak["site"]) {
                Some(first) => ["bytes", "blocks"].into_iter().for_each(|key| {
                    first[key] =
                        (first[key].as_u64().unwrap() + leak[key].as_u64().unwrap()).into();
                }),
                None => sites.push(leak.clone()),
            }
        }
        current["leaks"] = sites.into();
        assert_values_kept(&folder.read("leaks.json"), &current);
    }
}

mod release_8577fcf {
    use super::*;

    #[test]
    fn every_command_and_flag_gives_its_status_and_files() {
        let folder = files_of("8577fcf");
        folder.compile("faulty.c", &folder.read("faulty.c"), "-g");
        let files = [
            ("faults.txt", "slimguard: invalid free"),
            ("faults.json", "{"),
            ("faults.sarif", "{"),
            ("leaks.sarif", "{"),
            ("new.profile", "slimguard profile "),
        ];
        run_commands(&folder, &files);
        for name in ["profile", "show"] {
            let graph = folder.read(&format!("{name}.svg"));
            assert!(graph.contains("<svg") && graph.contains("main at leaky.c:2"), "{name}.svg");
            let packed = fs::read(folder.path(&format!("{name}.pb.gz"))).unwrap();
            let mut pprof = Vec::new();
            flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut pprof).unwrap();
            let pprof = String::from_utf8_lossy(&pprof);
            for word in "alloc_objects alloc_space inuse_objects inuse_space leaky.c".split(' ') {
                assert!(pprof.contains(word), "{name}.pb.gz: {word}");
            }
        }

        let installed = "lib64/libslimguard.so lib64/libslimguard.so.0 lib64/libslimguard.a
            lib64/libslimguard-keep.a lib64/pkgconfig/slimguard.pc include/slimguard.h
            lib64/cmake/slimguard/slimguard-config.cmake share/man/man1/slimguard.1
            share/man/man1/slimguard-run.1 share/man/man7/slimguard-options.7";
        assert_installed(&folder, "prefix", installed);
        let mut staged = folder.command("install --libdir lib64 --prefix");
        output(staged.arg(folder.path("final")).env("DESTDIR", folder.path("stage"))).exits(0);
        assert_installed(&folder, &format!("stage{}", folder.path("final").display()), installed);
        assert!(!folder.path("final").exists());
    }

    /// Only its build id ties `symbols.debug` to the program, so the lines show that the id is read.
    #[test]
    fn its_profiles_trace_and_log_open_whole() {
        let folder = files_of("8577fcf");
        fs::create_dir(folder.path("empty")).unwrap();
        let transcript = folder.read("shown.txt");
        for part in transcript.strip_prefix("$ ").unwrap().split("\n$ ") {
            let (words, expected) = part.split_once('\n').unwrap();
            let shown =
                folder.slimguard(&format!("{words} --sysroot empty --debug-dir .")).exits(0);
            assert_lines_kept(expected, &shown.out);
            // This machine may have other system libraries than the one that wrote the files.
            let is_about_the_system = |line: &str| line.contains(" /lib");
            assert!(shown.err.lines().all(is_about_the_system), "{words}\n{}", shown.err);
        }
    }

    #[test]
    fn its_reports_give_the_same_json_and_sarif() {
        let folder = files_of("8577fcf");
        let json = with_its_log(&folder, "leaks --json --sarif new.sarif", true).exits(1).json();
        assert_values_kept(&folder.read("findings.json"), &json);
        let sarif = serde_json::from_str(&folder.read("new.sarif")).unwrap();
        assert_values_kept(&folder.read("findings.sarif"), &sarif);

        // The frozen file leaves out process ids, and has no unused suppression.
        let (fault, leak) = (&json["faults"][0], &json["leaks"][0]);
        assert!(leak["pid"].is_u64() && fault["pid"] == leak["pid"], "{json}");
        assert_eq!(fault["pids"][0], leak["pid"]);
        let unused = folder.slimguard("leaks --json --suppressions known.supp -- true").exits(0);
        let entries = unused.json()["unused_suppressions"].take();
        let entry = entries.as_array().unwrap().iter().find(|entry| entry["text"] == "the list");
        assert_values_kept(r#"{"file": "known.supp", "line": 12}"#, entry.unwrap());
    }
}
