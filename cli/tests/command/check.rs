//! What `check` finds, and what it says that it has missed.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::pipeline::column;
use crate::{Folder, output};

const BUGS: &str = include_str!("../fixtures/bugs.cc");
const READS: &str = include_str!("../fixtures/reads.c");

/// The kind and the line of each finding.
pub fn found(report: &Value) -> BTreeSet<(String, u64)> {
    let each = |list: &str| report[list].as_array().unwrap().iter();
    let place = |it: &Value| {
        (it["kind"].as_str().unwrap_or("leak").into(), it["site"]["line"].as_u64().unwrap())
    };
    each("faults").chain(each("leaks")).map(place).collect()
}

/// Runs `check` with these flags and program, and gives its report.
#[track_caller]
pub fn check(folder: &Folder, words: &str, status: i32) -> Value {
    folder.slimguard(&format!("check --json --output report.json {words}")).exits(status);
    serde_json::from_str(&folder.read("report.json")).unwrap()
}

/// The cases that need exactly this flag, and the findings that they are marked with.
fn cases(flag: &str) -> (String, BTreeSet<(String, u64)>) {
    let (mut names, mut findings, mut name) = (String::new(), BTreeSet::new(), "");
    for (line, number) in BUGS.lines().zip(1..) {
        name = line.strip_prefix("CASE(").map_or(name, |rest| rest.split(')').next().unwrap());
        let Some((_, mark)) = line.split_once("// finds: ") else { continue };
        let (kind, needed) = mark.split_once(", with ").unwrap_or((mark, ""));
        if needed == flag && (name != "freed_among_many" || has_room_for_many()) {
            names += &format!(" {name}");
            findings.insert((kind.into(), number));
        }
    }
    (names, findings)
}

/// Whether 70,000 blocks can be guarded here.
fn has_room_for_many() -> bool {
    let version = procfs::KernelVersion::current().unwrap();
    let has_room = version >= procfs::KernelVersion::new(6, 13, 0);
    if !has_room {
        crate::skips::skip("needs guard regions for 70,000 blocks");
    }
    has_room
}

#[test]
fn each_kind_of_bug_is_found_at_its_line_and_its_twin_passes() {
    let folder = Folder::new();
    folder.compile("bugs.cc", BUGS, "-g -rdynamic -fsized-deallocation -ldl");
    for flag in ["", "--exact", "--guard before"] {
        let (names, expected) = cases(flag);
        assert_eq!(
            found(&check(&folder, &format!("{flag} -- ./bugs 1 {names}"), 1)),
            expected,
            "{flag}"
        );
    }
    let names = [cases("").0, cases("--exact").0, cases("--guard before").0].concat();
    check(&folder, &format!("-- ./bugs 0 {names}"), 0);
    let names = names.replace(" freed_among_many", "");
    for flag in ["--exact", "--guard before", "-o guard_regions=off"] {
        check(&folder, &format!("{flag} -- ./bugs 0 {names}"), 0);
    }
    let (names, mut expected) = cases("");
    let without_regions = check(
        &folder,
        &format!("-o guard_regions=off -- ./bugs 1 {}", names.replace(" freed_among_many", "")),
        1,
    );
    expected.retain(|(_, line)| {
        !BUGS.lines().nth(*line as usize - 1).unwrap().contains("sink = block[0]")
    });
    assert_eq!(found(&without_regions), expected);
    folder.slimguard("check --exact --guard before -- true").exits(2).says("run once with each");
}

#[test]
fn a_function_that_reads_is_checked_to_the_byte_and_keeps_its_result() {
    let folder = Folder::new();
    folder.compile("reads.c", READS, "-g");
    let marked = READS.lines().zip(1..).filter(|(line, _)| line.starts_with("    BAD("));
    let expected: BTreeSet<_> = marked.map(|(_, number)| ("overflow".into(), number)).collect();
    let report = check(&folder, "-- ./reads 1", 1);
    assert_eq!(found(&report), expected);
    assert!(column(&report["faults"], "/count").as_array().unwrap().iter().all(|count| count == 1));

    let plain = output(&mut folder.program("./reads", "0")).exits(0).out;
    for words in ["check", "check --exact", "check --guard before", "run --preset strict"] {
        assert_eq!(
            folder.slimguard(&format!("{words} -- ./reads 0")).exits(0).out,
            plain,
            "{words}"
        );
    }
    let strict =
        folder.slimguard("run --preset strict -- ./reads 1").says("strlen would read 5 bytes");
    assert_eq!(strict.status.signal(), Some(libc::SIGABRT));
}

#[test]
fn a_preset_that_checks_no_reads_calls_libc_directly() {
    let folder = Folder::new();
    let source = r#"#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
int main() { Dl_info found; dladdr(dlsym(RTLD_DEFAULT, "strlen"), &found); puts(found.dli_fname); }"#;
    folder.compile("where.c", source, "-ldl");
    assert!(folder.slimguard("run -- ./where").exits(0).out.contains("/libc."));
    assert!(folder.slimguard("check -- ./where").exits(0).out.contains("/libslimguard-check.so"));
}

#[test]
fn the_allocators_own_reads_of_free_memory_are_no_faults() {
    let folder = Folder::new();
    let source = "#include <malloc.h>
#include <stdlib.h>
#include <string.h>
int main() {
    for (int size = 300; size < 600000; size += size / 2)
        for (int i = 0; i < 40; i++) free(realloc(i % 2 ? calloc(1, size) : memset(malloc(size), 1, size), 2 * size));
    malloc_trim(0);
}";
    folder.compile("sizes.c", source, "");
    for words in ["check", "check -o isolate=3", "run --preset strict"] {
        folder.slimguard(&format!("{words} -- ./sizes")).exits(0);
    }
}

