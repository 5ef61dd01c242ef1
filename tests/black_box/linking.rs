//! What the library needs and exports, its header, and the other ways to build and link it.

use crate::support::*;
use std::process::Command;

/// Compares a generated file with the repository's, or with `SLIMGUARD_TEST_UPDATE=1` replaces it.
fn assert_current(file: &str, generated: &str) {
    let path = root().join(file);
    if setting("UPDATE").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).is_ok_and(|text| text == generated),
        "{file} is stale: run SLIMGUARD_TEST_UPDATE=1 cargo test --test black_box is_current"
    );
}

fn header() -> String {
    let config = cbindgen::Config::from_file(root().join("capi/cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let mut text = Vec::new();
    builder.with_src(root().join("capi/common/src/lib.rs")).generate().unwrap().write(&mut text);
    String::from_utf8(text).unwrap()
}

fn readelf(what: &str) -> String {
    succeed(Command::new("readelf").args(["--wide", what]).arg(library()).env("LC_ALL", "C"))
}

fn exports() -> Vec<String> {
    let defined = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, _, "GLOBAL" | "WEAK", _, section, name] if section != "UND" => Some(name.into()),
        _ => None,
    };
    let mut names: Vec<String> = readelf("--dyn-syms").lines().filter_map(defined).collect();
    // musl's start files export these from every library.
    names.retain(|name| name != "_init" && name != "_fini");
    names.sort();
    names
}

#[test]
fn header_is_current() {
    assert_current("capi/include/slimguard.h", &header());
}

#[test]
fn export_list_is_current() {
    if portable() {
        skip("the portable build exports no C++ operators");
    } else if installed("readelf") {
        assert_current("capi/exports.txt", &(exports().join("\n") + "\n"));
    }
}

#[test]
fn the_header_declares_every_function_of_ours() {
    let header = header();
    let exports = std::fs::read_to_string(root().join("capi/exports.txt")).unwrap();
    for name in exports.lines().filter(|name| name.starts_with("slimguard_")) {
        assert!(header.contains(&format!("{name}(")), "{name} is not declared");
    }
}

#[test]
fn every_function_that_returns_a_block_has_a_size_attribute() {
    let header = header();
    for declaration in header.split("\nvoid *").skip(1).filter_map(|rest| rest.split(';').next()) {
        let allocates = declaration.split('(').next().is_some_and(|name| name.contains("alloc"));
        assert!(!allocates || declaration.contains("SLIMGUARD_SIZE("), "{declaration}");
    }
}

#[test]
fn the_header_tells_the_compiler_sizes_and_alignments() {
    let flags = ["-O2", "-std=c99", "-pedantic", &library().display().to_string()];
    program(fixture_with("header.c", &flags)).run().clean();
}

#[test]
fn the_header_compiles_as_cxx() {
    let flags = ["-O2", "-pedantic", &library().display().to_string()];
    program(fixture_with("header.cc", &flags)).run().clean();
}

#[test]
fn the_library_needs_only_libc() {
    if installed("readelf") {
        let dynamic = readelf("--dynamic");
        let needed: Vec<_> = dynamic.lines().filter(|line| line.contains("(NEEDED)")).collect();
        // Before glibc 2.34, parts of libc were files of their own.
        let parts = ["[libc.", "[ld-linux", "[libpthread.", "[libdl."];
        assert!(needed.iter().any(|line| line.contains("[libc.")), "{dynamic}");
        assert!(
            needed.iter().all(|line| parts.iter().any(|part| line.contains(part))),
            "{dynamic}"
        );
    }
}

/// A library built on a newer glibc needs 2.34, which moved the pthread functions into libc. The
/// loader insists on a version even if only a weak symbol has it.
#[test]
fn the_library_needs_no_glibc_after_2_34() {
    if !musl() && installed("readelf") {
        let versions = readelf("--version-info");
        let minor = |rest: &str| rest.split(['.', ' ']).next()?.parse::<u32>().ok();
        let newest = versions.split("Name: GLIBC_2.").skip(1).filter_map(minor).max();
        assert!(newest.is_some_and(|minor| minor <= 34), "{versions}");
        assert!(!versions.contains("GLIBC_PRIVATE"), "{versions}");
    }
}

