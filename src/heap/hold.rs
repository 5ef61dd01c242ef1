//! The hold: freed large blocks, whose addresses stay inaccessible for a while.
//!
//! Each first waits its turn, which gives a least time, and then leaves at random.

use super::queue::Queue;
use crate::sys::{Held, PackedVec, Random};

/// A block leaves only when it can be drawn from more than this many.
const LEAST_CANDIDATES: usize = 64;

pub(super) struct Hold {
    /// A block waits until this many others, or half of `most_bytes`, have come after it.
    turns: usize,
    pub(super) most_bytes: usize,
    waiting: Queue<Held>,
    waiting_bytes: usize,
    candidates: PackedVec<Held>,
    bytes: usize,
}

impl Hold {
    pub(super) fn new(turns: usize, most_bytes: usize) -> Self {
        let (waiting, candidates) = (Queue::new(), PackedVec::new());
        Self { turns, most_bytes, waiting, waiting_bytes: 0, candidates, bytes: 0 }
    }

    /// Gives the block back if there is no memory to hold it.
    pub(super) fn add(&mut self, held: Held) -> Result<(), Held> {
        let len = held.len();
        let _ = self.waiting.reserve();
        self.waiting.push(held)?;
        self.waiting_bytes += len;
        self.bytes += len;
        while let Some(oldest) = self.waiting.oldest().map(Held::len)
            && (self.waiting.len() > self.turns
                || self.waiting_bytes - oldest >= self.most_bytes / 2)
            && self.candidates.reserve(1).is_some()
            && let Some(held) = self.waiting.pop()
        {
            self.waiting_bytes -= oldest;
            let _ = self.candidates.push_within_capacity(held);
        }
        Ok(())
    }

    /// Takes a random block that has waited its turn, if there are enough of them.
    pub(super) fn take_due(&mut self, random: &Random) -> Option<Held> {
        if self.candidates.len() <= LEAST_CANDIDATES && self.bytes <= self.most_bytes {
            return None;
        }
        let position = random.below(self.candidates.len());
        self.candidates.swap_remove(position).inspect(|held| self.bytes -= held.len())
    }

    /// Takes a block, due or not, if more than `bytes` are held.
    pub(super) fn take_beyond(&mut self, bytes: usize) -> Option<Held> {
        if self.bytes <= bytes {
            return None;
        }
        let oldest = || self.waiting.pop().inspect(|held| self.waiting_bytes -= held.len());
        self.candidates.pop().or_else(oldest).inspect(|held| self.bytes -= held.len())
    }
}

#[cfg(test)]
mod tests;
