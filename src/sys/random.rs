//! Randomness: the [keyed hash](super::hash) of a counter.
//!
//! All generators share one set of keys, which comes from the kernel's seed. Each counts from a random
//! number of its own, so making one takes no lock, and new keys in a forked child renew them all.

use core::cell::Cell;

use rand_chacha::ChaCha8Rng;
use rand_core::SeedableRng;

use super::hash::Keys;
use super::roots::{self, Draws};
use crate::sync::Relaxed;

pub(crate) struct Random {
    pub(super) keys: &'static Keys,
    pub(super) uses_aes: bool,
    pub(super) counter: Cell<usize>,
}

impl Random {
    /// A generator that is independent of all others. `None` means that there is no memory to start.
    pub(crate) fn new() -> Option<Self> {
        let Draws { keys, generators } = roots::get_or_start()?;
        let counter = Cell::new(generators.fetch_add(1, Relaxed));
        let random = Self { keys, uses_aes: roots::has_aes(), counter };
        random.counter.set(random.word() as usize);
        Some(random)
    }

    pub(crate) fn word(&self) -> u64 {
        let count = self.counter.replace(self.counter.get().wrapping_add(1));
        u128::from_ne_bytes(self.keys.hash(count, self.uses_aes).to_bytes()) as u64
    }

    /// A number below `bound`, or zero. The bias is at most `bound` in 2^64.
    pub(crate) fn below(&self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }
}

/// Gives a forked child keys of its own, from which those of its parent can't be worked out.
pub(super) fn branch_off() {
    if let Some(random) = Random::new() {
        // The parent's next generator starts where this one does, so count from somewhere else.
        random.counter.set(!random.counter.get());
        let seed = core::array::from_fn(|_| random.word() as u8);
        random.keys.replace(&mut ChaCha8Rng::from_seed(seed));
    }
}

#[cfg(test)]
mod tests;
