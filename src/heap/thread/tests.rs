//! A thread's arena, its random bits, and its count towards the next sample.

use std::vec::Vec;

use super::Thread;
use crate::heap::process;
use crate::heap::tests::with_heap;
use crate::testing::support::seeded;

fn new_thread() -> Thread {
    Thread::new(process::get().unwrap(), seeded(1))
}

#[test]
fn a_new_thread_joins_the_arena_that_has_the_fewest() {
    with_heap("arenas=3", |_| {
        let threads = Vec::from_iter((0..4).map(|_| new_thread()));
        assert_eq!(Vec::from_iter(threads.iter().map(|thread| thread.arena)), [1, 2, 0, 1]);
        threads[1].end();
        assert_eq!(new_thread().arena, 2);
        process::get().unwrap().forget_threads_but(Some(&threads[2]));
        assert_eq!([new_thread().arena, new_thread().arena], [1, 2]);
    });
}

#[test]
fn each_bit_of_a_random_word_is_used_once_and_a_forked_child_uses_none_that_was_left() {
    with_heap("", |_| {
        let (thread, words) = (new_thread(), seeded(1));
        for _ in 0..20 {
            let word = words.word() as usize;
            (0..10).for_each(|draw| assert_eq!(thread.random_bits(6), word >> (6 * draw) & 63));
        }
        thread.random_bits(6);
        thread.reset_in_child();
        words.word();
        assert_eq!(thread.random_bits(6), words.word() as usize & 63);
    });
}

#[test]
fn the_block_that_takes_the_count_below_zero_is_the_sample() {
    with_heap("", |_| {
        let thread = new_thread();
        for (size, is_sample) in [(99, false), (100, false), (101, true)] {
            thread.until_sample.set(100);
            assert_eq!([thread.is_sample_due(size), thread.count_down(size)], [is_sample; 2]);
        }
    });
}
