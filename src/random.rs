//! Randomness: ChaCha generators, all descended from one that the kernel seeds.

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use crate::sys::{self, Lock};

pub(crate) type Seed = [u8; 32];

/// The generator that seeds the others. The kernel is asked only once, because a sandbox may
/// forbid it later.
pub(crate) static ROOT: Lock<Option<Random>> = Lock::new(None);

pub(crate) struct Random(ChaCha8Rng);

impl Random {
    pub(crate) fn from_seed(seed: Seed) -> Self {
        Self(ChaCha8Rng::from_seed(seed))
    }

    /// A generator that is independent of all others.
    pub(crate) fn new() -> Self {
        Self::from_seed(new_seed())
    }

    #[inline]
    pub(crate) fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// A number below `bound`, or zero. The bias is at most `bound` in 2^64.
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }
}

pub(crate) fn new_seed() -> Seed {
    let mut seed = Seed::default();
    let mut root = ROOT.lock();
    root.get_or_insert_with(|| Random::from_seed(sys::process::random_seed()))
        .0
        .fill_bytes(&mut seed);
    seed
}
