//! Randomness. Every generator descends by ChaCha from one seed of the kernel's. Where the processor
//! has AES, it gives the encryptions of a counter, which cost a third as much as ChaCha's words.

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use super::aes::{self, Keys};
use super::lock::{AnyLock, Lock};
use super::roots::{self, Seed};

pub(crate) struct Random {
    generator: ChaCha8Rng,
    /// Its own keys, and the counter.
    aes: Option<(Keys, usize)>,
}

impl Random {
    /// A generator that is independent of all others. `None` means that there is no memory.
    pub(crate) fn new() -> Option<Self> {
        let mut seed = roots::get_or_start::<Lock<Seed>>()?.lock_unless_held()?;
        let mut random = Self::from_seed(*seed);
        random.generator.fill_bytes(&mut *seed);
        Some(random)
    }

    pub(crate) fn from_seed(seed: Seed) -> Self {
        let mut generator = ChaCha8Rng::from_seed(seed);
        Self { aes: roots::has_aes().then(|| (Keys::new(&mut generator), 0)), generator }
    }

    #[inline(always)]
    pub(crate) fn word(&mut self) -> u64 {
        if let Some((keys, counter)) = &mut self.aes
            && let Some(block) = aes::encrypt(*counter, keys)
        {
            *counter += 1;
            return u128::from_ne_bytes(block.to_bytes()) as u64;
        }
        self.chacha_word()
    }

    #[cold]
    #[inline(never)]
    fn chacha_word(&mut self) -> u64 {
        self.generator.next_u64()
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
        random.generator.fill_bytes(&mut *seed.lock());
    }
}

pub(super) fn lock() -> Option<&'static dyn AnyLock> {
    Some(roots::get::<Lock<Seed>>()?)
}
