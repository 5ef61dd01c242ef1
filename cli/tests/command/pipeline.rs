//! Statuses and reports for a test pipeline.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::skips::installed;
use crate::{Folder, output};

/// Each letter of the first argument is a step. `serve` allocates before it waits, since registers
/// keep the address of the latest block.
const BUGS: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
void *xmalloc(size_t size) { return malloc(size); }
void twice(void) {
    char *block = xmalloc(24);
    free(block);
    free(block);
}
void overflow(void) { char *block = xmalloc(8); block[8] = 1; free(block); }
void names(void) { xmalloc(100); }
void numbers(void) { xmalloc(50); }
void list(void) {
    void **head = NULL;
    for (int i = 0; i < 10; i++) {
        void **node = xmalloc(16);
        node[0] = head, node[1] = strdup("abc"), head = node;
    }
}
void serve(void) { char line[4096] = "\n"; free(strdup("abc")); write(1, line, 1); read(0, line, 1); }
int main(int argc, char **argv) {
    for (char *step = argc > 1 ? argv[1] : ""; *step; step++) {
        if (*step == 'd') twice();
        if (*step == 'm') for (int i = 0; i < 100; i++) twice();
        if (*step == 'o') overflow();
        if (*step == 'w') { names();
            numbers(); }
        if (*step == 'l') list();
        if (*step == 's') serve();
        if (*step == 'z') usleep(200000);
    }
}"#;

pub fn with_bugs() -> Folder {
    let folder = Folder::new();
    folder.compile("bugs.c", BUGS, "-g");
    folder
}

/// The value at `pointer` in each element of `list`.
pub fn column(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned()).collect()
}

#[test]
fn any_fault_in_the_tree_gives_the_chosen_status() {
    let folder = with_bugs();
    for command in ["run", "leaks"] {
        let words = format!("{command} --error-exitcode 42");
        folder.shell(&words, "./bugs d; exec ./bugs").exits(42).says("bugs.c:9");
        folder.shell(&words, "./bugs zd & exec ./bugs").exits(42);
        folder.slimguard(&format!("{words} -o on_fault=report -- ./bugs o")).exits(42);
        folder.slimguard(&format!("{words} -- ./bugs d")).exits(42);
        folder.slimguard(&format!("{words} -- ./bugs")).exits(0);
        folder.slimguard(&format!("{words} -- false")).exits(1);
        folder.slimguard(&format!("{words} -o log=file -- true")).exits(2).says("log option");
        folder.shell(command, "./bugs d; exec ./bugs").exits(0).says("double free");
    }
    folder.slimguard("leaks --error-exitcode 42 -- ./bugs w").exits(42);
    folder.slimguard("run --error-exitcode 42 -- ./bugs w").exits(0);
    folder.slimguard("run --error-exitcode 256 -- true").exits(2);
}

#[test]
fn faults_are_merged_counted_and_resolved() {
    let folder = with_bugs();
    let words = "run --json --output faults.json --wrapper xmalloc -o on_fault=report";
    let run = folder.shell(words, "./bugs mo 'a \"b\"' ''; ./bugs m").exits(0).says("201 faults");
    assert_eq!((&*run.out, run.err.matches("slimguard: double free").count()), ("", 1));
    let report: Value = serde_json::from_str(&folder.read("faults.json")).unwrap();
    let faults = &report["faults"];
    assert_eq!(column(faults, "/kind"), json!(["double free", "overflow"]));
    assert_eq!(column(faults, "/count"), json!([200, 1]));
    assert_eq!(column(faults, "/block/size"), json!([24, 8]));
    assert_eq!(column(faults, "/site/line"), json!([9, 11]));
    assert_eq!(column(faults, "/allocated_at/1/line"), json!([7, 11]));
    assert_eq!(column(faults, "/freed_at/0/line"), json!([8, null]));
    assert_eq!(faults[0]["command"], json!(["./bugs", "mo", "a \"b\"", ""]));
    let pids = faults[0]["pids"].as_array().unwrap();
    assert!(pids.len() == 2 && pids.contains(&faults[0]["pid"]));

    let both = folder.slimguard("leaks --json -o on_fault=report -- ./bugs dw").exits(1).json();
    assert_eq!(column(&both["faults"], "/stack/0/function"), json!(["twice"]));
    assert_eq!(folder.slimguard("run --json -- ./bugs").exits(0).json()["faults"], json!([]));
    let access = folder.slimguard("run --json --preset debug -- ./bugs o").json();
    assert_eq!(column(&access["faults"], "/site/line"), json!([11]));
    folder.slimguard("run --output text -- ./bugs d");
    assert!(folder.read("text").contains("double free, 1 time, from twice at "));
}

