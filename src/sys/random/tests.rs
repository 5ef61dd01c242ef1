//! Generators are independent of each other, and of those of a forked child.

use std::boxed::Box;
use std::collections::BTreeSet;

use rand_chacha::ChaCha8Rng;
use rand_core::SeedableRng;

use crate::sys::hash::Keys;
use crate::sys::{Random, random, roots};
use crate::testing::support::alone;

impl Random {
    /// One with keys of its own, for tests that have to give the same result in each run.
    pub(crate) fn from_seed(seed: [u8; 32]) -> Self {
        let keys = Box::leak(Box::new(Keys(Default::default())));
        keys.replace(&mut ChaCha8Rng::from_seed(seed));
        Self { keys, uses_aes: roots::has_aes(), counter: 0.into() }
    }
}

#[test]
fn no_generator_repeats_the_words_of_another() {
    let mut seen = BTreeSet::new();
    for uses_aes in [false, roots::has_aes()] {
        for random in (0..100).map(|_| Random { uses_aes, ..Random::new().unwrap() }) {
            assert!((0..100).all(|_| seen.insert(random.word())));
        }
    }
}

#[test]
fn a_generator_that_a_child_inherits_gives_other_words_than_its_parent_gets() {
    alone(|| {
        let inherited = Random::new().unwrap();
        let words_from = |count| {
            inherited.counter.set(count);
            BTreeSet::from([(); 50].map(|()| inherited.word()))
        };
        let (count, parents) = (inherited.counter.get(), words_from(inherited.counter.get()));
        assert_eq!(words_from(count), parents);
        random::branch_off();
        assert!(words_from(count).is_disjoint(&parents));
    });
}
