//! Symbols as distributions ship them.

use std::fs;

use object::Object;

use crate::skips::installed;
use crate::{Folder, output};

/// Both programs have `release`, so dwz moves its name to their common file.
const SOURCE: &str = "#include <stdlib.h>
struct shared { long first, second, third; char *name; };
static inline __attribute__((always_inline)) void release(struct shared *block) { free(block); }
static void twice(void) { struct shared *block = malloc(24); free(block); release(block); }
int main() { twice(); }";

fn shell(folder: &Folder, script: &str) {
    output(folder.program("sh", "-ec").arg(script)).exits(0);
}

fn has_lines(folder: &Folder, words: &str) -> bool {
    let report = folder.slimguard(words).says("double free").err;
    report.contains("#0 release at ") && report.contains(".c:3 (inlined)")
}

#[test]
fn what_dwz_moved_to_a_common_file_is_found() {
    if !installed("dwz") {
        return;
    }
    for flags in ["-M ../common", "--dwarf-5 -M ../common", "-M /usr/lib/debug/.dwz/common"] {
        let folder = Folder::new();
        folder.compile("app.c", SOURCE, "-g");
        shell(
            &folder,
            &format!(
                "mkdir real; cp app real/one; mv app real/two; dwz -m common {flags} real/*; ln -s real/one app"
            ),
        );
        if flags.contains("/usr") {
            shell(&folder, "mkdir -p symbols/.dwz; mv common symbols/.dwz");
            folder.slimguard("run -o log=raw -- ./app");
            assert!(
                folder
                    .slimguard("symbolize --debug-dir symbols raw")
                    .out
                    .contains("#0 release at ")
            );
            continue;
        }
        assert!(has_lines(&folder, "run -- ./app"), "{flags}");
        fs::copy(folder.path("real/two"), folder.path("common")).unwrap();
        assert!(!has_lines(&folder, "run -- ./app"), "{flags}");
    }
}

#[test]
fn mini_debug_info_names_the_functions_of_a_stripped_program() {
    if !installed("objcopy") || !installed("xz") {
        return;
    }
    let folder = Folder::new();
    folder.compile("app.c", SOURCE, "");
    shell(&folder, "objcopy --only-keep-debug app mini; xz mini; strip app");
    assert!(!folder.slimguard("run -- ./app").err.contains("#0 twice at"));
    shell(&folder, "objcopy --add-section .gnu_debugdata=mini.xz app");
    folder.slimguard("run -- ./app").says("#0 twice at");
}

#[test]
fn a_debug_link_is_followed_from_where_a_library_really_is() {
    if !installed("objcopy") {
        return;
    }
    let folder = Folder::new();
    folder.compile(
        "library.c",
        &SOURCE.replace("main", "enter"),
        "-g -shared -fPIC -Wl,--build-id=none",
    );
    shell(
        &folder,
        "mkdir -p real/.debug; objcopy --only-keep-debug library real/.debug/library.debug
        objcopy --strip-debug --add-gnu-debuglink=real/.debug/library.debug library real/library.1
        ln -sf real/library.1 library",
    );
    folder.compile("app.c", "int enter(void); int main() { enter(); }", "./library");
    assert!(has_lines(&folder, "run -- ./app"));
}

#[test]
fn debuginfods_cache_is_searched() {
    if !installed("objcopy") {
        return;
    }
    let folder = Folder::new();
    folder.compile("app.c", SOURCE, "-g -Wl,--build-id");
    let bytes = fs::read(folder.path("app")).unwrap();
    let id = object::File::parse(&*bytes).unwrap().build_id().unwrap().unwrap();
    let place = format!(
        "cache/debuginfod_client/{}",
        String::from_iter(id.iter().map(|byte| format!("{byte:02x}")))
    );
    shell(&folder, "objcopy --only-keep-debug app debuginfo; strip app");
    assert!(!has_lines(&folder, "run -- ./app"));
    shell(&folder, &format!("mkdir -p {place}; mv debuginfo {place}"));
    assert!(has_lines(&folder, "run -- ./app"));
}
