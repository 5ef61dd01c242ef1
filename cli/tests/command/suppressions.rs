//! Suppression files of LeakSanitizer and Valgrind, for leaks and for faults.

use serde_json::json;

use crate::Folder;
use crate::pipeline::{column, with_bugs};
use crate::skips::{installed, skip};

/// The first name occurs in every stack, and so would hide everything if it were a pattern.
const VALGRIND: &str = "# Known leaks
{
   main
   Memcheck:Leak
   match-leak-kinds: definite
   fun:malloc
   fun:xmalloc
   fun:names
}
{
   <insert_a_suppression_name_here>
   Memcheck:Param
   write(buf)
   fun:numbers
}
{
   never
   Helgrind,Memcheck:Leak
   fun:malloc
   fun:numbers
}
";

#[test]
fn valgrind_entries_hide_what_they_describe_however_the_file_was_saved() {
    let folder = with_bugs();
    let windows = VALGRIND.replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"#\xe9", VALGRIND.as_bytes()].concat();
    for file in [VALGRIND.into(), VALGRIND.replace("   ", "\t").into_bytes(), utf16, latin1] {
        folder.write("known", file);
        let run = folder.slimguard("leaks --json --suppressions known -- ./bugs w").exits(1);
        let report = run.says("unused suppression at known:16: never").json();
        assert_eq!(column(&report["leaks"], "/bytes"), json!([50]));
        let unused = json!([{ "file": "known", "line": 16, "text": "never" }]);
        assert_eq!(report["unused_suppressions"], unused);
    }
}

#[test]
fn a_broken_file_is_refused_by_its_line_before_anything_runs() {
    let folder = Folder::new();
    for (from, to, line) in [
        ("   main\n", "", 4),
        ("definite", "definitely", 5),
        ("fun:names", "names", 8),
        ("names\n}", "names", 2),
        ("Memcheck:Leak", "Memcheck:Leek", 4),
        ("   fun:malloc\n   fun:numbers", "...", 16),
        ("# Known leaks", "race:main", 1),
    ] {
        folder.write("known", VALGRIND.replacen(from, to, 1));
        folder
            .shell("leaks --suppressions known", "touch ran")
            .exits(2)
            .says(&format!("known:{line}: "));
    }
    folder.shell("run --suppressions /dev/zero", "touch ran").exits(2).says("larger than");
    assert!(!folder.path("ran").exists());
}

#[test]
fn what_valgrind_generates_hides_the_same_leaks() {
    const SOURCE: &str = "#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
namespace app { struct Table { std::map<int, std::string> rows; Table() { rows[1].resize(99); } }; }
void *volatile last;
__attribute__((noinline)) void lose() {
    last = new app::Table;
    last = strdup(\"text\");
    posix_memalign((void **)&last, 64, 10);
    last = realloc(0, 20);
    last = 0;
}
int main() { lose(); }";
    let folder = Folder::new();
    if !installed("valgrind") {
        return;
    }
    folder.compile("app.cc", SOURCE, "-gdwarf-4 -O1");
    let words =
        "-q --leak-check=full --show-leak-kinds=definite,indirect --gen-suppressions=all ./app";
    let log = crate::output(&mut folder.program("valgrind", words)).err;
    let entries = Vec::from_iter(log.lines().filter(|line| line.starts_with(['{', ' ', '}'])));
    if !entries.contains(&"{") {
        return skip("valgrind can't run here");
    }
    folder.write("known", entries.join("\n"));
    let report = folder.slimguard("leaks --json --suppressions known -- ./app").exits(0).json();
    assert_eq!(report["suppressed"]["blocks"], 6);
    assert_eq!(report["unused_suppressions"], json!([]), "{log}");
}

#[test]
fn faults_are_suppressed_as_leaks_are() {
    let folder = with_bugs();
    let run = |command: &str, known: &str, bugs: &str| {
        folder.write("known", known);
        let flags = "--error-exitcode 42 --suppressions known -o on_fault=report";
        folder.slimguard(&format!("{command} {flags} -- ./bugs {bugs}"))
    };
    let entry = "{\nknown\nMemcheck:Free\nfun:free\nfun:twice\n}";
    for known in ["twice", "fault:bugs.c:7", entry] {
        let hidden = run("run", known, "d").exits(0).says("0 faults, 1 suppressed");
        assert!(!hidden.err.contains("double free") && !hidden.err.contains("unused"));
        run("run", known, "do").exits(42).says("overflow");
    }
    // What was written for a leak hides no fault.
    assert!(!run("run", "leak:twice", "d").exits(42).err.contains("unused"));
    run("leaks", "twice", "d").exits(42).says("unused suppression at known:1: twice");
    run("leaks", "fault:twice\nleak:xmalloc", "dw").exits(0);
    run("leaks", "fault:xmalloc", "w").exits(42);
    folder.slimguard("run --suppress twice -- ./bugs d").says("still ends its process");
}
