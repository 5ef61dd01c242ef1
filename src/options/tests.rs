use std::format;
use std::string::{String, ToString};
use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::list::KEYS;
use super::parse::Parser;
use super::*;

const KIB: usize = 1024;
const BASE: Options = Options::DEFAULT;

fn parsed(text: &str) -> Options {
    BASE.parse(text).unwrap()
}

fn complaint(text: &str) -> String {
    BASE.parse(text).unwrap_err().to_string()
}

#[test]
fn the_default_preset_is_the_lists_defaults() {
    for preset in [Preset::Light, Preset::Default, Preset::Strict, Preset::Debug] {
        assert_eq!(BASE.with_preset(preset).with_preset(Preset::Default), BASE);
    }
}

#[test]
fn takes_what_people_type() {
    let wanted = BASE.with_entropy(10).with_full_pools(true).with_wipe(false).with_limit(64 * KIB);
    for text in [
        "entropy=10,full_pools=on,wipe=off,limit=64K",
        " ENTROPY = 10 : Full-Pools=TRUE  wipe=0,,limit=64kib\n",
        "entropy=3 entropy=\"10\" full_pools wipe=false limit=65536",
    ] {
        assert_eq!(parsed(text), wanted, "{text}");
    }
    assert_eq!(parsed("verify=ALL").verify, usize::MAX);
    assert_eq!(parsed("stats_signal=sigusr2").stats_signal, libc::SIGUSR2 as u8);
    assert_eq!(parsed("log=\"/a b,c:D=\" help").log(), Some(&b"/a b,c:D="[..]));
    assert_eq!(parsed("log=/a,log=").log(), None);
}

#[test]
fn the_preset_applies_first_and_leaves_other_options() {
    let options = BASE.with_leaks(true).parse("verify=8,preset=strict").unwrap();
    assert_eq!(options, BASE.with_preset(Preset::Strict).with_verify(8).with_leaks(true));
}

#[test]
fn a_complaint_names_the_key_and_what_is_allowed() {
    assert_eq!(complaint("entropy=16"), "bad value \"16\" for entropy; allowed: 0 to 15");
    assert!(complaint("preset=hard").ends_with("light, default, strict, debug or fast"));
    assert!(complaint("entrpy=1").starts_with("unknown option \"entrpy\"; allowed: preset, ent"));
    assert!(complaint("log=\"/a").contains("closing quote"));
    assert!(complaint("wipe=\"a\nb\"").contains("a\\nb"));
    let long = format!("log={}", "x".repeat(256));
    for bad in [
        "entropy",
        "entropy=-1",
        "entropy=264",
        "overprovision=1",
        "large_threshold=129K",
        "limit=18446744073709551616",
        "limit=16777216T",
        "limit=K",
        "limit=1X",
        "stats_signal=9",
        "stats_signal=SEGV",
        "=on",
        &long,
    ] {
        assert!(BASE.parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_mistake_costs_only_its_own_setting() {
    let mut options = BASE;
    let mut parser = Parser::new(b"verify=lots,bogus,entropy=9,preset=strict,preset=x");
    let mistakes = core::iter::from_fn(|| parser.run(&mut options).err()).count();
    assert_eq!((mistakes, options), (3, BASE.with_preset(Preset::Strict).with_entropy(9)));
}

#[test]
fn only_live_options_change() {
    assert_eq!(BASE.check_change(&parsed("preset=light,trace,lock")), Ok(()));
    for key in ["entropy=9", "full_pools", "guard_interval=3", "canary=off", "arenas=1", "log=x"] {
        let error = BASE.check_change(&parsed(key)).unwrap_err();
        assert!(error.is_frozen() && error.to_string().starts_with(&key[..3]), "{error}");
    }
    let locked = parsed("lock");
    assert_eq!(locked.check_change(&locked), Ok(()));
    assert!(locked.check_change(&BASE).is_err());
    assert!(locked.check_change(&locked.with_junk(true)).is_err());
}

#[test]
fn copies_are_checked_as_the_preset_or_the_key_says() {
    use CheckCopies::*;
    for (text, wanted) in [
        ("", Most),
        ("check_copies=writes", Writes),
        ("preset=light", Off),
        ("preset=strict", All),
        ("preset=debug", All),
        ("check_copies=0", Off),
        ("Check-Copies=ALL,preset=light", All),
    ] {
        assert_eq!(parsed(text).check_copies(), wanted, "{text}");
    }
    assert!(complaint("check_copies=on").ends_with("off, writes, all or most"));
    assert!(BASE.check_change(&BASE.with_check_copies(Off)).is_err());
}

#[test]
fn the_text_form_reads_back() {
    let options = parsed("preset=debug,limit=1025K,stats_signal=HUP,log=\"/a b\",trace_file=t%p");
    assert_eq!(parsed(&options.to_string()), options);
    assert_eq!(options.get("Limit").unwrap().to_string(), "1025K");
    assert!(options.get("limits").is_err());
}

#[test]
fn help_and_the_banner_show_current_values() {
    let options = parsed("preset=strict,entropy=11");
    let (mut help, mut banner) = (String::new(), String::new());
    crate::startup::write_help(&mut help, &options).unwrap();
    crate::startup::write_banner(&mut banner, &options).unwrap();
    assert!(KEYS.iter().all(|key| help.contains(&format!("\n    {}=", key.name))));
    assert!(help.contains("entropy=11\n") && help.contains("quarantine=32M\n"));
    assert!(banner.ends_with(": preset=strict,entropy=11\n"), "{banner}");
}

#[test]
#[should_panic = "entropy is out of range"]
fn a_builder_refuses_what_the_parser_would() {
    let _ = BASE.with_entropy(16);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_bytes_give_options_or_one_line_complaints(
        pieces in prop::collection::vec(
            prop_oneof![
                prop::sample::select(IDS).prop_map(|id| id.key().name.as_bytes().to_vec()),
                "[=,: \"]|[0-9]{1,21}[KMb]?".prop_map(String::into_bytes),
                prop::collection::vec(any::<u8>(), 0..60),
            ],
            0..20,
        )
    ) {
        let (text, mut options) = (pieces.concat(), BASE);
        let mut parser = Parser::new(&text);
        let errors: Vec<_> = core::iter::from_fn(|| parser.run(&mut options).err()).collect();
        prop_assert!(errors.iter().all(|error| !error.to_string().contains(char::is_control)));
        prop_assert!(options.entropy <= 15 && options.overprovision != 1);
    }
}

#[test]
fn a_path_is_shown_as_it_would_be_typed_unless_that_could_break_the_line() {
    for path in [r"logs\today", r"my logs\%p", "日志"] {
        let options = Options::new().with_log(path);
        assert_eq!(Options::new().parse(&std::format!("{options}")), Ok(options));
    }
    let shown = |path| std::format!("{}", Options::new().with_log(path).get("log").unwrap());
    assert_eq!([shown("a\nb\\"), shown("a\"b")], [r#""a\nb\\""#, r#"a\"b"#]);
}
