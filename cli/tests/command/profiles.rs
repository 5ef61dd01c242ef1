//! `profile`, and what `show` makes of profiles and of a trace's memory.

#[path = "../../src/profile/reader.rs"]
#[allow(dead_code, reason = "only the checksum is needed")]
mod reader;

use crate::skips::installed;
use crate::{Folder, output};

/// Each site is on the line that the tests name.
const APP: &str = r#"#include <stdlib.h>
void *cache(void) { return malloc(3 << 20); }
void *spike(void) { return malloc(40 << 20); }
void *churn(void) { return malloc(1 << 20); }
int main(int count, char **words) {
    for (int i = 0; i < 100; i++) free(churn());
    void *block = cache();
    free(spike());
    for (int i = 1; i < count; i++) block = cache();
    return count > 3 ? 7 : 0;
}"#;
const EXACT: &str = "profile -o profile_interval=1";

fn with_app() -> Folder {
    let folder = Folder::new();
    folder.compile("app.c", APP, "-g");
    folder
}

/// The bytes, blocks and first word of the name in each row.
pub fn rows(table: &str) -> Vec<(i64, i64, &str)> {
    let rows = table.lines().filter_map(|line| {
        let mut words = line.split_whitespace().filter(|word| !word.ends_with('%'));
        Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?))
    });
    rows.collect()
}

const MB: i64 = 1 << 20;
const PEAK: [(i64, i64, &str); 3] =
    [(40 * MB, 1, "spike"), (3 * MB, 1, "cache"), (43 * MB, 2, "total")];

#[test]
fn a_profile_and_a_trace_give_the_same_views() {
    let folder = with_app();
    let ran = folder.slimguard(&format!("{EXACT} --output p -- ./app")).exits(0).says("app.c:3");
    assert_eq!(rows(&ran.err), PEAK);
    assert_eq!(rows(&folder.slimguard("show p").exits(0).out), PEAK);
    folder.slimguard("trace --output t -- ./app").exits(0);
    for file in ["p", "t"] {
        let show = |flags: &str| folder.slimguard(&format!("show {file} {flags}")).exits(0).out;
        assert_eq!(rows(&show("--view peak")), PEAK);
        assert_eq!(rows(&show("--view live")), [(3 * MB, 1, "cache"), (3 * MB, 1, "total")]);
        let top = show("--view allocated --top 1 --stacks");
        assert_eq!(
            rows(&top),
            [(100 * MB, 100, "churn"), (43 * MB, 2, "2"), (143 * MB, 102, "total")]
        );
        assert!(top.contains("#1 main at"));
        assert_eq!(rows(&show("--view peak --caller app.c:7")).len(), 2);
        show("--flamegraph f.svg");
        assert!(folder.read("f.svg").contains("spike at app.c:3 (41,943,040 bytes"));
    }
    let small = folder.slimguard("show t --view peak --size ..2M").exits(0).out;
    assert_eq!(rows(&small)[0], (MB, 1, "churn"));
    folder.slimguard("show p --pprof ./p").exits(2).says("both read and written");
    folder.slimguard("show p --size 1").exits(2).says("only --caller");
}

#[test]
fn the_largest_process_is_shown_and_the_status_passes_through() {
    let folder = with_app();
    let ran = folder.shell("profile", "./app 1 2 3; /bin/true; exit 7").exits(7);
    assert_eq!(rows(&ran.says("app had the highest peak").err)[0], PEAK[0]);
    folder.write("old.svg", "kept");
    folder.shell("profile --flamegraph old.svg", "kill -9 $$").says("left no profile");
    assert_eq!(folder.read("old.svg"), "kept");
    folder.slimguard("profile --pprof no/file -- ./app").exits(2).says("cannot write");
    assert!(
        std::fs::read_dir(folder.path(""))
            .unwrap()
            .all(|entry| { !entry.unwrap().file_name().to_string_lossy().contains("profile") })
    );
}

#[test]
fn a_base_shows_what_grew() {
    let folder = with_app();
    folder.slimguard(&format!("{EXACT} --output old -- ./app")).exits(0);
    folder.slimguard(&format!("{EXACT} --output new -- ./app 1 2")).exits(0);
    let grown = folder.slimguard("show --view live --base old new --flamegraph f.svg").exits(0);
    assert_eq!(rows(&grown.out), [(6 * MB, 2, "cache"), (6 * MB, 2, "total")]);
    assert!(folder.read("f.svg").contains("all (6,291,456 bytes"));
    let shrunk = folder.slimguard("show --view live --base new old --flamegraph f.svg").exits(0);
    assert_eq!(rows(&shrunk.out), [(-6 * MB, -2, "1"), (-6 * MB, -2, "total")]);
    assert!(folder.read("f.svg").contains("No memory"));
    assert!(folder.slimguard("show --base new new").exits(0).out.contains("growth of live"));
}

