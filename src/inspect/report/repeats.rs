//! Keeps one fault in a loop from using up the reports that others need.

use core::fmt::Write;

use crate::fault::Fault;
use crate::log::Message;
use crate::os::identity;
use crate::startup;
use crate::sync::{AtomicUsize, Relaxed};
use crate::sys::GOLDEN;

/// A hash table of the faults so far: each one's hash, and its count. One that finds no room has no limit.
static SEEN: [[AtomicUsize; 2]; 1024] = [const { [const { AtomicUsize::new(0) }; 2] }; 1024];

/// Counts a fault that was detected at `frames`, and returns whether it is beyond `repeat_limit`.
pub(super) fn is_one_too_many(fault: &Fault, frames: &[usize]) -> bool {
    let limit = startup::process().map_or(0, |options| options.repeat_limit as usize);
    if limit == 0 {
        return false;
    }
    let facts = [fault.kind as usize, fault.allocated_at.0 as usize, fault.freed_at.0 as usize];
    let hash = facts
        .iter()
        .chain(frames)
        .fold(0, |hash: usize, fact| (hash.rotate_left(23) ^ fact).wrapping_mul(GOLDEN))
        | 1;
    let is_its = |[key, _]: &&[AtomicUsize; 2]| {
        key.compare_exchange(0, hash, Relaxed, Relaxed).map_or_else(|key| key == hash, |_| true)
    };
    let mut nearby = (0..16).map(|step| &SEEN[((hash >> 54) + step) % SEEN.len()]);
    let earlier = nearby.find(is_its).map_or(0, |[_, count]| count.fetch_add(1, Relaxed));
    if earlier == limit {
        let pid = identity::process_id();
        let _ = writeln!(
            Message::new(),
            "slimguard: a fault has reached repeat_limit, and gets no more reports (pid {pid})"
        );
    }
    earlier >= limit
}
