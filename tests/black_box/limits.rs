//! Limits on memory, mappings and system calls.

use crate::LEAN;
use crate::support::*;

cases!("limits.c" with PRESETS => sandboxed, blocks_can_be_locked, mappings_used_up_by_the_program);
cases!("limits.c" with LEAN => all_memory_locked, commit_follows_use);

#[test]
fn mlockall_leaves_no_page_of_a_block_to_fault_in() {
    if emulated() {
        return skip("an emulator takes faults of its own");
    }
    for options in ["preset=fast", "preset=default", "preset=strict"] {
        for case in ["locked_blocks_take_no_faults", "locking_on_fault_stays_lazy"] {
            preloaded(fixture("locked.c")).arg(case).options(options).run().clean_or_skipped();
        }
    }
}

cases!("locked.c" with PRESETS => churn_locks_no_more);

#[test]
fn every_size_recovers_from_a_limit() {
    for case in ["limit_before_start", "limit_during_run"] {
        for resource in [0, 1] {
            // The MiB, of the 64 that are left, that the program must get in blocks of any size.
            for (options, share) in [("preset=default", 24), ("preset=strict", 0)] {
                let run = preloaded(fixture("limits.c")).arg(case).arg(resource).arg(share);
                run.options(options).run().clean_or_skipped();
            }
        }
    }
}

#[test]
fn a_trivial_program_maps_little() {
    let without = program(fixture("limits.c")).arg("print_mapped").run().number();
    let with = preloaded(fixture("limits.c")).arg("print_mapped").run().number();
    assert!(with < without + (32 << 20), "{with} bytes against {without}");
}

#[test]
fn a_report_needs_only_write() {
    let run = preloaded(fixture("limits.c")).arg("sandboxed_double_free");
    let outcome = run.options("on_fault=report").run();
    if !outcome.skipped() {
        outcome.succeeded().reported("double free");
    }
}
