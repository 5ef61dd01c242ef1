//! Checked copies: each function, each way to reach one, and the correct programs that must pass.

use crate::support::*;

const CHECKING: [&str; 3] = ["preset=default", "preset=strict", "preset=debug"];
const SIZES: [usize; 4] = [21, 4096, 50_000, 300_000];

cases!("copies.c" with CHECKING =>
    the_allocator_is_not_checked,
    every_short_length_and_overlap,
    whole_blocks_and_empty_ranges,
    generous_bounds,
    formats_keep_their_arguments,
    reads_can_be_cancelled,
    copies_in_a_signal_handler,
    the_pointers_are_read_only,
    libc_is_as_it_was,
    a_text_is_made_once,
);

/// Runs a case's correct twin, which must be clean, and then the case with its bug.
fn commit(prepare: impl Fn() -> Run, case: &str, size: usize) -> Outcome {
    prepare().arg(case).arg(size).arg(0).run().clean();
    prepare().arg(case).arg(size).arg(1).run()
}

fn under(options: &str) -> impl Fn() -> Run {
    move || preloaded(fixture("copies.c")).options(options)
}

fn calls() -> Run {
    preloaded(fixture("copy_calls.c"))
}

/// The checked functions that this libc has, of the `writers` or the `readers`.
fn functions(which: &str) -> Vec<String> {
    let listing = calls().arg(which).run();
    // musl's loader makes these the plain names, which is what its programs call.
    let names = listing.clean().stdout.lines().filter(|name| !(musl() && name.ends_with("64")));
    let names: Vec<_> = names.map(String::from).collect();
    assert!(names.len() > 25, "{names:?}");
    names
}

/// Each function may touch a whole block, and not one character more.
fn assert_exact(which: &str, case: &str, preset: &str, verb: &str) {
    for name in functions(which) {
        let run = |size: usize, bug: u8, options: &str| {
            calls()
                .arg(case)
                .arg(size)
                .arg(bug)
                .arg(&name)
                .options(format!("{preset},{options}"))
                .run()
        };
        let words = format!("    {name} would {verb} ");
        run(24, 0, "").clean();
        run(24, 1, "").aborted_with("overflow").says(&words).says("block of 24 bytes");
        run(1000, 0, "large_threshold=1").clean();
        run(1000, 1, "on_fault=report").succeeded().reported("overflow").says(&words);
    }
}

#[test]
fn every_function_that_writes_is_exact() {
    assert_exact("writers", "into_block", "preset=default", "write");
}

#[test]
fn every_function_that_reads_is_exact_in_strict() {
    assert_exact("readers", "out_of_block", "preset=strict", "read");
}

#[test]
fn a_range_that_leaves_its_block_is_stopped() {
    for (options, size) in CHECKING.into_iter().flat_map(|o| SIZES.map(|size| (o, size))) {
        for case in ["past_the_end", "from_the_middle", "at_the_end", "after_shrinking"] {
            commit(under(options), case, size).aborted_with("overflow").says("detected in memcpy");
        }
        commit(under(options), "negative_length", size).aborted_with("overflow");
        commit(under(options), "before_the_start", size)
            .aborted_with("underflow")
            .says("offset -1");
        commit(under(options), "into_freed", size).aborted_with("use after free");
    }
}

#[test]
fn tcp_discards_without_writing() {
    if emulated() {
        return skip("the emulator wants the whole buffer to be writable");
    }
    for options in CHECKING {
        under(options)().arg("tcp_discards_without_writing").run().clean_or_skipped();
    }
}

#[test]
fn each_level_checks_the_reads_that_it_names() {
    let cases = [("over_read", 31), ("output", 1), ("over_read", 32), ("over_read", 300_001)];
    for (options, first_checked) in [("check_copies=all", 0), ("", 1), ("check_copies=writes", 4)] {
        for (at, (case, size)) in cases.into_iter().enumerate() {
            let outcome = commit(under(options), case, size);
            _ = if at >= first_checked {
                outcome.aborted_with("overflow")
            } else {
                outcome.clean()
            };
        }
    }
    commit(under("check_copies=all"), "out_of_freed", 21).aborted_with("use after free");
    commit(under(""), "out_of_freed", 33).aborted_with("use after free");
}

#[test]
fn default_checks_the_long_reads_of_every_function_but_a_format() {
    for name in functions("readers").iter().filter(|name| !name.contains("printf")) {
        let run = |bug: u8| calls().arg("out_of_block").arg(200).arg(bug).arg(name).run();
        run(0).clean();
        run(1).aborted_with("overflow").says(&format!("    {name} would read "));
    }
}

#[test]
fn a_range_that_starts_between_blocks_is_put_down_to_the_nearest() {
    for (size, len) in [(24, 24), (100, 8), (100, 100), (5000, 40), (300_000, 100)] {
        let run = |_| under("")().arg("well_before_the_start").arg(size).arg(1).arg(len).run();
        // Before the very first slot of a region there is no mapping.
        let reported: Vec<_> =
            (0..10).map(run).filter(|outcome| outcome.stderr.contains("slimguard:")).collect();
        assert!(reported.len() > 5);
        reported
            .iter()
            .for_each(|outcome| _ = outcome.aborted_with("underflow").says("offset -32"));
    }
}

#[test]
fn a_read_is_checked_without_memory_for_a_spare_buffer() {
    for size in [21, 5000, 300_001] {
        let run = |bug: u8| under("")().arg("read_without_memory").arg(size).arg(bug).run();
        if !run(0).skipped() {
            run(0).clean();
            run(1).aborted_with("overflow").says("read would write");
        }
    }
}

