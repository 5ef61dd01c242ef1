//! glibc's contract for each exported function.

use crate::support::*;

cases!("contract.c" with PRESETS =>
    malloc_is_aligned_and_usable,
    empty_blocks_are_distinct,
    impossible_sizes_give_enomem,
    calloc_zeroes_reused_memory,
    calloc_leaves_fresh_pages_alone,
    realloc_keeps_contents,
    realloc_in_small_steps_copies_little,
    realloc_to_zero_frees,
    every_alignment_is_served,
    odd_alignments_are_rounded_or_refused,
    valloc_and_pvalloc_give_pages,
    the_pages_of_a_live_block_may_be_protected,
    free_keeps_errno,
    sized_frees_and_cfree_free,
    libc_shares_the_heap,
    threads_trade_blocks,
);

#[test]
fn unusual_options_never_blame_a_correct_program() {
    for options in [
        "entropy=0,guard_interval=0,canary=off",
        "entropy=11,overprovision=2,arenas=1",
        "wipe=off,verify=all,check_neighbors=on",
        "canary=off,check_neighbors=on,quarantine=64K",
        "large_threshold=4K,release=off,guard_interval=1",
    ] {
        for case in [
            "threads_trade_blocks",
            "realloc_keeps_contents",
            "the_pages_of_a_live_block_may_be_protected",
        ] {
            preloaded(fixture("contract.c")).arg(case).options(options).run().clean();
        }
    }
}
