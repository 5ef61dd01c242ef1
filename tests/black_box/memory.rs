//! Memory and mappings follow what is live.

use crate::support::*;

fn natively(case: &str, options: &[&str]) {
    if emulated() {
        return skip("the memory and the mappings in /proc are the emulator's");
    }
    // Several cases spend seconds asleep, so their runs go side by side.
    std::thread::scope(|scope| {
        let run = |options| move || preloaded(fixture("memory.c")).arg(case).options(options).run();
        let runs = Vec::from_iter(options.iter().map(|options| scope.spawn(run(options))));
        runs.into_iter().for_each(|run| run.join().unwrap().clean_or_skipped());
    });
}

macro_rules! native_cases {
    ($options:expr => $($case:ident),+ $(,)?) => {$(
        #[test]
        fn $case() {
            natively(stringify!($case), &$options);
        }
    )+};
}

native_cases!(["preset=default", "preset=fast"] =>
    frees_in_any_order_release,
    a_burst_goes_back_under_light_traffic,
    idle_threads_give_their_caches_up,
    one_class_makes_room_for_another,
);
native_cases!(["preset=default"] =>
    a_negative_trim_threshold_stops_release,
    a_thread_with_one_block_costs_little,
    threads_that_start_at_their_end_leave_nothing,
    small_programs_fit_the_usual_lock_limit,
    many_sizes_leave_room_for_a_thread_under_the_lock_limit,
    libcs_clock_is_not_called,
    a_shrunk_block_gives_its_addresses_back,
    a_few_blocks_keep_no_chunk,
    freed_cells_serve_other_sizes_at_a_limit,
    shrinking_succeeds_at_a_limit,
    refusals_leave_few_mappings,
    a_freed_cell_loses_its_marks,
    a_crowd_leaves_growth_by_remapping_and_the_hold,
);
native_cases!(["entropy=3,reuse_delay=2", "preset=fast"] => an_idle_thread_does_not_get_its_last_slot_back);
native_cases!(["arenas=16"] => threads_that_never_meet_share_their_pools);

/// One at a time, since each run takes much memory.
#[test]
fn large_blocks_take_few_mappings() {
    for options in ["guard_regions=on", "guard_regions=off"] {
        natively("large_blocks_take_few_mappings", &[options]);
    }
}