#[test]
fn a_text_that_is_appended_to_is_checked() {
    for size in SIZES.into_iter().filter(|_| !musl()) {
        commit(under(""), "appended", size).aborted_with("overflow").says("sprintf would write");
    }
}

#[test]
fn a_constructor_that_runs_first_is_checked_and_keeps_its_pointers() {
    let early = fixture_with("copy_wrapper.c", &["-shared", "-DEARLY", "-Wl,-z,now"]);
    let run = |options| under(options)().preload(&early).arg("a_library_keeps_its_pointers");
    run("").run().clean();
    run("").env("BUG", "1").run().aborted_with("overflow").says("memset would write");
    run("check_copies=off").env("BUG", "1").run().clean();
}

#[test]
fn a_report_names_the_call_the_block_and_its_origin() {
    let outcome = commit(under("preset=debug"), "from_the_middle", 24);
    outcome
        .says("block of 24 bytes, offset 24, heap \"default\"")
        .says("memcpy would write 13 bytes from offset 12, which goes past the end of the block");
    let first_frame = |outcome: &Outcome, heading: &str, function: &str| {
        let frame = outcome.stderr.split_once(heading).and_then(|(_, rest)| rest.lines().nth(1));
        outcome.check(frame.is_some_and(|frame| frame.contains(function)), function);
    };
    first_frame(&outcome, "detected in memcpy, called from:", "(store_reply+");
    first_frame(&outcome, "allocated at:", "(make_buffer+");
    first_frame(&commit(under(""), "past_the_end", 24), "called from:", "(store_reply+");
    let outcome = commit(under("preset=debug"), "printed", 24);
    first_frame(outcome.says("(main+"), "detected in sprintf, called from:", "(print_reply+");
}

#[test]
fn named_heaps_are_checked() {
    commit(under(""), "in_a_named_heap", 21).aborted_with("overflow").says("heap \"parser\"");
}

#[test]
fn off_leaves_the_calls_to_libc_and_the_overflow_to_the_canary() {
    for options in ["check_copies=off", "preset=light"] {
        under(options)().arg("formats_keep_their_arguments").run().clean();
        commit(under(options), "string_then_free", 21).aborted_with("overflow").says("in free");
    }
}

#[test]
fn libc_gets_back_the_protection_that_it_had() {
    let plain = program(fixture("copies.c")).args(["protections", "0"]).run();
    for opens in ["0", "1"] {
        let outcome = under("")().args(["protections", opens]).run();
        if !outcome.skipped() {
            assert_eq!(outcome.clean().stdout, plain.clean().stdout);
        }
    }
}

#[test]
fn every_way_of_binding_is_checked() {
    let hardened = ["-O1", "-D_FORTIFY_SOURCE=2", "-fno-plt", "-Wl,-z,now", "-fbuiltin"];
    let ways = [&[][..], &["-fno-pic", "-no-pie", "-Wl,-z,norelro"], &hardened];
    for flags in ways {
        let run = || preloaded(fixture_with("copies.c", flags));
        for case in ["past_the_end", "through_a_table", "known_size"] {
            commit(run, case, 21).aborted_with("overflow").says(" would write ");
        }
        run().arg("the_allocator_is_not_checked").run().clean();
    }
}

#[test]
fn a_library_that_is_loaded_later_is_checked() {
    let library = fixture_with("copy_wrapper.c", &["-shared"]);
    let run = || under("")().env("LIBRARY", &library);
    commit(run, "in_a_loaded_library", 21).aborted_with("overflow").says("(copy_in_library+");
}

#[test]
fn copies_are_checked_beside_a_library_that_wraps_them() {
    let wrapper = fixture_with("copy_wrapper.c", &["-shared", "-DWRAP"]);
    for [first, second] in [[library(), wrapper.clone()], [wrapper, library()]] {
        let run = || program(fixture("copies.c")).preload(&first).preload(&second);
        run().options("preset=fast").args(["through_a_wrapper", "21", "0"]).run().clean();
        commit(run, "through_a_wrapper", 21).aborted_with("overflow").says("memset would write");
    }
}

#[test]
fn the_checks_need_no_change_to_any_protection() {
    let refuser = fixture_with("copy_wrapper.c", &["-shared", "-DREFUSE"]);
    let run = under("")().preload(&refuser).args(["past_the_end", "21", "1"]);
    run.run().killed_by(libc::SIGABRT).says("memcpy would write");
}

#[test]
fn a_plugin_that_holds_the_archive_leaves_nothing_behind() {
    let archive = static_library().display().to_string();
    let flags = ["-shared", "-Wl,-u,malloc", &archive];
    let run = program(fixture("copies.c")).env("LIBRARY", fixture_with("copy_wrapper.c", &flags));
    run.arg("after_a_library_is_unloaded").run().clean_or_skipped();
}

#[test]
fn the_archive_alone_leaves_the_calls_to_libc() {
    let path = fixture_with("copies.c", &[static_library().to_str().unwrap()]);
    let run = || program(&path).options("preset=strict");
    commit(run, "string_then_free", 21).aborted_with("overflow").says("in free");
    run().arg("the_allocator_is_not_checked").run().clean();
    let wrapper = fixture_with("copy_wrapper.c", &["-shared", "-DWRAP"]);
    run().preload(wrapper).args(["through_a_wrapper", "21", "0"]).run().clean();
}
