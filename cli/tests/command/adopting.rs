//! Bringing `check` to a codebase that has findings: merged results, suppressions and SARIF.

use serde_json::{Value, json};

use crate::check::{check, found};
use crate::pipeline::column;
use crate::skips::installed;
use crate::{Folder, output};

/// `walk` reaches its two bugs by 16 stacks.
const OLD: &str = r#"#include <stdlib.h>
#include <string.h>
void *volatile sink;
void *xmalloc(size_t size) { sink = malloc(size); return sink; }
void walk(int depth) {
    if (depth) {
        walk(depth - 1);
        walk(depth - 1);
        sink = 0;
        return;
    }
    volatile char *block = xmalloc(16);
    free((void *)block);
    block[0];
    sink = strdup("lost");
    sink = 0;
}
void names(void) { xmalloc(100); sink = 0; }
void added(void) { xmalloc(50); sink = 0; }
int main(int argc, char **argv) {
    walk(4);
    names();
    if (argc > 1) added();
    sink = 0;
}"#;

fn sarif(folder: &Folder, words: &str) -> Value {
    folder.slimguard(&format!("{words} --sarif out.sarif -- ./old")).exits(1);
    serde_json::from_str(&folder.read("out.sarif")).unwrap()
}

#[test]
fn generated_suppressions_survive_a_rebuild_and_hide_nothing_new() {
    let folder = Folder::new();
    folder.compile("old.c", OLD, "-g");
    let before = check(&folder, "--gen-suppressions known -- ./old", 1);
    assert_eq!(column(&before["faults"], "/count"), json!([16]));
    assert_eq!(column(&before["leaks"], "/blocks"), json!([1, 16]));

    folder.compile("old.c", &format!("\n\nint padding[99] = {{1}};\n{OLD}"), "-g -O2");
    assert_eq!(
        check(&folder, "--suppressions known -- ./old", 0)["unused_suppressions"],
        json!([])
    );
    let known = format!("# ours\n{}", folder.read("known").trim_end());
    folder.write("known", &known);
    let new = check(&folder, "--suppressions known --gen-suppressions ./known -- ./old new", 1);
    assert_eq!((&new["lost"]["bytes"], found(&new).len()), (&json!(50), 1));
    let added = "\n{\n   leak in xmalloc\n   slimguard:leak\n   fun:xmalloc\n   fun:added\n   fun:main\n}\n";
    assert_eq!(folder.read("known"), known + added);
    check(&folder, "--suppressions known -- ./old new", 0);

    folder.compile("old.c", OLD, "-s");
    check(&folder, "--gen-suppressions stripped -- ./old", 1);
    check(&folder, "--suppressions stripped -- ./old", 0);
    folder
        .slimguard("check --gen-suppressions a --sarif a -- true")
        .exits(2)
        .says("name the same file");
}

#[test]
fn valgrinds_own_entries_hide_the_same_findings() {
    if !installed("valgrind") {
        return;
    }
    let folder = Folder::new();
    let library = "void *malloc(unsigned long), *volatile sink;
__attribute__((constructor)) static void start(void) { sink = malloc(1); sink = 0; }";
    folder.compile("library.c", library, "-g -shared -fPIC");
    let source = "#include <pthread.h>
#include <stdlib.h>
#include <string.h>
extern void *volatile sink;
void *work(void *block) { sink = malloc(2); sink = (void *)strlen(memset(block, 1, 3)); return 0; }
int main() { pthread_t thread; void *block = malloc(3); pthread_create(&thread, 0, work, block); pthread_join(thread, 0); free(block); }";
    folder.compile("app.c", source, "-g -pthread ./library");
    let flags = "-q --leak-check=full --undef-value-errors=no --gen-suppressions=all ./app a b";
    let log = output(&mut folder.program("valgrind", flags)).exits(0).err;
    folder.write(
        "known",
        Vec::from_iter(log.lines().filter(|line| !line.starts_with("=="))).join("\n"),
    );
    let report = check(&folder, "--suppressions known -- ./app", 0);
    assert_eq!(
        (&report["suppressed"]["bytes"], &report["faults_suppressed"]),
        (&json!(3), &json!(1))
    );
}

#[test]
fn sarif_has_what_github_requires() {
    let folder = Folder::new();
    folder.compile("old.c", OLD, "-g");
    let document = sarif(&folder, "check");
    let (run, has_text) = (&document["runs"][0], |it: &Value| {
        it.as_str().is_some_and(|text| (1..=1024).contains(&text.len()))
    });
    let (rules, results) = (&run["tool"]["driver"]["rules"], &run["results"]);
    assert_eq!(column(results, "/ruleId"), json!(["use-after-free", "leak", "leak"]));
    for result in results.as_array().unwrap() {
        let rule = &rules[result["ruleIndex"].as_u64().unwrap() as usize];
        assert_eq!(rule["id"], result["ruleId"]);
        assert!(
            ["shortDescription", "fullDescription", "help"]
                .iter()
                .all(|key| has_text(&rule[key]["text"]))
        );
        assert!(has_text(&result["message"]["text"]));
    }
    let place = &results[0]["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "old.c");
    assert_eq!(
        place["region"],
        json!({ "startLine": 14, "startColumn": 5, "endLine": 14, "endColumn": 14 })
    );
    assert_eq!(
        column(&results[0]["relatedLocations"], "/physicalLocation/region/startLine"),
        json!([4, 13])
    );
    let steps = &results[0]["codeFlows"][0]["threadFlows"][0]["locations"];
    assert_eq!(column(steps, "/location/physicalLocation/region/startLine"), json!([4, 13, 14]));
    assert!(results[0]["message"]["text"].as_str().unwrap().contains("[freed here](2)"));

    let fingerprints = |document: &Value| {
        column(&document["runs"][0]["results"], "/partialFingerprints/primaryLocationLineHash")
    };
    let before = fingerprints(&document);
    assert!(before[0] != before[1] && before[1] != before[2] && has_text(&before[0]));
    folder.compile("old.c", &format!("\n\n{}", OLD.replace("    ", "\t")), "-g -O1");
    assert_eq!(fingerprints(&sarif(&folder, "check")), before);
    // `leaks` lists each stack, but has one result for each site too.
    assert_eq!(
        column(&sarif(&folder, "leaks")["runs"][0]["results"], "/ruleId"),
        json!(["leak", "leak"])
    );
}
