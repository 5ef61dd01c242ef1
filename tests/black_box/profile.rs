//! The profiler, through the files that the command's reader decodes.

#[path = "../../cli/src/profile/reader.rs"]
mod reader;

use std::fs;
use std::path::{Path, PathBuf};

use reader::{ONE_BLOCK, Profile};

use crate::support::*;

const MB: u64 = 1 << 20;
const EXACT: &str = "profile=on,profile_interval=1";

/// Runs a case in an empty folder.
fn run(case: &[&str], options: &str) -> (Outcome, PathBuf) {
    let folder = scratch(&std::thread::current().name().unwrap().replace("::", "-"));
    (run_in(&folder, case, options), folder)
}

fn run_in(folder: &Path, case: &[&str], options: &str) -> Outcome {
    program(linked_fixture("profile.c")).args(case).options(options).folder(folder).run()
}

fn names(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

fn read(path: PathBuf) -> Profile {
    Profile::read(&fs::read(path).unwrap()[..]).unwrap()
}

/// The profile in a folder that has no other file.
fn only(folder: &Path) -> Profile {
    let [name] = &names(folder)[..] else { panic!("{:?}", names(folder)) };
    read(folder.join(name))
}

/// The blocks of one size in an exact profile: live, at the peak and in all.
fn blocks(profile: &Profile, size: u64) -> [u64; 3] {
    let mut sums = [0; 3];
    for stack in &profile.stacks {
        if stack.allocated.bytes * ONE_BLOCK == size * stack.allocated.blocks {
            for (sum, amount) in sums.iter_mut().zip([stack.live, stack.peak, stack.allocated]) {
                assert_eq!(amount.bytes * ONE_BLOCK, size * amount.blocks);
                *sum += amount.blocks / ONE_BLOCK;
            }
        }
    }
    sums
}

#[test]
fn every_kind_of_call_is_counted() {
    for preset in PRESETS {
        let (outcome, folder) = run(&["calls"], &format!("{preset},{EXACT}"));
        assert_eq!(names(&folder), [format!("slimguard.{}.profile", outcome.clean().pid)]);
        let profile = only(&folder);
        assert_eq!((profile.pid, profile.interval, profile.lost), (outcome.pid.into(), 1, 0));
        assert_eq!(blocks(&profile, 1001), [3, 10, 10]);
        assert_eq!(blocks(&profile, 64 * MB), [0, 1, 1]);
        assert_eq!(blocks(&profile, 1007), [400, 0, 2000]);
        for kept in [1002, 1003, 1006, MB + 1, 2 * MB + 3] {
            assert_eq!(blocks(&profile, kept), [1, 0, 1], "{kept}");
        }
        for resized in [1004, 1005, MB + 2] {
            assert_eq!(blocks(&profile, resized), [0, 0, 1], "{resized}");
        }
        let stack = profile.stacks.iter().find(|stack| stack.peak.bytes == 64 * MB).unwrap();
        assert_eq!(
            Path::new(&profile.program),
            linked_fixture("profile.c").canonicalize().unwrap()
        );
        assert_eq!(profile.modules[&stack.frames[0].0].path, profile.program);
        assert!(stack.frames.len() >= 3);
    }
}

#[test]
fn nothing_is_written_unless_the_options_ask() {
    for options in ["", "profile=on,profile_file="] {
        let (outcome, folder) = run(&["calls"], options);
        outcome.clean().check(names(&folder).is_empty(), "no file");
    }
}

#[test]
fn a_named_heap_has_its_own_option_and_loses_its_samples_with_its_blocks() {
    let (outcome, folder) = run(&["heaps"], "");
    outcome.clean();
    let found = [1001, 1002, 1003, MB + 1, 1004, 1005].map(|size| blocks(&only(&folder), size));
    assert_eq!(found, [[3; 3], [0, 3, 3], [0, 3, 3], [0, 1, 1], [0; 3], [0; 3]]);
}

/// The heap's own generator has no seed, so this allows far more than the seeded test does.
#[test]
fn the_heap_samples_at_the_rate_that_the_weights_assume() {
    for size in [200u64, 40_000, 512 << 10, 16 * MB] {
        let (outcome, folder) = run(&["hold", &size.to_string()], "profile,profile_interval=32K");
        outcome.clean();
        let found = only(&folder).stacks.iter().map(|stack| stack.live.bytes).max().unwrap();
        let standard_error = (64 * MB * (32 << 10)).isqrt();
        assert!(found.abs_diff(64 * MB) < 6 * standard_error, "{found} in blocks of {size}");
    }
}

#[test]
fn a_child_starts_from_the_live_blocks_and_has_a_file_of_its_own() {
    let (outcome, folder) = run(&["forks"], &format!("{EXACT},profile_file=p"));
    outcome.clean();
    let [parent, child] = &names(&folder)[..] else { panic!("{:?}", names(&folder)) };
    let profiles = [parent, child].map(|name| read(folder.join(name)));
    assert_eq!([parent, child], ["p", &format!("p.{}", profiles[1].pid)]);
    let found =
        profiles.map(|profile| [1001, MB + 1, 1002, 1003].map(|size| blocks(&profile, size)));
    assert_eq!(found, [[[1; 3], [0, 1, 1], [1, 0, 1], [0; 3]], [[1; 3], [0; 3], [0; 3], [1; 3]]]);

    let (outcome, folder) = run(&["busy_forks"], EXACT);
    outcome.clean().check(names(&folder).len() == 11, "a file for each process");
    assert!(names(&folder).iter().all(|name| read(folder.join(name)).lost == 0));
}

#[test]
fn a_killed_process_leaves_a_profile_from_near_its_peak() {
    let (outcome, folder) = run(&["killed"], EXACT);
    outcome.killed_by(libc::SIGKILL);
    assert!((89..=100).contains(&blocks(&only(&folder), MB)[0]));
    let (outcome, folder) = run(&["killed"], "profile=on,profile_growth=0");
    outcome.killed_by(libc::SIGKILL).check(names(&folder).is_empty(), "no file");
}

#[test]
fn a_signal_writes_the_profile_at_once() {
    let (outcome, folder) = run(&["signalled"], &format!("{EXACT},profile_signal=USR2"));
    outcome.clean();
    assert_eq!([1001, 1002].map(|size| blocks(&only(&folder), size)[0]), [1, 0]);
}

#[test]
fn signals_and_exit_inside_the_profiler_hang_nothing() {
    for saves in ["0", "1", "0", "1"] {
        let (outcome, folder) =
            run(&["interrupted", saves], &format!("{EXACT},profile_signal=USR2"));
        outcome.succeeded();
        let name = format!("slimguard.{}.profile", outcome.pid);
        assert!(blocks(&read(folder.join(name)), 1001)[2] > 0);
    }
}

#[test]
fn c_can_ask_for_the_profile_and_learns_of_errors() {
    let (outcome, folder) = run(&["request"], EXACT);
    let printed = Profile::read(outcome.clean().stdout.as_bytes()).unwrap();
    assert_eq!([printed, only(&folder)].map(|profile| blocks(&profile, 1001)), [[1; 3]; 2]);

    fs::write(folder.join("precious"), "kept").unwrap();
    std::os::unix::fs::symlink("precious", folder.join("link")).unwrap();
    for (file, errno) in [("", libc::EINVAL), ("no/p", libc::ENOENT), ("link", libc::EEXIST)] {
        let outcome = run_in(&folder, &["request"], &format!("{EXACT},profile_file={file}"));
        outcome.check(outcome.status.code() == Some(errno), "the error's number");
    }
    assert_eq!(fs::read(folder.join("link")).unwrap(), b"kept");
}

#[test]
fn a_failed_write_keeps_the_earlier_file_and_the_program() {
    for options in [EXACT, ""] {
        let (outcome, folder) = run(&["file_limit"], options);
        outcome.succeeded().says("can't write the profile: the file is too large");
        outcome.check(outcome.messages().len() == 1, "one complaint");
        assert_eq!([1001, 1002].map(|size| blocks(&only(&folder), size)[0]), [1, 0]);
    }
}

#[test]
fn its_memory_does_not_grow_with_the_length_of_the_run() {
    if emulated() {
        return skip("the emulator's memory would count");
    }
    let (outcome, folder) = run(&["long_run"], "");
    outcome.clean();
    assert_eq!(blocks(&only(&folder), 16), [0, 2000, 80_000]);
}

#[test]
fn a_rust_program_keeps_the_name_from_a_preloaded_library() {
    if musl() {
        return skip("the Rust program is static");
    }
    let folder = scratch("profile-two-copies");
    let run = preloaded(rust_fixture("inspect")).arg("clean").folder(&folder);
    run.options(format!("{EXACT},profile_file=p")).run().clean();
    assert_eq!(names(&folder), ["p", "p.1"]);
    let count = |name| read(folder.join(name)).stacks.iter().map(|s| s.live.blocks).sum::<u64>();
    assert!(count("p") >= 1000 * ONE_BLOCK && count("p.1") < 100 * ONE_BLOCK);
}