#[test]
fn a_fault_in_a_loop_leaves_room_for_the_reports_of_others() {
    let folder = Folder::new();
    let source = "#include <stdlib.h>
void known(void) { volatile char *block = malloc(1); free((void *)block); block[0]; free((void *)block); }
int main(int argc, char **argv) {
    for (int i = 0; i < 1000; i++) known();
    if (argc > 1) free(argv);
}";
    folder.compile("loop.c", source, "-g");
    let flags = "-o report_limit=500 --suppress known -- ./loop";
    assert_eq!(check(&folder, flags, 0)["faults_suppressed"], 400);
    assert_eq!(
        found(&check(&folder, &format!("{flags} new"), 1)),
        [("invalid free".into(), 5)].into()
    );
}

#[test]
fn an_access_that_runs_on_is_one_finding_and_ends_its_process() {
    let folder = Folder::new();
    let source = "#include <stdlib.h>
int main(int argc, char **argv) {
    volatile char *others[600], *block = malloc(10);
    for (int i = 0; i < 600; i++) others[i] = malloc(10);
    if (argc == 1) for (;;) *block++ = 1;
    free((void *)block);
    ((void (*)(void))block)();
}";
    folder.compile("wild.c", source, "-g");
    for (words, kind) in [("./wild", "guard page hit"), ("./wild jump", "use after free")] {
        let faults = &check(&folder, &format!("-- {words}"), 1)["faults"];
        assert_eq!(
            (column(faults, "/kind"), column(faults, "/count")),
            (json!([kind]), json!([1]))
        );
    }
}

#[test]
fn beyond_its_budget_it_samples_and_counts_the_rest() {
    let folder = Folder::new();
    let source = "#include <stdlib.h>
#include <unistd.h>
void *kept[20000];
int main(int argc, char **argv) {
    for (int i = 0; i < 20000; i++) kept[i] = malloc(16);
    for (int i = 0; argc > 1 && i < 20000; i++) {
        volatile char *block = malloc(16);
        free((void *)block);
        block[0];
    }
}";
    folder.compile("many.c", source, "-g");
    let report = check(&folder, "-o isolate_limit=4M -- ./many", 0);
    assert!((19_000..19_400).contains(&report["unguarded_blocks"].as_u64().unwrap()), "{report}");
    folder
        .slimguard("check -o isolate_limit=4M -- ./many")
        .says("blocks went unguarded: guarding them all would take more memory");
    let sampled = check(&folder, "-o isolate_limit=64M -- ./many read", 1);
    assert_eq!(found(&sampled), [("use after free".into(), 9)].into());
}

#[test]
fn blocks_that_only_look_lost_are_no_leaks() {
    let folder = Folder::new();
    folder.compile(
        "hints.cc",
        include_str!("../fixtures/hints.cc"),
        "-g -std=c++17 -pthread -fPIE -pie",
    );
    let lost = |words: &str, status| check(&folder, words, status)["lost"]["bytes"].clone();
    assert_eq!(lost("-- ./hints empty_arrays ignored by_default pooled", 0), 0);
    assert_eq!(lost("--exact -- ./hints empty_arrays skewed ignored", 0), 0);
    assert_eq!(lost("-o isolate=0 -- ./hints empty_arrays ignored disabled ends lose", 1), 2008);
    assert_eq!(lost("-- ./hints rooted", 1), 1000);
    assert_eq!(lost("-- ./hints lose finish", 1), 1000);
    assert_eq!(folder.slimguard("leaks -- ./hints ignored ask lose ask").exits(1).out, "0\n1\n");
    output(folder.command("check -- ./hints lose").env("TURNED_OFF", "")).exits(0);
}

#[test]
fn a_child_that_went_unchecked_is_named() {
    let folder = Folder::new();
    let source = r#"#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
extern char **environ;
int main() {
    char *none[] = {NULL}, *arguments[] = {"program", NULL};
    if (!vfork()) execl("./missing", "missing", NULL), _exit(0);
    if (!vfork()) execlp("sh", "sh", "-c", "exit $#", "0", "1", "2", "3", "4", "5", "6", "7", NULL), _exit(1);
    if (!fork()) execle("/bin/echo", "echo", "-n", NULL, none), _exit(1);
    posix_spawn(NULL, "./alone", NULL, NULL, arguments, environ);
    posix_spawnp(NULL, "true", NULL, NULL, arguments, environ);
    int status, sum = system("./alone; true");
    clearenv();
    sum += system("exit 0");
    while (wait(&status) > 0) sum += WEXITSTATUS(status);
    return sum != 7;
}"#;
    folder.compile("parent.c", source, "");
    folder.compile(
        "alone.c",
        "#include <sys/syscall.h>\nlong syscall(long, ...);\nint main() { syscall(SYS_exit, 0); }",
        "-static",
    );
    let expected = json!([
        { "program": "./alone", "reason": "not served", "count": 2 },
        { "program": "/bin/echo", "reason": "environment", "count": 1 },
        { "program": "exit 0", "reason": "environment", "count": 1 },
    ]);
    assert_eq!(check(&folder, "-- ./parent", 0)["unchecked"], expected);
    let only =
        folder.shell("check --only parent", "./parent; env -u SLIMGUARD_OPTIONS true").exits(0);
    assert!(!only.says("true went unchecked: it was started without").err.contains("alone"));
    for (options, count) in
        [("preset=default", 1), ("", 1), ("exact=off,$SLIMGUARD_OPTIONS,exact=off", 0)]
    {
        let run = folder.shell(
            "check --only true",
            &format!("SLIMGUARD_OPTIONS={options} /bin/true; /bin/true"),
        );
        assert_eq!(
            run.exits(0).err.matches("went unchecked: it was started without").count(),
            count
        );
    }
}
