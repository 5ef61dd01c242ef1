//! Logs from production, resolved later and elsewhere.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::skips::installed;
use crate::{Folder, output};

const SERVER: &str = "#include <stdlib.h>
static inline __attribute__((always_inline)) void drop(void *block) { free(block); }
int main() {
    void *block = malloc(24);
    free(block);
    drop(block);
}";

/// Builds `server`, after `padding` empty lines, and gives its report as the library wrote it.
fn crash(folder: &Folder, padding: usize) -> String {
    folder.compile("server.c", &("\n".repeat(padding) + SERVER), "-g -rdynamic -Wl,--build-id");
    let _ = fs::remove_file(folder.path("raw"));
    folder.slimguard("run -o log=raw -o stack_depth=1 -- ./server");
    folder.read("raw")
}

fn symbolize(folder: &Folder, flags: &str, log: &str) -> String {
    folder.write("log", log);
    folder.slimguard(&format!("symbolize {flags} log")).exits(0).out
}

fn prefixed(prefix: &str, report: &str) -> Vec<String> {
    report.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

#[test]
fn frames_are_resolved_and_every_other_byte_is_kept() {
    let folder = Folder::new();
    let report = crash(&folder, 0);
    let source = folder.path("server.c").display().to_string();
    let mut calls = [("drop", 2, " (inlined)"), ("main", 6, ""), ("main", 4, ""), ("main", 5, "")]
        .map(|(name, line, note)| format!("      #0 {name} at {source}:{line}{note}\n"));
    calls[1] = calls[0].clone() + &calls[1];
    let mut resolved = calls[1..].iter();
    let expected = report.split_inclusive('\n').map(|line| match line.contains("#0 ") {
        true => resolved.next().unwrap().as_str(),
        false => line,
    });
    let expected = String::from_iter(expected);

    let noise = b"\xef\xbb\xbf#1 fan\n\xff\x00\x1b[1m\n\n    #0 0x4f5 in f (/bin/sh+0x12)\n#3 /no/such+0x1\n";
    for (prefix, end) in
        [(&b""[..], "\n"), (b"Mar 14 09:26:53 h\xff #2 s[42]: ", "\r\n"), (b"web_1  | ", "\r")]
    {
        let dress = |text: &str| {
            let lines = text.lines().flat_map(|line| [prefix, line.as_bytes(), end.as_bytes()]);
            Vec::from_iter([&noise[..]].into_iter().chain(lines).chain([&b"no end"[..]])).concat()
        };
        folder.write("log", dress(&report));
        let input = File::open(folder.path("log")).unwrap();
        let copied = folder.command("symbolize").stdin(input).output().unwrap().stdout;
        assert_eq!(copied.escape_ascii().to_string(), dress(&expected).escape_ascii().to_string());
    }
    assert_eq!(symbolize(&folder, "", &expected), expected);
}

#[test]
fn each_report_gets_the_lines_of_its_own_build() {
    let folder = Folder::new();
    let old = crash(&folder, 0);
    fs::create_dir(folder.path("kept")).unwrap();
    fs::copy(folder.path("server"), folder.path("kept/any name")).unwrap();
    let new = crash(&folder, 100);
    let mixed = prefixed("s[1]: ", &old).into_iter().zip(prefixed("s[2]: ", &new));
    let mixed = String::from_iter(mixed.flat_map(|(a, b)| [a, b]));
    let lines = |text: &str, process: &str| {
        let own = text.lines().filter(|line| line.starts_with(process) && line.contains("main at"));
        Vec::from_iter(own.map(|line| line.rsplit(':').next().unwrap().parse::<u32>().unwrap()))
    };
    folder.write("log", &mixed);
    let text = folder.slimguard("symbolize log").exits(0).says("server has changed").out;
    assert_eq!((lines(&text, "s[1]"), lines(&text, "s[2]")), (vec![], vec![106, 104, 105]));
    let text = symbolize(&folder, "--debug-dir kept", &mixed);
    assert_eq!((lines(&text, "s[1]"), lines(&text, "s[2]")), (vec![6, 4, 5], vec![106, 104, 105]));
}

#[test]
fn files_are_found_on_another_machine_for_old_logs_too() {
    let folder = Folder::new();
    let report =
        crash(&folder, 0).replace(folder.path("server").to_str().unwrap(), "/opt/a/server");
    let (old_report, footer) = report.split_at(report.find("    module ").unwrap());
    let id = footer.lines().next().unwrap().rsplit(' ').next().unwrap();
    let indexed = format!(".build-id/{}/{}.debug", &id[..2], &id[2..]);
    for (flags, copy, needs_id) in [
        ("--sysroot a", "a/opt/a/server".to_owned(), false),
        ("--debug-dir b", "b/server".to_owned(), false),
        ("--debug-dir c", "c/opt/a/server.debug".to_owned(), false),
        ("--debug-dir b/.. --debug-dir d", format!("d/{indexed}"), true),
        ("--sysroot e", format!("e/usr/lib/debug/{indexed}"), true),
    ] {
        fs::create_dir_all(folder.path(&copy).parent().unwrap()).unwrap();
        fs::rename(folder.path("server"), folder.path(&copy)).unwrap();
        assert!(symbolize(&folder, flags, &report).contains("server.c:6\n"), "{flags}");
        assert_eq!(symbolize(&folder, flags, old_report).contains("server.c:6\n"), !needs_id);
        fs::rename(folder.path(&copy), folder.path("server")).unwrap();
    }
    assert_eq!(folder.slimguard("symbolize log").exits(0).says("--debug-dir").out, old_report);

    // An old log has only its symbols to show that the program has changed.
    folder.compile("server.c", &format!("int f() {{ return 1; }}\n{SERVER}"), "-g -rdynamic");
    assert_eq!(symbolize(&folder, "--debug-dir .", old_report), old_report);
}

#[test]
fn a_followed_log_is_passed_on_without_waiting_for_its_end() {
    let folder = Folder::new();
    let report = crash(&folder, 0);
    let mut command = folder.command("symbolize -");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    for text in [&report, &report[..report.find("    module ").unwrap()]] {
        child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        assert!(lines.any(|line| line.ends_with("server.c:5")));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn bad_input_is_named() {
    let folder = Folder::new();
    folder.write("wide", b"\xff\xfes\0");
    folder.slimguard("symbolize wide").exits(2).says("UTF-16");
    folder.slimguard("symbolize absent").exits(2).says("absent: No such file");
    folder.slimguard("symbolize .").exits(2).says("Is a directory");
    folder.slimguard("symbolize --sysroot absent wide").exits(2).says("--sysroot");
}

#[test]
fn the_recipe_for_production_works() {
    let folder = Folder::new();
    if !installed("objcopy") {
        return;
    }
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/command.md"));
    let page = page.unwrap();
    let section = page.split_once("## In production\n").unwrap().1;
    let recipe = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    folder.write("server.c", SERVER.replace("void *block =", "void *volatile block ="));
    let own = std::path::Path::new(env!("CARGO_BIN_EXE_slimguard")).parent().unwrap();
    let path = format!("{}:{}", own.display(), std::env::var("PATH").unwrap());
    let run = output(folder.program("sh", "-c").arg(recipe).env("PATH", path)).exits(0);
    assert!(!folder.read("faults.log").contains("server.c"));
    for expected in ["slimguard: double free", "#0 drop at ", "server.c:6", "server.c:4"] {
        assert!(run.out.contains(expected), "{}{}", run.out, run.err);
    }
}
