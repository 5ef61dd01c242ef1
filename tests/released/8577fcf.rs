//! A program written for 8577fcf. It uses every public item that the release added.
//!
//! It shares a process with the program of c3ef182, which counts all faults and traced calls.

use slimguard::{CheckCopies, Heap, Options, Preset, profile};
use std::alloc::Layout;
use std::error::Error;
use std::fmt::{self, Debug};
use std::{env, fs, io, process};

implements!(CheckCopies => Copy + Eq + Debug + Send + Sync);
implements!(profile::Error => Copy + Eq + Error + Send + Sync);

#[test]
fn cargo_features() {
    assert!(include_str!("../../Cargo.toml").contains("\noverride = ["));
}

#[test]
fn options() {
    builders! {
        preset, with_preset: Preset = Preset::Fast;
        reuse_delay, with_reuse_delay: u8 = 15;
        guard_regions, with_guard_regions: bool = false;
        check_copies, with_check_copies: CheckCopies = CheckCopies::Off;
        check_copies, with_check_copies: CheckCopies = CheckCopies::Writes;
        check_copies, with_check_copies: CheckCopies = CheckCopies::All;
        leaks_signal, with_leaks_signal: u8 = 34;
        report_limit, with_report_limit: u32 = u32::MAX;
        show_command, with_show_command: bool = true;
        profile, with_profile: bool = true;
        profile_interval, with_profile_interval: usize = 1 << 30;
        profile_growth, with_profile_growth: u32 = 1000;
        profile_signal, with_profile_signal: u8 = 64;
    }
    const NAMED: Options = Options::new().with_profile_file("a profile.%p");
    const UNNAMED: Options = NAMED.with_profile_file("");
    const FILES: [Option<&[u8]>; 2] = [NAMED.profile_file(), UNNAMED.profile_file()];
    assert_eq!(FILES, [Some(&b"a profile.%p"[..]), None]);
    for options in [NAMED, UNNAMED] {
        assert_eq!(Options::new().parse(&options.to_string()), Ok(options));
    }
}

#[test]
fn profiles() {
    // The file goes to the working directory, now and again at exit.
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/released-profile");
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).unwrap();
    env::set_current_dir(folder).unwrap();

    let exact = Options::new().with_profile(true).with_profile_interval(1);
    let heap = Heap::new("profiled", exact).unwrap();
    heap.allocate(Layout::new::<[u8; 12345]>()).unwrap();
    let has_the_block = |text: &str| {
        text.starts_with("slimguard profile 1\n") && text.contains("\nstack 12345 1000 ")
    };
    let write: fn(&mut dyn fmt::Write) -> fmt::Result = profile::write;
    let mut text = String::new();
    write(&mut text).unwrap();
    assert!(has_the_block(&text), "{text}");

    let file = format!("slimguard.{}.profile", process::id());
    fs::create_dir(&file).unwrap();
    let error: profile::Error = profile::save().unwrap_err();
    let error = io::Error::from_raw_os_error(error.raw_os_error());
    assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
    fs::remove_dir(&file).unwrap();
    assert_eq!(profile::save(), Ok(()));
    assert!(has_the_block(&fs::read_to_string(file).unwrap()));
}
