//! `SLIMGUARD_OPTIONS` as people type it.

use crate::support::*;
use crate::{commit, twin};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

fn idle(options: &str) -> Outcome {
    twin("index_off_by_one", 24, options)
}

/// What `help` shows after `options`.
fn help(options: &str) -> String {
    idle(&format!("{options},help")).succeeded().stderr.clone()
}

#[test]
fn spellings_of_the_same_settings_agree() {
    let plain = help("preset=strict,guard_interval=5,wipe=off,quarantine=65536");
    assert_ne!(plain, help("preset=strict"));
    for typed in [
        "PRESET=Strict,Guard_Interval=5,WIPE=OFF,quarantine=64K",
        "preset=strict guard-interval=5 wipe=false quarantine=64k",
        "guard_interval=5:wipe=0:quarantine=64K:preset=strict",
        " ,preset = strict , guard_interval = 5,,\twipe=off, quarantine=\"64K\" ,",
        "wipe=on,guard_interval=9,preset=strict,wipe=off,guard_interval=5,quarantine=64K",
    ] {
        assert_eq!(help(typed), plain, "{typed}");
    }
    for on in ["wipe=true", "wipe=1", "wipe=ON"] {
        assert_eq!(help(&format!("preset=light,{on}")), help("preset=light,wipe=on"));
    }
}

#[test]
fn help_lists_every_option_with_its_value() {
    let keys = "entropy full_pools guard_interval overprovision canary check_neighbors wipe verify \
                quarantine check_delete release large_threshold arenas on_fault explain_segv log";
    let text = help("entropy=11,on_fault=report");
    assert!(text.starts_with("slimguard:"), "{text}");
    let line = |key| {
        let found = text.lines().find(|line| line.trim_start().starts_with(key));
        found.unwrap_or_else(|| panic!("no {key} in {text}"))
    };
    assert!(keys.split_whitespace().all(|key| line(key).len() > key.len()));
    assert!(line("entropy").contains("11") && line("on_fault").contains("report"), "{text}");
}

#[test]
fn a_mistake_gets_one_line_and_the_program_runs() {
    for (typed, named, allowed) in [
        ("entropy=16", "entropy", "15"),
        ("entropy=-1", "entropy", "15"),
        ("entropy=", "entropy", "15"),
        ("entropy=99999999999999999999999", "entropy", "15"),
        ("wipe=perhaps", "wipe", "off"),
        ("preset=paranoid", "paranoid", "strict"),
        ("on_fault=ignore", "on_fault", "report"),
        ("large_threshold=1M", "large_threshold", "128K"),
        ("quarantine=12Q", "quarantine", "12Q"),
        ("entrpy=9", "entrpy", "entropy"),
    ] {
        let outcome = idle(typed);
        outcome.succeeded().says("slimguard:").says(named).says(allowed);
        outcome.check(outcome.stderr.lines().count() == 1, "one line");
    }
}

#[test]
fn a_mistake_leaves_the_preset_and_the_other_settings() {
    let text = help("preset=strict,guard_interval=often,entropy=9");
    assert_eq!(text.split_once('\n').unwrap().1, help("preset=strict,entropy=9"));
}

#[test]
fn garbage_is_survived() {
    let long = format!("log={0},{0}", "x".repeat(9000));
    for typed in [&b"\xff\xfe=\x80"[..], b"=", b"===,\"", b"log=\"", b"%n%s=%n", long.as_bytes()] {
        let run = preloaded(fixture("misuse.c")).args(["index_off_by_one", "24", "0"]);
        run.options(std::ffi::OsStr::from_bytes(typed)).run().succeeded().says("slimguard:");
    }
}

#[test]
fn verbose_confirms_in_one_line() {
    let outcome = idle("verbose=on");
    outcome.succeeded().says("slimguard:").check(outcome.stderr.lines().count() == 1, "one line");
    idle("verbose=off").clean();
    idle("").clean();
}

#[test]
fn options_apply_to_an_allocation_before_libc_is_ready() {
    let outcome = preloaded(fixture("early.c")).options("verbose=on").run();
    outcome.succeeded().says("slimguard:");
}

#[test]
fn log_takes_the_reports() {
    let folder = scratch("log, with: separators");
    let outcome = commit("index_off_by_one", 24, &format!("log=\"{}/Heap.%p\"", folder.display()));
    outcome.killed_by(libc::SIGABRT).never_says("slimguard:");
    let log = fs::read_to_string(folder.join(format!("Heap.{}", outcome.pid))).unwrap();
    assert!(log.starts_with("slimguard: overflow"), "{log}");
}

#[test]
fn log_is_appended_to() {
    let path = scratch("appended").join("log");
    for _ in 0..2 {
        commit("index_off_by_one", 24, &format!("log=\"{}\"", path.display()));
    }
    assert_eq!(fs::read_to_string(path).unwrap().matches("slimguard: overflow").count(), 2);
}

#[test]
fn a_forked_child_has_its_own_log() {
    let folder = scratch("forked");
    let options = format!("on_fault=report,log=\"{}/%p\"", folder.display());
    let run = linked(&options).arg("fault_in_child").run();
    let log = fs::read_to_string(folder.join(run.number().to_string())).unwrap();
    assert!(log.starts_with(&format!("slimguard: double free (pid {},", run.number())), "{log}");
}

fn linked(options: &str) -> Run {
    program(linked_fixture("reports.c")).options(options)
}

#[test]
fn a_log_that_cannot_be_opened_falls_back_to_standard_error() {
    let outcome = commit("index_off_by_one", 24, "log=/dev/null/log");
    outcome.killed_by(libc::SIGABRT).says("/dev/null/log").says("slimguard: overflow");
}

#[test]
fn a_set_gid_program_ignores_the_variable() {
    if emulated() {
        return skip("an emulator does not honour set-gid");
    }
    let original = fixture_with("reports.c", &[static_library().to_str().unwrap()]);
    let path = scratch("secure").join("program");
    copy(&original, &path);
    let run = || program(&path).arg("fault_if_secure").options("on_fault=report,verbose=on").run();
    assert_eq!(run().status.code(), Some(77));
    if std::os::unix::fs::chown(&path, None, Some(65_534)).is_err() {
        return skip("needs the right to change a file's group");
    }
    fs::set_permissions(&path, fs::Permissions::from_mode(0o2710)).unwrap();
    let outcome = run();
    fs::remove_file(&path).unwrap();
    if !outcome.skipped() {
        outcome.aborted_with("double free");
    }
}

#[test]
fn defaults_can_be_set_when_the_library_is_built() {
    let built = library_with_defaults("preset=strict");
    let run = program(fixture("misuse.c")).args(["free_sized_with_wrong_size", "24", "1"]);
    run.preload(built).run().aborted_with("wrong size");
}
