//! The packed options say what the options do, and the fast path is taken only where it obeys them.

use crate::class::{Entropy, NARROW_LIMIT, SMALL_LIMIT};
use crate::mode::Mode;
use crate::options::{Options, Preset};

fn check(options: &Options, has_history: bool) {
    let has_history = has_history || Mode::wants_history(options);
    let mode = Mode::new(options, has_history);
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
    assert_eq!(mode.verifies_narrow(), options.verify >= NARROW_LIMIT);
    let meddles = options.junk || options.isolate != 0 || options.limit != 0;
    assert_eq!(mode.is_watched(), meddles || has_history);
    let needs_care = meddles
        || options.large_threshold <= NARROW_LIMIT
        || options.verify != 0 && !mode.verifies_narrow();
    assert!(mode.is_detoured() || !needs_care);
    assert!(mode.detours_frees() || !(needs_care || mode.check_neighbors() || mode.check_delete()));
    // The fast path puts the constant in the place of a mode that acts as it.
    let read = |mode: Mode| {
        let flags = [mode.canary(), mode.wipe(), mode.is_watched(), mode.is_detoured()];
        (flags, mode.detours_frees(), mode.full_pools(), mode.verify(), mode.large_threshold())
    };
    for constant in [Mode::USUAL, Mode::LIGHT] {
        assert_eq!(mode.acts_as(constant), read(mode) == read(constant));
    }
}

fn usual() -> Options {
    Options::new().with_preset(Preset::Default)
}

#[test]
fn every_combination_of_switches_is_packed() {
    for bits in 0..1u32 << 13 {
        let on = |bit: u32| bits >> bit & 1 != 0;
        let mut options = usual();
        (options.canary, options.wipe, options.check_neighbors) = (on(0), on(1), on(2));
        (options.check_delete, options.release, options.junk) = (on(3), on(4), on(5));
        (options.trace, options.leaks, options.full_pools) = (on(6), on(7), on(8));
        (options.stack_depth, options.isolate) = (on(9).into(), on(10).into());
        options.limit = on(11).into();
        check(&options, on(12));
    }
}

#[test]
fn the_numbers_are_packed_side_by_side() {
    let edges = [1, NARROW_LIMIT - 1, NARROW_LIMIT, NARROW_LIMIT + 1, SMALL_LIMIT - 1, SMALL_LIMIT];
    for (entropy, threshold) in (0..=15).flat_map(|entropy| edges.map(|edge| (entropy, edge))) {
        for verify in edges.into_iter().chain([0, 1 << 24, usize::MAX]) {
            let options = usual().with_entropy(entropy).with_large_threshold(threshold);
            check(&options.with_verify(verify), false);
        }
    }
}

#[test]
fn the_default_and_light_presets_take_the_fast_path() {
    assert!(Mode::new(&usual(), false).acts_as(Mode::USUAL));
    assert!(Mode::new(&usual().with_preset(Preset::Light), false).acts_as(Mode::LIGHT));
}
