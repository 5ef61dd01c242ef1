//! Named heaps, run-time options and queries in C.

use crate::support::*;

fn case(name: &str) -> Run {
    program(linked_fixture("heaps.c")).arg(name)
}

#[test]
fn correct_use_runs_clean_in_every_preset() {
    for options in PRESETS {
        for name in [
            "every_call_stays_in_the_heap",
            "libc_allocates_in_the_current_heap",
            "a_limit_holds_until_a_reset",
            "a_change_never_causes_a_report",
            "options_and_names_read_back",
            "queries_take_any_address",
        ] {
            case(name).options(options).run().clean();
        }
    }
}

#[test]
fn the_slot_that_a_thread_freed_last_is_not_its_next_whatever_other_threads_do() {
    for size in [200, 100_000] {
        case("a_named_heap_avoids_the_last_slot_freed").arg(size).run().clean();
        let run = case("a_cache_that_starts_again_avoids_the_last_slot_freed").arg(size);
        run.options("arenas=1,entropy=2,reuse_delay=0").run().clean();
    }
}

#[test]
fn heaps_come_and_go_without_growth() {
    if emulated() {
        return skip("the emulator's own tables grow with each address that was ever mapped");
    }
    case("heaps_come_and_go_without_growth").run().clean_or_skipped();
}

#[test]
fn each_refusal_says_why() {
    let outcome = case("bad_arguments_are_refused").run();
    outcome.succeeded().check(outcome.messages().len() == 9, "a line for each refusal");
    for reason in [
        "slimguard_heap_create: a heap's name has at most 63 bytes",
        "a name must be UTF-8",
        "bad value \"99\" for entropy; allowed: 0 to 15",
        "slimguard_heap_destroy: the default heap",
        "canary can only be set when a heap is created",
        "wipe can't change after lock=on",
    ] {
        outcome.says(reason);
    }
}

#[test]
fn use_of_a_destroyed_heap_is_reported() {
    for call in 0..6 {
        case("use_destroyed_handle").arg(call).run().aborted_with("destroyed heap");
        let run = case("use_destroyed_handle").arg(call).options("on_fault=report");
        run.run().succeeded().reported("destroyed heap");
    }
    for size in [24, 5000, 300_000] {
        case("free_block_of_destroyed_heap").arg(size).run().aborted_with("destroyed heap");
    }
}

#[test]
fn a_heap_has_its_own_name_and_policy_in_a_fault() {
    let outcome = case("overflow_in_a_reporting_heap").run();
    outcome.succeeded().reported("overflow").says("offset 40, heap \"test\"");
}

#[test]
fn a_heap_can_be_fast() {
    case("a_fast_heap_places_in_order").run().clean();
}

#[test]
fn small_heaps_can_be_made_up_to_the_limit() {
    if emulated() {
        return skip("the emulator takes minutes to track this many mappings");
    }
    case("heaps_up_to_the_limit").run().clean_or_skipped();
}