/// A profile written from the specification.
fn profile(lines: &str) -> String {
    let text = format!("slimguard profile 1\npid 7\ninterval 4096\n{lines}\n");
    format!("{text}end {:016x}\n", reader::checksum(reader::EMPTY_CHECKSUM, &text))
}

#[test]
fn names_stay_text() {
    let folder = Folder::new();
    let module = r#"module 1 0 - "/gone/<script>&;\x1b\n\"]]> 5""#;
    folder.write("p", profile(&format!("{module}\nstack 1 1000 9 2600 9 2600 1+10 0+20")));
    let table = folder.slimguard("show p --flamegraph f.svg").exits(0).out;
    assert!(rows(&table)[0].0 == 9 && rows(&table)[0].1 == 3 && !table.contains('\x1b'));
    let svg = folder.read("f.svg");
    assert!(
        svg.contains("<title>&lt;script&gt;&amp;\u{37e}\\u{1b}\\n&quot;]]&gt; 5+0x10 (9 bytes")
    );
    assert!(!svg.contains("<script>") && !svg.contains('\x1b'));
}

#[test]
fn a_profile_survives_an_editor_and_damage_gets_a_clear_error() {
    let folder = Folder::new();
    let most = u64::MAX;
    let huge = format!("stack 0 0 {most} {most} 0 0 0+1\nstack 0 0 {most} {most} 0 0 0+2");
    let good = profile(&format!("from a later writer\n{huge}"));
    folder.write("p", &good);
    let clean = folder.slimguard("show p --flamegraph f.svg --pprof f.gz").exits(0).out;
    folder.write("p", format!("\u{feff}{}", good.replace('\n', " \r\n\r\n").trim_end()));
    assert_eq!(folder.slimguard("show p").exits(0).out, clean);
    for (text, message) in [
        ("heap profile: 1: 2".into(), "not a slimguard trace or profile"),
        ("x".repeat(1 << 20), "not a slimguard trace or profile"),
        (good.replace("profile 1", "profile 2"), "format version 2"),
        (good.replace('\n', "\r"), "CR alone"),
        (good.replace("pid 7", "pid 8"), "checksum"),
        (good[..good.len() - 5].into(), "cut short"),
        (good[..70].into(), "cut short"),
        (good.repeat(2), "line 8 of the profile is damaged"),
        (profile("stack 1 1 1 1 1 1 1+0"), "line 4 of the profile is damaged"),
    ] {
        folder.write("p", text);
        folder.slimguard("show p").exits(2).says(message);
    }
}

#[test]
fn go_tool_pprof_opens_the_file() {
    if !installed("go") {
        return;
    }
    let folder = with_app();
    folder.slimguard(&format!("{EXACT} --pprof heap.pb.gz -- ./app")).exits(0);
    std::fs::remove_file(folder.path("app")).unwrap();
    let pprof = |flags: &str| {
        let mut go = folder.program("go", &format!("tool pprof {flags} heap.pb.gz"));
        // Go builds the tool at its first use, and keeps it in the user's cache.
        match std::env::var_os("XDG_CACHE_HOME") {
            Some(cache) => go.env("XDG_CACHE_HOME", cache),
            None => go.env_remove("XDG_CACHE_HOME"),
        };
        let shown = output(&mut go).exits(0);
        assert_eq!(shown.err, "");
        shown.out
    };
    let raw = pprof("-raw");
    let types = "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes[dflt]";
    assert!(raw.contains(types) && raw.contains("100  104857600          0          0:"), "{raw}");
    let top = pprof("-top -lines");
    let first = top.lines().find(|line| line.contains("40MB")).unwrap_or_else(|| panic!("{top}"));
    assert!(top.starts_with("File: app\n") && first.contains(" spike "), "{top}");
    assert!(first.ends_with("app.c:3"), "{top}");
}

#[test]
fn profiles_and_traces_add_up() {
    let folder = with_app();
    folder.slimguard(&format!("{EXACT} --output one -- ./app")).exits(0);
    folder.slimguard(&format!("{EXACT} --output two -- ./app more")).exits(0);
    folder.slimguard("trace --output trace -- ./app").exits(0);
    let live = |files: &str| folder.slimguard(&format!("show --view live {files}")).exits(0).out;
    let table = live("one two trace");
    assert!(table.starts_with("# 3 processes: live memory"), "{table}");
    assert_eq!(rows(&table), [(12 * MB, 4, "cache"), (12 * MB, 4, "total")]);
    assert_eq!(rows(&live(&"one ".repeat(1500)))[0], (4500 * MB, 1500, "cache"));
    assert_eq!(rows(&live("one --wrapper ca?he"))[0], (3 * MB, 1, "main"));
    folder.write("damaged", &folder.read("two")[..200]);
    assert_eq!(folder.slimguard("show one damaged two").exits(2).says("damaged").out, "");
    folder.slimguard("show --summary trace trace").exits(2).says("--summary takes one trace");
}