#[test]
fn withheld_faults_are_never_taken_for_suppressed() {
    let words = "run --error-exitcode 42 --json --suppress twice -o on_fault=report";
    let folder = with_bugs();
    folder.slimguard(&format!("{words} -- ./bugs m")).exits(0);
    let report = folder.slimguard(&format!("{words} -o report_limit=5 -- ./bugs mo")).exits(42);
    assert!(report.json()["faults_withheld"] == true && report.json()["faults_suppressed"] == 5);
}

#[test]
fn leaks_are_told_apart_by_stack_and_blamed_past_wrappers() {
    let folder = with_bugs();
    let leaks = |flags| {
        let run = folder.slimguard(&format!("leaks --json {flags} -- ./bugs w"));
        run.exits(1).json()["leaks"].take()
    };
    assert_eq!(column(&leaks(""), "/stack/1/function"), json!(["names", "numbers"]));
    assert_eq!(column(&leaks(""), "/site/function"), json!(["xmalloc", "xmalloc"]));
    assert_eq!(column(&leaks("--wrapper x*"), "/site/line"), json!([12, 13]));
}

#[test]
fn a_lost_list_is_one_finding() {
    let folder = with_bugs();
    let report = folder.slimguard("leaks --json --wrapper xmalloc -- ./bugs l").exits(1).json();
    let leaks = &report["leaks"];
    assert_eq!(column(leaks, "/bytes"), json!([report["lost"]["bytes"]]));
    assert_eq!(leaks[0]["direct"], json!({ "bytes": 16, "blocks": 1 }));
    assert_eq!(leaks[0]["indirect"], json!({ "bytes": 184, "blocks": 19 }));
    assert_eq!(column(&leaks[0]["holds"], "/site/line"), json!([17, 18]));
    folder.slimguard("leaks --suppress xmalloc -- ./bugs l").exits(0).says("20 blocks suppressed");
    folder.slimguard("leaks --suppress bugs.c:18 -- ./bugs l").exits(1).says("10 blocks lost");
}

#[test]
fn only_matching_programs_are_checked() {
    let folder = with_bugs();
    std::fs::hard_link(folder.path("bugs"), folder.path("test_a")).unwrap();
    symlink("bugs", folder.path("test_link")).unwrap();
    let words = "leaks --json --error-exitcode 42 --only test_?";
    let run = folder.shell(words, "./bugs dw && ./test_a && ./test_link w; true").exits(0);
    assert!(run.json()["complete"] == true && run.json()["processes"] == 1 && run.err.is_empty());
    for only in ["test_l*", "bugs", "/*/bugs"] {
        let run = folder.shell(&format!("{words} --only {only}"), "./test_link l; true").exits(42);
        assert_eq!(column(&run.json()["leaks"], "/command"), json!([["./test_link", "l"]]));
    }
    for command in ["run", "leaks"] {
        let words = format!("{command} --only bug -- ./bugs");
        folder.slimguard(&words).exits(2).says("no program matched");
    }
}

