//! Each option is seen to change what it should, so that a test fails if the option is ignored.

use crate::support::*;
use crate::{commit, twin};
use std::ops::RangeBounds;

#[track_caller]
fn measure(
    case: &str,
    size: usize,
    options: &str,
    expected: impl RangeBounds<u64> + std::fmt::Debug,
) {
    let outcome = preloaded(fixture("layout.c")).arg(case).arg(size).options(options).run();
    outcome.check(expected.contains(&outcome.number()), &format!("a number in {expected:?}"));
}

#[test]
fn entropy() {
    for size in [24, 1000, 20_000] {
        measure("distinct_addresses", size, "", 256..);
        measure("distinct_addresses", size, "entropy=0,reuse_delay=0", ..200);
    }
    measure("distinct_addresses", 24, "", ..4000);
    measure("distinct_addresses", 24, "entropy=12", 4000..);
    // 40,000 draws from 32,768 places find 23,100 of them.
    measure("distinct_addresses", 24, "entropy=15", 22_000..);
}

#[test]
fn fast_places_blocks_in_order() {
    for size in [24, 200, 1000] {
        measure("percent_in_order", size, "preset=fast", 90..);
        measure("percent_in_order", size, "preset=default", ..5);
        measure("percent_in_order", size, "preset=fast,entropy=8", ..5);
    }
}

#[test]
fn reuse_delay() {
    for size in [24, 1000] {
        measure("percent_of_likeliest_wait", size, "preset=fast", ..3);
        measure("distinct_addresses", size, "preset=fast", 256..1000);
        measure("distinct_addresses", size, "preset=fast,reuse_delay=0", ..200);
    }
    measure("distinct_addresses", 24, "preset=fast,reuse_delay=12", 4000..);
}

#[test]
fn large_addresses_come_back_late_and_at_random() {
    if emulated() {
        return skip("the emulator gives out fresh addresses for as long as it has any");
    }
    for options in ["preset=fast", "preset=default"] {
        measure("shortest_wait", 200_000, options, 65..1000);
        measure("percent_of_likeliest_wait", 200_000, options, ..10);
        measure("shortest_wait", 64 << 20, options, 65..);
    }
}

#[test]
fn isolated_blocks_have_the_entropy_of_their_heap() {
    measure("percent_of_likeliest_step", 100, "isolate=1", ..3);
    measure("percent_of_likeliest_step", 100, "isolate=1,entropy=0", 50..);
}

#[test]
fn a_freed_slot_is_never_the_next_one() {
    for options in PRESETS.into_iter().chain(["entropy=0,reuse_delay=0"]) {
        for size in [24, 3000, 70_000, 200_000] {
            measure("immediate_reuses", size, options, 0..=0);
        }
    }
}

#[test]
fn full_pools() {
    measure("disjoint_places", 6000, "full_pools=off", ..128);
    measure("disjoint_places", 6000, "full_pools=on", 256..);
    measure("disjoint_places", 6000, "preset=strict", 256..);
}

#[test]
fn guard_interval() {
    measure("guards_per_1000_pages", 1000, "guard_interval=0", ..20);
    measure("guards_per_1000_pages", 1000, "", 70..140);
    measure("guards_per_1000_pages", 1000, "guard_interval=2", 300..700);
}

#[test]
fn overprovision() {
    measure("holes_per_1000_blocks", 200, "", ..20);
    measure("holes_per_1000_blocks", 200, "overprovision=8", 90..180);
    measure("holes_per_1000_blocks", 200, "overprovision=3", 250..);
}

#[test]
fn canary() {
    commit("index_off_by_one", 20, "canary=on").aborted_with("overflow");
    commit("index_off_by_one", 20, "canary=off").clean();
}

#[test]
fn canaries_are_never_ascii_and_differ_between_runs() {
    let run = || preloaded(fixture("layout.c")).args(["canary_bytes", "20"]).run();
    let (first, second) = (run(), run());
    assert_ne!(first.clean().stdout, second.clean().stdout);
    let values: std::collections::HashSet<_> = first.stdout.as_bytes().chunks(2).collect();
    first.check(values.len() > 100, "over 100 values of the first byte");
}

#[test]
fn check_neighbors() {
    for options in ["check_neighbors=on", "preset=strict"] {
        twin("overflow_of_kept_block", 40, options).clean();
        commit("overflow_of_kept_block", 40, options).aborted_with("overflow");
    }
    commit("overflow_of_kept_block", 40, "check_neighbors=off").clean();
}

#[test]
fn wipe() {
    for (options, left) in [
        ("wipe=off", "contents\n"),
        ("preset=light", "contents\n"),
        ("preset=light,wipe=on", "nothing\n"),
    ] {
        let outcome = commit("read_after_free", 500, options);
        outcome.clean().check(outcome.stdout.ends_with(left), left);
    }
}

#[test]
fn verify() {
    let case = "write_to_end_after_free";
    commit(case, 256, "").aborted_with("write after free");
    commit(case, 256, "verify=0").clean();
    commit(case, 2000, "").clean();
    commit(case, 2000, "verify=2K").aborted_with("write after free");
    commit(case, 50_000, "verify=all").aborted_with("write after free");
}

#[test]
fn quarantine() {
    measure("percent_readable_after_free", 1000, "quarantine=0", 95..);
    measure("percent_reused_at_once", 1000, "quarantine=0", 85..);
    measure("percent_reused_at_once", 1000, "quarantine=6M", 30..75);
    measure("percent_reused_at_once", 1000, "quarantine=32M", ..25);
    measure("percent_readable_after_free", 1000, "quarantine=32M", ..25);
    measure("percent_readable_after_free", 1000, "preset=strict", ..25);
    measure("percent_readable_in_churn", 70_000, "preset=strict", ..10);
}

#[test]
fn release() {
    measure("percent_resident_after_free", 1000, "release=on", ..50);
    measure("percent_resident_after_free", 1000, "release=off", 95..);
}

#[test]
fn large_threshold() {
    measure("readable_after_free", 20_000, "", 1..=1);
    measure("readable_after_free", 20_000, "large_threshold=16K", 0..=0);
    measure("readable_after_free", 15_000, "large_threshold=16K", 1..=1);
}

#[test]
fn check_delete() {
    commit("free_sized_with_wrong_size", 24, "check_delete=on").aborted_with("wrong size");
    commit("free_sized_with_wrong_size", 24, "preset=strict,check_delete=off").clean();
}

#[test]
fn arenas() {
    let neighbors = |options, tries: usize| {
        let run = preloaded(fixture("layout.c")).args(["neighbors_from_two_threads", "100"]);
        run.arg(tries).options(options).run().number()
    };
    assert!(neighbors("arenas=1", 3) >= 200);
    if std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1) {
        assert!(neighbors("arenas=2", 500) < 200);
    }
}

#[test]
fn one_usable_cpu_means_one_arena() {
    if emulated() {
        return skip("an emulated program can't run another");
    }
    let run = preloaded(fixture("life.c")).arg("on_one_cpu").args([fixture("layout.c")]);
    assert!(run.args(["neighbors_from_two_threads", "100", "3"]).run().number() >= 200);
}

#[test]
fn check_at_exit_finds_damage_to_a_block_that_is_never_freed() {
    for size in ["24", "5000", "300001"] {
        let run = |bug, options| {
            let case = ["overflow_left_until_exit", size, bug];
            preloaded(fixture("misuse.c")).args(case).options(options).run()
        };
        run("1", "check_at_exit=on").aborted_with("overflow").never_says("libslimguard");
        run("0", "check_at_exit=on").clean();
        run("1", "check_at_exit=off").clean();
    }
}
