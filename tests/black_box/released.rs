//! C programs and settings that were written for 0.1.0 work on the current library.

#[path = "../released/compare.rs"]
mod compare;

use crate::support::*;
use serde_json::Value;
use std::collections::HashSet;
use std::mem::discriminant;

const PROGRAM: &str = "../released/c3ef182/program.c";

fn released_program() -> Run {
    program(linked_fixture(PROGRAM))
}

#[test]
fn every_symbol_is_still_exported() {
    let names = include_str!("../released/c3ef182/exports.txt").lines();
    let names = names.filter(|name| !(portable() && name.starts_with("_Z")));
    assert_eq!(released_program().arg("symbols").args(names).run().clean().stdout, "");
}

#[test]
fn the_program_calls_every_function_of_the_header() {
    let names = include_str!("../released/c3ef182/exports.txt").lines();
    for name in names.filter(|name| name.starts_with("slimguard_")) {
        assert!(include_str!("../released/c3ef182/program.c").contains(&format!("{name}(")), "{name}");
    }
}

#[test]
fn the_program_runs_and_its_statistics_have_every_key() {
    let keys = |text: &str| -> HashSet<_> {
        let json: Value = serde_json::from_str(text).unwrap();
        assert_eq!(json["version"], 1);
        let leaves = compare::leaves(&json).into_iter();
        leaves
            .map(|(path, leaf)| (path.replace(char::is_numeric, ""), discriminant(leaf)))
            .collect()
    };
    let current = keys(&released_program().run().succeeded().stdout);
    for key in keys(include_str!("../released/c3ef182/stats.json")) {
        assert!(current.contains(&key), "{key:?} is gone");
    }
}

#[test]
fn the_program_builds_with_the_current_header() {
    let flags = ["-DCURRENT_HEADER", &library().display().to_string()];
    program(fixture_with(PROGRAM, &flags)).run().succeeded();
}

#[test]
fn every_setting_reads_back_as_it_did() {
    for line in include_str!("../released/c3ef182/options.txt").lines() {
        let (setting, value) = line.split_once(' ').unwrap();
        let key = setting.split('=').next().unwrap();
        let outcome = released_program().args(["option", key]).options(setting).run();
        outcome.succeeded().never_says("slimguard: SLIMGUARD_OPTIONS");
        outcome.check(outcome.stdout.trim_end() == value, value);
    }
}
