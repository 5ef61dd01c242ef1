//! C programs and settings that were written for each release work on the current library.

#[path = "../released/compare.rs"]
mod compare;

use crate::support::*;
use serde_json::Value;
use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::mem::discriminant;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

/// Oldest first.
const RELEASES: [&str; 2] = ["c3ef182", "8577fcf"];

fn released(release: &str, name: &str) -> String {
    fs::read_to_string(root().join("tests/released").join(release).join(name)).unwrap()
}

fn built(release: &str) -> PathBuf {
    linked_fixture(&format!("../released/{release}/program.c"))
}

fn built_with_the_current_header(release: &str) -> PathBuf {
    let flags = ["-DCURRENT_HEADER", &library().display().to_string()];
    fixture_with(&format!("../released/{release}/program.c"), &flags)
}

/// Whether a build of this kind ever had the symbol.
fn is_expected(name: &str) -> bool {
    let needs_assembly = name.starts_with("_Z") || ["__register_atfork", "dlopen"].contains(&name);
    let needs_glibc = name.starts_with("__libc_");
    !(needs_assembly && portable() || needs_glibc && musl())
}

#[test]
fn every_symbol_is_still_exported() {
    for release in RELEASES {
        let names = released(release, "exports.txt");
        let names = names.lines().filter(|name| is_expected(name));
        assert_eq!(program(built("c3ef182")).arg("symbols").args(names).run().clean().stdout, "");
    }
}

#[test]
fn the_programs_call_every_function_of_the_headers() {
    let mut sources = String::new();
    for release in RELEASES {
        sources += &released(release, "program.c");
        let names = released(release, "exports.txt");
        for name in names.lines().filter(|name| name.starts_with("slimguard_")) {
            assert!(sources.contains(&format!("{name}(")), "{release}: {name}");
        }
    }
}

#[test]
fn the_first_program_runs_and_its_statistics_have_every_key() {
    let keys = |text: &str| -> HashSet<_> {
        let json: Value = serde_json::from_str(text).unwrap();
        assert_eq!(json["version"], 1);
        let leaves = compare::leaves(&json).into_iter();
        leaves
            .map(|(path, leaf)| (path.replace(char::is_numeric, ""), discriminant(leaf)))
            .collect()
    };
    let current = keys(&program(built("c3ef182")).run().succeeded().stdout);
    for key in keys(&released("c3ef182", "stats.json")) {
        assert!(current.contains(&key), "{key:?} is gone");
    }
}

#[test]
fn the_first_program_builds_with_the_current_header() {
    program(built_with_the_current_header("c3ef182")).run().succeeded();
}

#[test]
fn the_second_program_runs_with_its_own_header_and_the_current_one() {
    for path in [built("8577fcf"), built_with_the_current_header("8577fcf")] {
        let start = || program(&path).folder(scratch("released-program"));
        start().options("profile_file=saved.profile").run().succeeded();
        start().arg("no_file").options("profile_file=").run().succeeded();
    }
}

#[test]
fn every_setting_reads_back_as_it_did() {
    // With `profile` on, a process leaves a file.
    let folder = scratch("released-settings");
    for release in RELEASES {
        for line in released(release, "options.txt").lines() {
            let (setting, value) = line.split_once(' ').unwrap();
            let key = setting.split('=').next().unwrap();
            let run = program(built("c3ef182")).folder(&folder).args(["option", key]);
            let outcome = run.options(setting).run();
            outcome.succeeded().never_says("slimguard: SLIMGUARD_OPTIONS");
            outcome.check(outcome.stdout.trim_end() == value, value);
        }
    }
}

/// Runs the program of 8577fcf, which must have each `KEY=VALUE` of `expected`, or say `glibc`.
#[track_caller]
fn assert_shows(run: Run, expected: &[&str]) -> Outcome {
    let keys = expected.iter().map(|setting| setting.split('=').next().unwrap());
    let outcome = run.arg("show").args(keys).run();
    let is_same = outcome.stdout.lines().eq(expected.iter().copied());
    outcome.succeeded().check(is_same, &expected.join(", "));
    outcome
}

#[test]
fn every_preset_gives_the_values_that_it_did() {
    for line in released("8577fcf", "presets.txt").lines() {
        // `default` has gained the checks of long reads.
        let line = line.replace("check_copies=writes", "check_copies=most");
        let words: Vec<_> = line.split(' ').collect();
        let run = program(built("8577fcf")).options(format!("preset={}", words[0]));
        assert_shows(run, &words[1..]).clean();
    }
}

#[test]
fn every_configuration_file_means_what_it_did() {
    if !native() || musl() {
        return skip("needs the host's own loader");
    }
    let etc = scratch("released-etc");
    let in_private_etc = |path: &str| program(fixture("private_etc.c")).args([&etc]).arg(path);
    if in_private_etc("/bin/true").run().skipped() {
        return;
    }
    let table = released("8577fcf", "configured.txt");
    let rows: Vec<Vec<_>> =
        table.lines().map(|row| row.split('|').map(str::trim).collect()).collect();

    // Each program is a file of its own, but `link-to-NAME` is a symbolic link.
    let names: HashSet<_> = rows.iter().map(|row| row[1]).chain(["link-to-client"]).collect();
    for name in names {
        let path = etc.join("example").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match name.strip_prefix("link-to-") {
            Some(target) => symlink(target, path).unwrap(),
            None => copy(&built("8577fcf"), &path),
        }
    }

    for row in &rows {
        let [file, name, variable, expected @ ..] = &row[..] else { panic!("{row:?}") };
        let installed = etc.join("slimguard.conf");
        fs::write(&installed, released("8577fcf", file)).unwrap();
        fs::set_permissions(installed, Permissions::from_mode(0o644)).unwrap();
        let run = in_private_etc(&format!("/etc/example/{name}")).options(variable);
        let outcome = assert_shows(run, expected);
        match *file {
            "mistakes.conf" => outcome.says("/etc/slimguard.conf, line 1"),
            _ => outcome.clean(),
        };
    }
}
