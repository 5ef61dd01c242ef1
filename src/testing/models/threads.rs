//! The lives of threads: their first call, blocks that pass between them, fork, and their end.

use super::process::{self, while_forking};
use super::{
    LARGE, NARROW, WIDE, allocate, as_thread, assert_sound, explore, explore_long, free, layout,
    live_size, options, race, start, write,
};
use crate::sys::tls::word::end_thread;
use crate::{Heap, SlimGuard};

/// Has each thread use its own arena, as it would after waiting for the others.
fn contend_for_all() {
    crate::heap::audit::contend_for_all(0);
}

#[test]
fn two_first_calls_start_one_heap() {
    explore_long(2, || {
        let blocks = race::<2, _>(|thread| {
            let allocator = SlimGuard::with_options(options("").with_verify(256 + thread));
            // SAFETY: the layout is not empty.
            unsafe { core::alloc::GlobalAlloc::alloc(&allocator, layout(NARROW)) as usize }
        });
        assert_sound(2, NARROW, &blocks);
        Heap::global().options().verify()
    });
}

#[test]
fn two_arenas_map_their_first_regions_at_once() {
    explore(1, || {
        start("arenas=2");
        as_thread(1, || allocate(1));
        contend_for_all();
        race::bound_stale_loads(1);
        let blocks = race::<2, _>(|_| allocate(WIDE));
        assert_sound(2, WIDE, &blocks);
    });
}

/// Each thread frees enough of the other's blocks to overflow its cache, and then allocates.
fn swap_blocks(options: &'static str) {
    explore_long(1, move || {
        start(options);
        contend_for_all();
        // Slots this long are cached one or two at a time.
        const SIZE: usize = 20_000;
        let blocks = [0, 1].map(|thread| as_thread(thread, || [(); 3].map(|()| allocate(SIZE))));
        race::bound_stale_loads(1);
        let kept = race::<2, _>(move |thread| {
            blocks[1 - thread].into_iter().for_each(|block| free(block, SIZE));
            allocate(SIZE)
        });
        assert_sound(2, SIZE, &kept);
    });
}

#[test]
fn blocks_pass_between_threads_of_one_arena() {
    swap_blocks("arenas=1");
}

#[test]
fn blocks_pass_between_arenas() {
    swap_blocks("arenas=2");
}

#[test]
fn large_blocks_are_mapped_and_freed_at_once() {
    explore(1, || {
        start("");
        // This gives the stock room, so that freed pages move to the next block.
        (0..2).for_each(|_| free(allocate(LARGE), LARGE));
        let old = allocate(LARGE);
        write(old, LARGE, 1);
        let [_, new] = race(move |thread| match thread {
            0 => (free(old, LARGE), 0).1,
            _ => allocate(LARGE),
        });
        assert_eq!(live_size(old), None);
        assert_sound(2, LARGE, &[new]);
    });
}

#[test]
fn a_page_is_not_released_under_a_block_that_is_being_made() {
    explore(1, || {
        start("");
        as_thread(1, || allocate(1));
        free(allocate(WIDE), WIDE);
        let [_, block] = race(|thread| match thread {
            0 => Heap::global().trim(),
            _ => allocate(WIDE),
        });
        // A page that was released has lost the block's canaries.
        assert_sound(2, WIDE, &[block]);
    });
}

#[test]
fn an_idle_threads_cache_is_seized_as_it_wakes() {
    explore_long(2, || {
        start("");
        as_thread(1, || (0..4).for_each(|_| free(allocate(NARROW), NARROW)));
        // The first second asks for the cache, and the next takes it.
        process::let_a_second_pass();
        allocate(LARGE);
        process::let_a_second_pass();
        race::bound_stale_loads(1);
        let blocks = race::<2, _>(|_| allocate(NARROW));
        assert_sound(2, NARROW, &blocks);
        blocks[0] < blocks[1]
    });
}

#[test]
fn a_thread_ends_while_another_starts_and_frees_its_block() {
    explore(2, || {
        start("arenas=2");
        let left = allocate(NARROW);
        free(allocate(NARROW), NARROW);
        let old_state = process::word();
        race::bound_stale_loads(1);
        let [late, new] = race(move |thread| {
            // Later destructors may still allocate.
            if thread == 0 {
                end_thread();
            }
            let block = allocate(NARROW);
            if thread == 1 {
                free(left, NARROW);
            }
            block
        });
        assert_sound(2, NARROW, &[late, new]);
        as_thread(1, process::word) == old_state
    });
}

#[test]
fn a_fork_handler_allocates_while_another_thread_adds_a_bin() {
    explore(2, || {
        start("");
        as_thread(1, || allocate(1));
        race::bound_stale_loads(1);
        let blocks = race::<2, _>(|thread| match thread {
            0 => while_forking(|| allocate(WIDE)),
            _ => allocate(WIDE),
        });
        assert_sound(2, WIDE, &blocks);
        blocks[0] < blocks[1]
    });
}
