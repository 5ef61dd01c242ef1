//! A frame gets its line only from the build that ran.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use crate::skips::installed;
use crate::{Folder, output};

/// Calls `work` in each plugin in turn, from one place, and unloads it. An argument `A>B` renames.
const HOST: &str = r#"#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
    void *first = NULL;
    for (int i = 1; i < argc; i++) {
        char *to = strchr(argv[i], '>');
        if (to) { *to = 0; rename(argv[i], to + 1); continue; }
        if (!strcmp(argv[i], "twice")) { free(first); free(first); }
        void *plugin = dlopen(argv[i], RTLD_NOW);
        void *(*work)(size_t) = dlsym(plugin, "work");
        void *block = work(1000 + i);
        if (i == 1 && argc == 4) first = block;
        block = NULL;
        dlclose(plugin);
    }
}"#;

/// The plugins differ only in the name of their source and the line of their one call.
fn with_plugins(flags: &str) -> Folder {
    let folder = Folder::new();
    folder.compile("host.c", HOST, "-g -ldl");
    for (file, line) in [("one.c", 10), ("two.c", 20)] {
        let source = format!(
            "#include <stdlib.h>\n#line {line}\nvoid *work(size_t n) {{ return malloc(n); }}"
        );
        folder.compile(file, &source, &format!("-g -shared -fPIC {flags}"));
    }
    folder
}

/// The caller of each plugin's `malloc` in the trace `t`.
fn traced_sites(folder: &Folder) -> Vec<String> {
    let shown = folder.slimguard("show t --size 1001..1003 --function malloc").exits(0).out;
    let events = shown.lines().filter(|line| line.contains("work at") || line.contains("+0x"));
    events.map(|line| line.rsplit('/').next().unwrap().to_owned()).collect()
}

#[test]
fn an_unloaded_plugin_keeps_its_own_lines() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let folder = with_plugins(flags);
        for depth in [1, 16] {
            let words = format!("-o stack_depth={depth} -- ./host ./one ./two");
            folder.slimguard(&format!("trace --output t {words}")).exits(0);
            assert_eq!(traced_sites(&folder), ["one.c:10", "two.c:20"]);
            let fault = folder.slimguard(&format!("run {words} twice")).says("one.c:10");
            assert_eq!(fault.status.signal(), Some(libc::SIGABRT));
            assert!(!fault.err.contains("two.c"), "{}", fault.err);
        }
        let leaks = folder.slimguard("leaks -- ./host ./one ./two ./one ./two").exits(1);
        leaks.says("one.c:10").says("two.c:20");
    }
}

#[test]
fn a_plugin_that_was_replaced_during_the_run_lends_no_lines() {
    let folder = with_plugins("-Wl,--build-id");
    for name in ["one", "two"] {
        fs::copy(folder.path(name), folder.path(&format!("{name}.kept"))).unwrap();
    }
    folder.slimguard("trace --output t -- ./host ./one two>one ./one").exits(0);
    let sites = traced_sites(&folder);
    assert!(sites[0].starts_with("one+0x") && sites[1] == "two.c:20", "{sites:?}");

    for name in ["one", "two"] {
        fs::rename(folder.path(&format!("{name}.kept")), folder.path(name)).unwrap();
    }
    let leaks = folder.slimguard("leaks -- ./host ./one ./one two>one ./one").exits(1);
    let leaks = leaks.says("1004 bytes in 1 block").says("./one[replaced:").says("has changed");
    let mut titles = leaks.err.lines().filter(|line| line.starts_with("slimguard: lost"));
    assert!(titles.all(|line| line.contains("1004 bytes") == line.contains("two.c:20")));
}

#[test]
fn a_program_that_was_rebuilt_shows_offsets() {
    const SOURCE: &str = "#include <stdlib.h>\nint main() { free(malloc(1234)); }";
    for flags in ["-g -Wl,--build-id", "-g -Wl,--build-id=none"] {
        let folder = Folder::new();
        folder.compile("app.c", SOURCE, flags);
        folder.slimguard("trace --output t -- ./app").exits(0);
        assert!(folder.slimguard("show t --size 1234").exits(0).out.contains("app.c:2"));
        folder.compile("app.c", &format!("\n\n{SOURCE}"), flags);
        let shown = folder.slimguard("show t --size 1234").exits(0).says("app has changed").out;
        assert!(shown.contains("/app+0x") && !shown.contains("app.c"), "{shown}");
    }
}

#[test]
fn a_debug_link_must_have_the_right_checksum() {
    const SOURCE: &str =
        "#include <stdlib.h>\nint main() { void *p = malloc(1); free(p); free(p); }";
    let folder = Folder::new();
    if !installed("objcopy") {
        return;
    }
    let objcopy = |words| output(&mut folder.program("objcopy", words)).exits(0);
    folder.compile("app.c", SOURCE, "-g -Wl,--build-id=none");
    objcopy("--only-keep-debug app app.debug");
    objcopy("--strip-all --add-gnu-debuglink=app.debug app stripped");
    folder.slimguard("run -- ./stripped").says("app.c:2");
    folder.compile("app.c", &format!("\n\n{SOURCE}"), "-g -Wl,--build-id=none");
    objcopy("--only-keep-debug app app.debug");
    let report = folder.slimguard("run -- ./stripped").says("/stripped+0x").err;
    assert!(!report.contains("app.c"), "{report}");
}

#[test]
fn c_functions_keep_names_that_look_like_mangled_types() {
    let folder = Folder::new();
    let source = "#include <stdlib.h>
void f(void *p) { free(p); }
void Pi(void *p) { f(p); }
int main() { void *p = malloc(1); Pi(p); Pi(p); }";
    for flags in ["", "-g", "-rdynamic -s"] {
        folder.compile("app.c", source, flags);
        folder.slimguard("run -- ./app").says("#0 f at ").says("#1 Pi at ");
    }
}
