//! Where the [beacon](crate::beacon) is kept, and what this floor puts in it.

use core::ops::Index;

use super::cell::Zeroable;
use super::roots::{self, Rooted};
use super::{large_index, region};
use crate::beacon::{WORDS, Word};
use crate::sync::{AtomicUsize, Relaxed};

pub(crate) struct Beacon([AtomicUsize; WORDS]);

// SAFETY: it holds numbers.
unsafe impl Zeroable for Beacon {}
// SAFETY: the part is its own.
unsafe impl Rooted for Beacon {
    const PART: (usize, usize) = roots::part::BEACON;
}

impl Index<Word> for Beacon {
    type Output = AtomicUsize;
    fn index(&self, word: Word) -> &AtomicUsize {
        &self.0[word as usize]
    }
}

impl Beacon {
    /// `None` before start-up.
    pub(crate) fn get() -> Option<&'static Self> {
        roots::get()
    }

    pub(crate) fn set(&self, words: &[(Word, usize)]) {
        words.iter().for_each(|&(word, value)| self[word].store(value, Relaxed));
    }

    /// Fills in the way to the records of all blocks.
    pub(crate) fn describe_records(&self) {
        region::describe(self);
        large_index::describe(self);
    }
}

/// The address of a value, for a word of the beacon.
pub(crate) fn address<T>(value: &T) -> usize {
    core::ptr::from_ref(value).addr()
}
