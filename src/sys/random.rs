//! Randomness: ChaCha generators, all descended from one seed of the kernel's.

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use super::lock::{AnyLock, Lock};
use super::roots::{self, Seed};

pub(crate) struct Random(ChaCha8Rng);

impl Random {
    /// A generator that is independent of all others. `None` means that there is no memory.
    pub(crate) fn new() -> Option<Self> {
        let mut seed = roots::get_or_start::<Lock<Seed>>()?.lock_unless_held()?;
        let mut random = Self::from_seed(*seed);
        random.0.fill_bytes(&mut *seed);
        Some(random)
    }

    pub(crate) fn from_seed(seed: Seed) -> Self {
        Self(ChaCha8Rng::from_seed(seed))
    }

    #[inline]
    pub(crate) fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// A number of at most 32 random bits.
    #[inline]
    pub(crate) fn bits(&mut self, count: usize) -> usize {
        self.0.next_u32() as usize & ((1 << count) - 1)
    }

    /// A number below `bound`, or zero. The bias is at most `bound` in 2^64.
    #[inline]
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }
}

/// In a forked child, continues from the generator that its parent has just thrown away.
pub(super) fn branch_off() {
    if let (Some(mut random), Some(seed)) = (Random::new(), roots::get::<Lock<Seed>>()) {
        random.0.fill_bytes(&mut *seed.lock());
    }
}

pub(super) fn lock() -> Option<&'static dyn AnyLock> {
    Some(roots::get::<Lock<Seed>>()?)
}