#[test]
fn both_libraries_are_marked_for_shadow_stacks() {
    if installed("readelf") && readelf("--file-header").contains("X86-64") {
        assert!(readelf("--notes").contains("SHSTK"));
        assert!(readelf("--segments").contains("GNU_PROPERTY"));
        // A partial link takes the members that a program would, and keeps the marks they all have.
        let members = scratch("shadow-stack").join("members.o");
        let mut linker = Command::new(setting("CC").unwrap_or("cc".into()));
        linker.args(["-r", "-nostdlib", "-Wl,-u,malloc", "-o"]).arg(&members);
        succeed(linker.arg(static_library()));
        let notes = succeed(Command::new("readelf").arg("--notes").arg(members));
        assert!(
            notes.contains("SHSTK"),
            "a routine of compiler_builtins is used, as for `u128 / x`"
        );
    }
}

#[test]
fn the_archive_links_into_c_programs() {
    let archive = static_library().display().to_string();
    let linked = |source| program(fixture_with(source, &[&archive]));
    for case in ["libc_shares_the_heap", "threads_trade_blocks"] {
        linked("contract.c").arg(case).run().clean();
    }
    linked("early.c").run().clean();
    linked("misuse.c").args(["index_off_by_one", "24", "1"]).run().aborted_with("overflow");
}

/// `source`, linked with `-static` and the archive, if this system can.
pub fn static_fixture(source: &str, flags: &[&str]) -> Option<std::path::PathBuf> {
    let needed = if source.ends_with(".c") { "libc.a" } else { "libstdc++.a" };
    if !succeed(compiler(source).arg(format!("-print-file-name={needed}"))).starts_with('/') {
        skip(&format!("there is no {needed}"));
        return None;
    }
    let archive = static_library();
    Some(fixture_with(source, &[flags, &["-static", archive.to_str().unwrap()]].concat()))
}

#[test]
fn a_static_program_starts_with_or_without_stacks() {
    for flags in [&[][..], &["-Wl,--eh-frame-hdr"]] {
        let Some(path) = static_fixture("early.c", flags) else { return };
        for options in ["", "stack_depth=2", "preset=debug"] {
            let run = program(&path).options(format!("verbose=on,{options}"));
            run.run().succeeded().says("is in use");
        }
    }
}

#[test]
fn a_static_program_with_a_frame_index_gets_stacks() {
    if let Some(path) = static_fixture("misuse.c", &["-Wl,--eh-frame-hdr"]) {
        let run = program(path).args(["index_off_by_one", "24", "1"]).options("stack_depth=4");
        let outcome = run.run();
        let allocation = outcome.aborted_with("overflow").stderr.split("allocated at:").nth(1);
        outcome.check(allocation.is_some_and(|stack| stack.contains("#2 ")), "three frames");
    }
}

#[test]
fn the_archive_links_into_a_static_cxx_program() {
    let flags = ["-DREPLACE_DELETE", "-Wl,-u,_ZSt17__throw_bad_allocv"];
    if let Some(path) = static_fixture("operators.cc", &flags) {
        for case in ["replacements_are_used", "containers"] {
            program(&path).arg(case).options("preset=strict").run().clean();
        }
        program(&path).arg("plain_forms_throw").run().clean();
    }
}

#[test]
fn the_archive_links_into_cxx_programs() {
    let path = fixture_with("operators.cc", &[static_library().to_str().unwrap()]);
    let run = || program(&path).options("preset=strict");
    run().arg("every_form").run().clean();
    run().arg("failure_throws_or_gives_null").run().clean();
    if !portable() {
        run().args(["delete_of_array", "24", "1"]).run().aborted_with("wrong family");
    }
}

#[test]
fn the_archive_gives_way_to_a_program_s_own_operators() {
    let archive = static_library().display().to_string();
    for flag in ["-DREPLACE_NEW", "-DREPLACE_DELETE", "-DOWN_POOL"] {
        let path = fixture_with("operators.cc", &[flag, &archive]);
        program(path).arg("replacements_are_used").options("preset=strict").run().clean();
    }
}

/// `.ci/run` also runs this on the portable build.
#[test]
fn every_build_starts_and_serves() {
    let run = |source| preloaded(fixture(source));
    run("early.c").run().clean();
    run("own_malloc.c").run().clean();
    run("contract.c").arg("threads_trade_blocks").run().clean();
    for case in ["fork_under_load", "allocate_in_tls_destructors"] {
        run("life.c").arg(case).run().clean();
    }
    run("misuse.c").args(["double_free_in_a_race", "24", "1"]).run().aborted_with("double free");
}
