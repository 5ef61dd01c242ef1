//! `operator new` and `operator delete`.

use crate::support::*;

cases!("operators.cc" with PRESETS =>
    every_form,
    containers,
    failure_throws_or_gives_null,
    new_handler_runs_until_it_gives_up,
    new_handler_can_make_room,
);

fn run(case: &str, size: usize, bug: u8, options: &str) -> Outcome {
    preloaded(fixture("operators.cc")).arg(case).arg(size).arg(bug).options(options).run()
}

#[test]
fn mismatches_are_reported_only_in_strict() {
    if portable() {
        return skip("the portable build leaves the operators to the C++ runtime");
    }
    for (case, kind) in [
        ("delete_of_array", "wrong family"),
        ("free_of_new", "wrong family"),
        ("delete_of_malloc", "wrong family"),
        ("delete_through_smaller_base", "wrong size"),
    ] {
        for size in [8, 24, 5000, 200_001] {
            run(case, size, 0, "preset=strict").clean();
            run(case, size, 1, "preset=strict").aborted_with(kind);
            run(case, size, 1, "preset=default").clean();
            run(case, size, 1, "preset=light").clean();
        }
    }
}

#[test]
fn an_aligned_size_that_would_wrap_around_fails() {
    if portable() {
        return skip("the portable build leaves the operators to the C++ runtime");
    }
    for flags in [&[][..], &["-DREPLACE_NEW"]] {
        let run = preloaded(fixture_with("operators.cc", flags));
        run.arg("aligned_sizes_near_the_limit_fail").run().clean();
    }
}

#[test]
fn damage_is_reported_in_every_preset() {
    for (case, kind) in [("double_delete", "double free"), ("overflow_of_array", "overflow")] {
        for options in PRESETS {
            for size in [24, 200_001] {
                run(case, size, 0, options).clean();
                run(case, size, 1, options).aborted_with(kind);
            }
        }
    }
}

#[test]
fn a_program_may_replace_only_some_operators() {
    for flag in ["-DREPLACE_NEW", "-DREPLACE_DELETE", "-DOWN_POOL"] {
        let path = fixture_with("operators.cc", &[flag]);
        let expected = program(&path).arg("replacements_are_used").run();
        for options in PRESETS {
            let outcome = preloaded(&path).arg("replacements_are_used").options(options).run();
            outcome.clean().check(outcome.stdout == expected.clean().stdout, &expected.stdout);
        }
    }
}

#[test]
fn bad_alloc_reaches_a_library_that_a_c_program_loaded_privately() {
    let plugin = fixture_with("operators.cc", &["-shared"]);
    for options in PRESETS {
        let run = preloaded(fixture("host.c")).args([&plugin]).arg("failure_throws_or_gives_null");
        run.options(options).run().clean();
    }
}

/// `.ci/run` also runs this on the portable build, which has few operators of its own.
#[test]
fn every_build_serves_cxx() {
    for case in ["every_form", "failure_throws_or_gives_null", "aligned_sizes_near_the_limit_fail"]
    {
        let run = preloaded(fixture("operators.cc"));
        run.arg(case).options("preset=strict").run().clean();
    }
}

#[test]
fn a_library_with_private_operators_is_not_reported() {
    let script = scratch("private-new").join("exports");
    std::fs::write(&script, "{ global: make*; destroy*; local: *; };").unwrap();
    let hides = format!("-Wl,--version-script={}", script.display());
    for way in [["-static-libstdc++", "-O0"], ["-static-libstdc++", "-O2"], ["-DBY_HAND", "-O0"]] {
        let module =
            fixture_with("private_new.cc", &["-shared", "-DLIBRARY", &hides, way[0], way[1]]);
        let host = fixture_with("private_new.cc", &[module.to_str().unwrap()]);
        for options in ["preset=strict", "preset=debug"] {
            for case in ["from_the_library", "to_the_library"] {
                preloaded(&host).arg(case).options(options).run().clean();
            }
        }
    }
}
