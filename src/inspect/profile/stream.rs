//! The samples and their ends, as a ring of [events](crate::beacon::event) that the command reads from outside.
//!
//! Nothing waits for the command. If it falls a whole ring behind, it sees that from the count of words.

use super::hooks::with_stream;
use crate::beacon::{LONGEST_EVENT, STREAM_WORDS, Word, event};
use crate::inspect::stack::{self, MAX_DEPTH};
use crate::inspect::view::Event;
use crate::sync::{Relaxed, Release};
use crate::sys::MappedVec;
use crate::sys::beacon::Beacon;

/// The words of a sample before its frames.
const FIELDS: usize = 4;
const _: () = assert!(2 + FIELDS + MAX_DEPTH <= LONGEST_EVENT);

pub(super) struct Stream {
    ring: MappedVec<usize>,
    written: usize,
    beacon: &'static Beacon,
}

impl Stream {
    pub(super) fn add(&mut self, kind: usize, words: &[usize]) {
        for &word in [kind, words.len()].iter().chain(words) {
            match self.ring.get_mut(self.written % STREAM_WORDS) {
                Some(old) => *old = word,
                None => _ = self.ring.push_within_capacity(word),
            }
            self.written += 1;
        }
        self.beacon[Word::Written].store(self.written, Release);
    }
}

pub(super) fn is_open() -> bool {
    Beacon::get().is_some_and(|beacon| beacon[Word::Sampling].load(Relaxed) != 0)
}

/// Ends the stream, and starts one for the sampling with this number unless that is zero.
pub(in crate::inspect) fn replace(beacon: &'static Beacon, number: usize) {
    with_stream(|stream| {
        beacon[Word::Sampling].store(0, Release);
        *stream = None;
        if number != 0
            && let Some(ring) = MappedVec::<usize>::with_capacity(STREAM_WORDS)
        {
            beacon.set(&[
                (Word::Stream, ring.as_ptr().addr()),
                (Word::Written, 0),
                (Word::Inherited, 0),
            ]);
            *stream = Some(Stream { ring, written: 0, beacon });
            beacon[Word::Sampling].store(number, Release);
        }
    });
}

#[cold]
pub(in crate::inspect) fn sampled(event: &Event, mean: usize) {
    if is_open() {
        let mut words = [0; FIELDS + MAX_DEPTH];
        words[..FIELDS].copy_from_slice(&[
            event.address,
            event.size,
            event.heap.0 as u32 as usize,
            mean,
        ]);
        let depth = stack::capture(event.call.caller, &mut words[FIELDS..]);
        let words = words.get(..FIELDS + depth).unwrap_or_default();
        with_stream(|stream| {
            stream.iter_mut().for_each(|stream| stream.add(event::SAMPLED, words))
        });
    }
}
