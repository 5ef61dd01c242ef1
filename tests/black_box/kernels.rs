//! Other kernels, and kernels that fail, as `fixtures/kernel.c` plays them.

use crate::support::*;

fn on(kernel: &str, source: &str) -> Run {
    let stand_in = fixture_with("kernel.c", &["-shared"]);
    preloaded(fixture(source)).preload(stand_in).env("KERNEL", kernel)
}

/// Correct programs work, and the defences that rest on the kernel still hold.
fn works_on(kernel: &str) {
    for options in ["preset=default", "preset=strict"] {
        on(kernel, "limits.c").arg("fill_and_drain").options(options).run().clean();
        on(kernel, "life.c").arg("fork_from_many_threads").options(options).run().clean();
    }
    for case in
        ["realloc_keeps_contents", "every_alignment_is_served", "valloc_and_pvalloc_give_pages"]
    {
        on(kernel, "contract.c").arg(case).run().clean();
    }
    for (case, size) in
        [("heartbleed", 1000), ("read_after_free", 200_001), ("read_of_empty_block", 0)]
    {
        on(kernel, "misuse.c").arg(case).arg(size).arg(1).run().killed_by(libc::SIGSEGV);
    }
    on(kernel, "misuse.c").args(["index_off_by_one", "200001", "1"]).run().aborted_with("overflow");
}

#[test]
fn without_guard_regions() {
    works_on("old");
}

#[test]
fn growth_stays_linear_when_a_block_cannot_be_remapped() {
    for kernel in ["old", "no_mremap"] {
        on(kernel, "contract.c").arg("realloc_in_a_big_heap_copies_little").run().clean();
    }
}

#[test]
fn madvise_fails() {
    works_on("refusing");
}

#[test]
fn madvise_does_nothing() {
    works_on("deaf");
}

#[test]
fn without_mremap() {
    works_on("no_mremap");
}

#[test]
fn without_getrandom() {
    works_on("no_random");
    let canaries = || on("no_random", "layout.c").args(["canary_bytes", "20"]).run();
    assert_ne!(canaries().clean().stdout, canaries().clean().stdout);
}

#[test]
fn small_address_space_and_large_pages() {
    if emulated() {
        return skip("the emulator places mappings itself");
    }
    for kernel in ["narrow", "16k", "64k"] {
        works_on(kernel);
    }
}

/// `narrow` gives `mremap` the new address, as qemu-user does. Linux 6.17 and later then move a range that is split.
#[test]
fn marked_pages_are_not_reused_where_a_move_would_take_them_along() {
    if emulated() {
        return skip("the emulator places mappings itself");
    }
    for case in ["freeing_with_a_protected_page", "marks_end_with_their_block"] {
        on("narrow", "large.c").arg(case).run().clean_or_skipped();
    }
}

#[test]
fn huge_pages_do_not_swell_a_sparse_heap() {
    on("huge", "limits.c").arg("sparse_use_stays_small").run().clean();
}

/// One test, so that only one such process is resident at a time.
#[test]
fn many_gigabytes_fit_in_the_default_number_of_mappings() {
    if emulated() {
        return skip("the emulator takes minutes to track this many mappings");
    }
    for kernel in ["current", "old"] {
        for (size, count) in [(120_000, 90_000), (300_000, 70_000)] {
            on(kernel, "limits.c").arg("many_blocks").arg(size).arg(count).run().clean_or_skipped();
        }
    }
}

/// Fails the first system call, then the second, and so on until a run makes no such call.
fn fail_each_call(kernel: &str, options: &str) {
    let stride = if emulated() { 7 } else { 1 };
    for count in [1, 1_000_000] {
        let injected = (1..).step_by(stride).take_while(|first: &u32| {
            let run = on(kernel, "limits.c").arg("survive_failing_calls").options(options);
            let run = run.env("FAIL_FROM", first.to_string()).env("FAIL_COUNT", count.to_string());
            run.run().clean().stdout.contains("injected")
        });
        assert!(injected.count() * stride > 20, "the allocator's calls were not intercepted");
    }
}

#[test]
fn each_system_call_may_fail() {
    fail_each_call("current", "preset=default");
}

#[test]
fn each_system_call_may_fail_with_a_quarantine_on_an_old_kernel() {
    fail_each_call("old", "entropy=2,quarantine=256K,check_neighbors=on");
}
