//! The packed options say what the options do, and a fast copy is taken only where it obeys them.

use crate::logic::class::{Entropy, NARROW_LIMIT, SMALL_LIMIT};
use crate::mode::Mode;
use crate::options::{Options, Preset};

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
    assert_eq!(mode.verifies_narrow(), options.verify >= NARROW_LIMIT);
    assert_eq!((mode.profile(), mode.uses_aes()), (options.profile, has_aes));
    assert!(!mode.is_inline() && !mode.is_cached() && mode.general() == mode);

    let meddles = options.junk || options.isolate != 0 || options.limit != 0;
    let is_watched = meddles || has_history || options.large_threshold <= NARROW_LIMIT;
    assert_eq!(mode.is_watched(), is_watched);
    assert_eq!(mode.cached().map(Mode::general), (!is_watched).then_some(mode));
    assert!(mode.cached().is_none_or(|cached| cached.is_cached() && !cached.is_inline()));

    // The inline copy keeps only the sizes. Its other options are constants, which must agree.
    let on_any_call = |mode: Mode| {
        [mode.canary(), mode.wipe(), mode.verifies_narrow(), mode.uses_aes(), mode.is_watched()]
            .into_iter()
            .chain([mode.junk(), mode.trace(), mode.keeps_history()])
    };
    let inline = mode.inline();
    assert_eq!(
        (inline.verify(), inline.large_threshold()),
        (mode.verify(), mode.large_threshold())
    );
    let on_a_free = |mode: Mode| [mode.check_neighbors(), mode.check_delete()];
    let agrees = on_any_call(mode).eq(on_any_call(inline));
    assert_eq!(mode.allocates_inline(), agrees);
    assert_eq!(mode.frees_inline(), agrees && on_a_free(mode) == on_a_free(inline));

    for copy in [inline, mode] {
        assert!(!copy.is_narrow_only() && !copy.is_wide_only());
        assert_eq!([copy.narrow_only(), copy.wide_only()].map(Mode::general), [copy.general(); 2]);
        assert_eq!(copy.narrow_only().wide_only().large_threshold(), options.large_threshold);
    }

    let detour = Mode(mode.0 | Mode::DETOUR.0);
    assert!(!detour.allocates_inline() && !detour.frees_inline() && detour.cached().is_none());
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
            check(&options.with_verify(verify), false, cfg!(native_asm));
        }
    }
}

#[test]
fn the_default_and_fast_presets_take_the_inline_copy() {
    for preset in [Preset::Default, Preset::Fast] {
        let mode = Mode::new(&usual().with_preset(preset), false, cfg!(native_asm));
        assert!(mode.allocates_inline() && mode.frees_inline());
    }
}
