//! The costs of large blocks, and the marks that a program leaves on their pages.

use crate::LEAN;
use crate::support::*;

/// Guards of the two kinds split a mapping in different ways.
const BOTH_GUARDS: [&str; 4] =
    ["preset=fast", "preset=default", "preset=strict", "guard_regions=off"];

cases!("large.c" with BOTH_GUARDS =>
    realloc_within_pages_makes_no_call,
    freeing_with_a_protected_page,
);
cases!("large.c" with LEAN => long_alignments_get_slots);

fn natively(case: &str, options: &[&str]) {
    if emulated() {
        return skip("the memory and the marks in /proc are the emulator's");
    }
    for options in options {
        preloaded(fixture("large.c")).arg(case).options(options).run().clean_or_skipped();
    }
}

#[test]
fn growth_in_steps_remaps_seldom() {
    natively("growth_in_steps_remaps_seldom", &BOTH_GUARDS);
}

#[test]
fn realloc_leaves_untouched_pages_alone() {
    natively("realloc_leaves_untouched_pages_alone", &["preset=default"]);
}

#[test]
fn shrinking_with_a_locked_tail() {
    natively("shrinking_with_a_locked_tail", &BOTH_GUARDS);
}

#[test]
fn marks_end_with_their_block() {
    natively("marks_end_with_their_block", &BOTH_GUARDS);
}
