//! The packed options say what the options do, and the cached path is taken only where it obeys them.

use crate::logic::class::{Entropy, NARROW_LIMIT, SMALL_LIMIT};
use crate::mode::{Mode, Use};
use crate::options::{Options, Preset};
use crate::sys::Exclusive;

/// Whether the cached path is built around AES.
const NEEDS_AES: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Whether an allocation and a free get their thread's lists.
fn admitted(mode: Mode) -> [bool; 2] {
    [Use::Allocate, Use::Free].map(|kind| {
        let cell = Exclusive::new(());
        cell.set_mode(|| mode);
        let is_admitted = cell.borrow_for(kind).is_some();
        let _borrowed = cell.borrow().unwrap();
        assert!(cell.borrow_for(kind).is_none() && cell.borrow().is_none());
        assert_eq!(mode.allows(kind), is_admitted);
        is_admitted
    })
}

fn check(options: &Options, has_history: bool, has_aes: bool) {
    let has_history = has_history || Mode::wants_history(options);
    let mode = Mode::new(options, has_history, has_aes);
    let entropy = Entropy { bits: options.entropy.into(), full_pools: options.full_pools };
    assert_eq!((mode.entropy(), mode.large_threshold()), (entropy, options.large_threshold));
    assert_eq!(mode.verify().min(SMALL_LIMIT), options.verify.min(SMALL_LIMIT));
    assert_eq!(
        [mode.canary(), mode.wipe(), mode.check_delete(), mode.release(), mode.junk()],
        [options.canary, options.wipe, options.check_delete, options.release, options.junk],
    );
    assert_eq!(mode.check_neighbors(), options.check_neighbors && options.canary);
    assert_eq!(mode.trace(), options.trace);
    assert_eq!(mode.keeps_history(), options.trace || options.leaks || options.stack_depth != 0);
    assert_eq!(mode.verifies(), options.verify != 0);
    assert_eq!((mode.profile(), mode.lacks_aes()), (options.profile, !has_aes));
    let has_extra_work = options.junk || options.isolate != 0 || options.limit != 0 || has_history;
    assert_eq!(mode.has_extra_work(), has_extra_work);

    let allocates =
        !has_extra_work && options.large_threshold > NARROW_LIMIT && has_aes == NEEDS_AES;
    let frees = allocates && !mode.check_neighbors() && !mode.check_delete();
    assert_eq!(admitted(mode), [allocates, frees]);
    assert!(!allocates || mode.on_cached_path() == mode);
    assert_eq!([admitted(mode.general_only()), admitted(Mode::GENERAL_ONLY)], [[false; 2]; 2]);

    let all = mode.verifying_all();
    assert!(all.verifies() && all.verify() >= SMALL_LIMIT);
    assert_eq!((all.entropy(), all.large_threshold()), (entropy, options.large_threshold));
}

fn usual() -> Options {
    Options::new().with_preset(Preset::Default)
}

#[test]
fn every_combination_of_switches_is_packed() {
    for bits in 0..1u32 << 15 {
        let on = |bit: u32| bits >> bit & 1 != 0;
        let mut options = usual();
        (options.canary, options.wipe, options.check_neighbors) = (on(0), on(1), on(2));
        (options.check_delete, options.release, options.junk) = (on(3), on(4), on(5));
        (options.trace, options.leaks, options.full_pools) = (on(6), on(7), on(8));
        (options.stack_depth, options.isolate) = (on(9).into(), on(10).into());
        options.limit = on(11).into();
        options.profile = on(12);
        check(&options, on(13), on(14));
    }
}

#[test]
fn the_numbers_are_packed_side_by_side() {
    let edges = [1, NARROW_LIMIT - 1, NARROW_LIMIT, NARROW_LIMIT + 1, SMALL_LIMIT - 1, SMALL_LIMIT];
    for (entropy, threshold) in (0..=15).flat_map(|entropy| edges.map(|edge| (entropy, edge))) {
        for verify in edges.into_iter().chain([0, 1 << 24, usize::MAX]) {
            let options = usual().with_entropy(entropy).with_large_threshold(threshold);
            check(&options.with_verify(verify), false, NEEDS_AES);
        }
    }
}

#[test]
fn the_default_fast_and_light_presets_take_the_cached_path() {
    for preset in [Preset::Default, Preset::Fast, Preset::Light] {
        let mode = Mode::new(&usual().with_preset(preset), false, NEEDS_AES);
        assert_eq!(admitted(mode), [true; 2]);
    }
}
