//! Each heap error through C, beside its correct twin, in each preset.

use crate::support::*;
use crate::{commit, twin};
use libc::SIGSEGV;

const SMALL: [usize; 6] = [2, 16, 24, 250, 4096, 100_000];
/// Large blocks with a canary at each end, with a guard page at the end, and with one at each end.
const LARGE: [usize; 3] = [200_001, GUARDED_END, GUARDED_ENDS];
const GUARDED_END: usize = 200_192;
const GUARDED_ENDS: usize = 1 << 20;
/// Without its quarantine, `strict` leaves even the longest freed slot accessible.
const WIPING: [&str; 3] = ["preset=fast", "preset=default", "preset=strict,quarantine=0"];

fn all_sizes() -> Vec<usize> {
    [&SMALL[..], &LARGE].concat()
}

fn each(case: &str, presets: &[&str], sizes: &[usize], check: impl Fn(&Outcome, usize)) {
    for options in presets {
        for &size in sizes {
            twin(case, size, options).clean();
            check(&commit(case, size, options), size);
        }
    }
}

/// Tests of errors that every preset reports, with words that the report must hold. At the sizes
/// after `faults at`, the error touches a guard page instead.
macro_rules! always_reported {
    ($($case:ident $(faults at $sizes:expr)? => $kind:literal $(, $words:literal)*;)+) => {$(
        #[test]
        fn $case() {
            each(stringify!($case), &PRESETS, &all_sizes(), |outcome, size| {
                $(if $sizes.contains(&size) {
                    outcome.killed_by(SIGSEGV).never_says("slimguard:");
                    return;
                })?
                for words in [$kind $(, $words)*] {
                    outcome.aborted_with($kind).says(&words.replace("SIZE", &size.to_string()));
                }
            });
        }
    )+};
}

always_reported! {
    index_off_by_one faults at [GUARDED_END, GUARDED_ENDS] =>
        "overflow", "block of SIZE bytes, offset SIZE,", "detected in free";
    string_without_room_for_nul faults at [GUARDED_END, GUARDED_ENDS] =>
        "overflow", "block of SIZE bytes, offset SIZE,";
    overflow_of_aligned_block faults at [GUARDED_END, GUARDED_ENDS] =>
        "overflow", "block of SIZE bytes";
    overflow_after_shrinking => "overflow", "block of SIZE bytes";
    overflow_then_realloc faults at [GUARDED_END, GUARDED_ENDS] =>
        "overflow", "block of SIZE bytes", "detected in realloc";
    index_minus_one faults at [GUARDED_ENDS] => "underflow", "block of SIZE bytes, offset -1,";
    underflow_then_realloc faults at [GUARDED_ENDS] => "underflow", "detected in realloc";
    double_free_on_error_path => "double free", "block of SIZE bytes";
    double_free_with_frees_between => "double free";
    double_free_in_a_race => "double free";
    free_after_realloc_moved => "double free";
    realloc_after_free => "invalid realloc";
    free_of_static_buffer => "invalid free", "foreign";
    free_of_stack_buffer => "invalid free", "foreign";
    free_of_wild_pointer => "invalid free", "foreign", "0xdeadbeefdeadbee0";
    free_of_advanced_pointer => "invalid free", "interior", "block of SIZE bytes";
    realloc_of_mapping => "invalid realloc", "foreign";
    realloc_of_advanced_pointer => "invalid realloc", "interior";
}

#[test]
fn copied_canary() {
    each("copied_canary", &PRESETS, &[&SMALL[..], &[200_001]].concat(), |outcome, _| {
        outcome.aborted_with("overflow");
    });
}

#[test]
fn free_of_unused_slot() {
    let options = ["preset=light,full_pools=on", "full_pools=on", "preset=strict"];
    each("free_of_unused_slot", &options, &[40, 200], |outcome, _| {
        outcome.aborted_with("invalid free").says("never handed out");
    });
}

#[test]
fn sized_frees_are_checked_in_strict() {
    for case in ["free_sized_with_wrong_size", "free_aligned_sized_with_wrong_size"] {
        each(case, &["preset=strict"], &all_sizes(), |outcome, _| {
            outcome.aborted_with("wrong size");
        });
        commit(case, 24, "preset=default").clean();
    }
}

#[test]
fn writes_after_free_are_found_at_reuse() {
    for case in ["dangling_pointer_after_reuse", "forged_free_list_pointer"] {
        each(case, &WIPING, &SMALL, |outcome, size| {
            outcome.aborted_with("write after free").says(&format!("block of {size} bytes"));
        });
    }
    each("write_to_end_after_free", &WIPING[2..], &SMALL, |outcome, size| {
        outcome.aborted_with("write after free").says(&format!("offset {},", size - 1));
    });
}

/// A slot of 100,000 bytes has a slab to itself, which its `free` empties.
#[test]
fn strict_reports_or_faults_on_use_after_free() {
    for case in
        ["dangling_pointer_after_reuse", "forged_free_list_pointer", "write_to_end_after_free"]
    {
        each(case, &["preset=strict"], &SMALL, |outcome, size| {
            match size {
                100_000 => outcome.killed_by(SIGSEGV),
                _ => outcome.aborted_with("write after free"),
            };
        });
    }
    commit("read_after_free", 100_000, "preset=strict").killed_by(SIGSEGV);
}

#[test]
fn writes_after_free_are_found_without_reuse() {
    for case in ["write_after_free_then_trim", "write_after_free_then_exit"] {
        each(case, &WIPING, &SMALL[..5], |outcome, size| {
            outcome.aborted_with("write after free").says(&format!("block of {size} bytes"));
        });
    }
    each("write_after_free_then_exit", &WIPING[..2], &SMALL[5..], |outcome, _| {
        outcome.aborted_with("write after free");
    });
}

#[test]
fn writes_after_free_gain_nothing_even_in_light() {
    for case in ["dangling_pointer_after_reuse", "forged_free_list_pointer"] {
        each(case, &["preset=light"], &SMALL, |outcome, _| {
            outcome.clean();
        });
    }
}

#[test]
fn freed_small_blocks_keep_no_secrets() {
    each("read_after_free", &WIPING, &SMALL, |outcome, _| {
        outcome.clean().check(outcome.stdout.ends_with("nothing\n"), "a wiped block");
    });
}

#[test]
fn freed_large_blocks_are_inaccessible() {
    for case in ["read_after_free", "dangling_pointer_after_reuse", "write_to_end_after_free"] {
        each(case, &PRESETS, &LARGE, |outcome, _| {
            outcome.killed_by(SIGSEGV);
        });
    }
}

#[test]
fn heartbleed_meets_a_guard_page() {
    each("heartbleed", &PRESETS, &[64, 1000, 16_384, 200_001], |outcome, _| {
        outcome.killed_by(SIGSEGV);
    });
}

#[test]
fn empty_blocks_are_inaccessible() {
    for case in ["read_of_empty_block", "write_to_empty_block"] {
        each(case, &PRESETS, &[0], |outcome, _| {
            outcome.killed_by(SIGSEGV);
        });
    }
}