#[test]
fn a_running_server_can_be_asked_for_a_check() {
    let folder = with_bugs();
    let mut command =
        folder.command("leaks --json --output out -o leaks_signal=USR2 -- ./bugs wslss");
    let mut server = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut requests = server.stdin.take().unwrap();
    let mut ready = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut messages = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let pid = server.id();
    let send =
        |name| output(folder.program("sh", "-c").arg(format!("kill -{name} {pid}"))).exits(0);
    for lost in ["150 bytes in 2 blocks lost", "350 bytes in 22 blocks lost"] {
        ready.next();
        send("USR2");
        let totals = messages.find(|line| line.contains("still reachable")).unwrap();
        assert!(totals.contains(lost), "{totals}");
        requests.write_all(b"x").unwrap();
    }
    ready.next();
    send("TERM");
    assert_eq!(server.wait().unwrap().signal(), Some(libc::SIGTERM));
    let report: Value = serde_json::from_str(&folder.read("out")).unwrap();
    assert!(report["lost"]["bytes"] == 350 && report["complete"] == true, "{report}");
}

#[test]
fn sarif_locates_findings_in_the_repository() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path(".git")).unwrap();
    std::fs::create_dir_all(folder.path("build")).unwrap();
    folder.write("a #1.c", BUGS);
    output(folder.program("cc", "-g -w -o build/bugs").arg("a #1.c")).exits(0);
    let mut command = folder.command("leaks --sarif out -o on_fault=report -- ./bugs ml");
    output(command.current_dir(folder.path("build"))).exits(1);
    let log: Value = serde_json::from_str(&folder.read("build/out")).unwrap();
    let (run, location) = (&log["runs"][0], "/locations/0/physicalLocation");
    assert_eq!(column(&run["tool"]["driver"]["rules"], "/id"), json!(["double-free", "leak"]));
    let results = |pointer: &str| column(&run["results"], pointer);
    assert_eq!(results("/ruleId"), json!(["double-free", "leak"]));
    assert_eq!(results("/occurrenceCount"), json!([100, null]));
    assert_eq!(results(&format!("{location}/region/startLine")), json!([9, 5]));
    assert_eq!(results(&format!("{location}/artifactLocation/uri"))[1], "a%20%231.c");
    assert_eq!(
        results("/stacks/2/message/text"),
        json!(["freed", "40 bytes in 10 blocks indirectly"])
    );
    folder.slimguard("run --sarif same --output ./same -- true").exits(2).says("the same file");
}

#[test]
fn the_recipe_in_the_manual_works() {
    let folder = with_bugs();
    if !installed("make") {
        return;
    }
    let (_, section) =
        include_str!("../../../docs/command.md").split_once("\n## In a pipeline").unwrap();
    let blocks = section.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let [("sh", recipe), ("text", known)] = Vec::from_iter(blocks.take(2))[..] else { panic!() };
    folder.write("known.supp", known);
    folder.write(
        "Makefile",
        "check: test_a\n\t-./test_a $(BUGS)\ntest_a:\n\tcc -g -w bugs.c -o $@\n",
    );
    symlink(env!("CARGO_BIN_EXE_slimguard"), folder.path("slimguard")).unwrap();
    for (bugs, status, results) in [("", 0, 0), ("dw", 1, 2)] {
        let mut shell = folder.program("sh", "-c");
        output(shell.arg(format!("PATH=.:$PATH; {recipe}")).env("BUGS", bugs)).exits(status);
        let log: Value = serde_json::from_str(&folder.read("slimguard.sarif")).unwrap();
        assert_eq!(log["runs"][0]["results"].as_array().unwrap().len(), results);
    }
}

#[test]
fn a_check_of_a_program_with_its_own_malloc_does_not_pass() {
    const OWN: &str = "#include <stddef.h>
        static _Alignas(16) char pool[1 << 20], *next = pool;
        void *malloc(size_t size) { return (next += size / 16 * 16 + 16) - (size / 16 * 16 + 16); }
        void free(void *block) {}
        int main(void) { return !malloc(5); }";
    let folder = Folder::new();
    folder.compile("own.c", OWN, "-fno-builtin");
    for (words, status) in [("leaks", 2), ("run --error-exitcode 9", 2), ("run", 0)] {
        let shown = output(&mut folder.command(&format!("{words} -- ./own")));
        assert!(!shown.exits(status).says("is not served").err.contains("bytes lost"));
    }
}
