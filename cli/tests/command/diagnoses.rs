//! From a program with a bug to the line that has it.

use std::os::unix::process::ExitStatusExt;

use serde_json::Value;

use crate::{Folder, output};

const BUGS: &str = r#"#include <stdlib.h>
#include <string.h>
#include <unistd.h>
char *make(size_t size) { return malloc(size); }
void release(char *block) { free(block); }
int main(int argc, char **argv) {
    char *block = make(32);
    if (argv[1][0] == 'o') block[32] = 1;
    if (argv[1][0] == 'l') strdup("leaked");
    if (argv[1][0] == 'l') for (int i = 0; i < 3; i++) make(100);
    release(block);
    if (argv[1][0] == 'r') return block[3];
    if (argv[1][0] == 'd') release(block);
    if (argv[1][0] == 'q') _exit(0);
    return 0;
}"#;

fn with_bugs() -> Folder {
    let folder = Folder::new();
    folder.compile("bugs.c", BUGS, "-g");
    folder
}

/// The lines of `bugs.c` in the stack under `title`.
fn lines(report: &str, title: &str) -> Vec<u32> {
    let rest = report.lines().skip_while(|line| !line.ends_with(title)).skip(1);
    let frames = rest.take_while(|line| line.trim_start().starts_with('#'));
    let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    frames.filter_map(|line| number(line.split_once("bugs.c:")?.1)).collect()
}

#[test]
fn a_fault_shows_the_faulting_allocating_and_freeing_stacks() {
    let folder = with_bugs();
    for (words, kind, signal, title, faulting) in [
        ("-- ./bugs double", "double free", libc::SIGABRT, "called from:", &[5, 13][..]),
        ("--preset debug -- ./bugs read", "use after free", libc::SIGSEGV, "SIGSEGV, at:", &[12]),
        (
            "--preset debug -- ./bugs overflow",
            "guard page hit",
            libc::SIGSEGV,
            "SIGSEGV, at:",
            &[8],
        ),
    ] {
        let run = folder.slimguard(&format!("run {words}")).says(kind);
        assert_eq!(run.status.signal(), Some(signal));
        assert_eq!(lines(&run.err, title), faulting, "{}", run.err);
        assert_eq!(lines(&run.err, "allocated at:"), [4, 7]);
        assert_eq!(lines(&run.err, "freed at:"), if faulting == [8] { &[][..] } else { &[5, 11] });
    }
    assert_eq!(folder.slimguard("run --preset debug -- ./bugs none").exits(0).err, "");
}

#[test]
fn leaks_are_listed_by_line_largest_first() {
    let folder = with_bugs();
    folder.slimguard("leaks -- ./bugs none").exits(0).says("0 bytes in 0 blocks lost");
    folder.slimguard("leaks -- ./bugs leak").exits(1).says("300 bytes in 3 blocks from make at ");
    folder.shell("leaks", "./bugs leak; exec ./bugs none").exits(1).says("bugs.c:9");
    folder.slimguard("leaks --suppress make --suppress bugs.c:9 -- ./bugs leak").exits(0);
    folder.slimguard("leaks -- ./bugs quit").exits(2).says("without a leak report");

    let json = folder.slimguard("leaks --json -- ./bugs leak").exits(1).out;
    let json: Value = serde_json::from_str(&json).unwrap();
    let leaks = json["leaks"].as_array().unwrap().iter();
    let found =
        Vec::from_iter(leaks.map(|leak| format!("{} {}", leak["bytes"], leak["site"]["line"])));
    assert_eq!(found, ["300 4", "7 9"]);
}

#[test]
fn a_leaked_vector_is_traced_past_the_standard_library() {
    let source = "#include <iostream>
#include <thread>
#include <vector>
void fill(bool leak) {
    auto *numbers = new std::vector<int>;
    numbers->resize(1000);
    std::cout << numbers->size() << std::endl;
    if (!leak) delete numbers;
}
int main(int argc, char **) { std::thread(fill, argc > 1).join(); fill(argc > 1); }";
    let folder = Folder::new();
    for flags in ["-g -pthread", "-g -pthread -O2"] {
        folder.compile("app.cc", source, flags);
        folder.slimguard("leaks -- ./app").exits(0);
        let found = folder.slimguard("leaks -- ./app leak").exits(1).says("8048 bytes in 4 blocks");
        let sites = found.err.lines().filter(|line| line.starts_with("slimguard: lost"));
        let sites = Vec::from_iter(sites.filter_map(|line| line.rsplit_once("app.cc:")));
        assert_eq!(Vec::from_iter(sites.iter().map(|site| site.1)), ["5", "5"], "{}", found.err);
        let held =
            found.err.lines().filter(|line| line.contains("4000 bytes in 1 block indirectly"));
        assert_eq!(held.filter(|line| line.ends_with("app.cc:6")).count(), 2, "{}", found.err);
    }
}

#[test]
fn a_rust_leak_is_traced_past_std() {
    let folder = Folder::new();
    folder.write(
        "app.rs",
        "fn main() {
    println!(\"{:?}\", std::thread::spawn(|| vec![1]).join());
    if std::env::args().len() > 1 { for _ in 0..100 { String::from(\"gone\").leak(); } }
}",
    );
    output(&mut folder.program("rustc", "-g app.rs")).exits(0);
    folder.slimguard("leaks -- ./app").exits(0);
    // The total varies, because a stale pointer sometimes keeps one of the blocks reachable.
    let found = folder.slimguard("leaks -- ./app leak").exits(1);
    assert!(found.err.lines().next().unwrap().ends_with("app.rs:3"), "{}", found.err);
}

#[test]
fn a_recorded_trace_is_shown_by_line() {
    let folder = with_bugs();
    folder.slimguard("trace --output t -- ./bugs leak").exits(0).says("wrote");
    let shown = folder.slimguard("show t --size 100 --stacks").exits(0);
    assert_eq!(
        (shown.out.matches("malloc").count(), shown.out.matches("bugs.c:10").count()),
        (3, 3)
    );
    assert_eq!(shown.err, "");
    let summary = folder.slimguard("show t --summary").exits(0).out;
    let first = Vec::from_iter(summary.lines().nth(2).unwrap().split_whitespace());
    assert_eq!(first[..5], ["332", "4", "0", "0", "make"]);
}

#[test]
fn the_trace_of_a_crash_has_the_last_call_before_it() {
    let folder = with_bugs();
    let run = folder.slimguard("trace --output t -- ./bugs double").says("double free");
    assert_eq!(run.status.signal(), Some(libc::SIGABRT));
    let shown = folder.slimguard("show t").exits(0).says("did not reach exit()").out;
    let last = shown.lines().last().unwrap();
    assert!(last.contains(" free ") && last.ends_with("bugs.c:5"), "{shown}");
}

#[test]
fn children_and_earlier_programs_have_files_of_their_own() {
    let folder = with_bugs();
    folder.shell("trace --output t", "./bugs leak; exec ./bugs none").exits(0).says("more file");
    let names = std::fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    let names = Vec::from_iter(names.filter_map(|name| name.into_string().ok()));
    let leaks = |name: &&String| folder.slimguard(&format!("show {name}")).out.contains("bugs.c:9");
    assert_eq!(names.iter().filter(|name| name.starts_with("t.")).filter(leaks).count(), 1);
    assert!(names.iter().any(|name| name.ends_with(".exec1")));
    assert!(folder.slimguard("show t").exits(0).out.contains("bugs.c:4"));
}
