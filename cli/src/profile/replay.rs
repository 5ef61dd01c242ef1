//! Makes an exact profile from the events of a trace.

use std::collections::HashMap;
use std::io;

use super::reader::{Amount, ONE_BLOCK, Profile};
use super::sorted::Sorter;
use super::tally::Tally;
use crate::symbols::Frame;
use crate::trace::reader::Event;

/// 96 MiB of events.
const MOST_HELD: usize = 1 << 21;

/// In place of a stack's index, for an event that makes no block that counts.
const NO_BLOCK: u64 = u64::MAX;

/// Threads' events are not in order in a file, so they are gathered first.
pub struct Replay {
    /// Its first stack is for events that have none.
    tally: Tally,
    stack_indices: HashMap<u32, u64>,
    events: Sorter,
    count: u64,
}

impl Replay {
    pub fn new(pid: u32, started: u64) -> Self {
        let mut tally =
            Tally::new(Profile { pid: pid.into(), started, interval: 1, ..Profile::default() });
        tally.add_stack(Vec::new());
        Self { tally, stack_indices: HashMap::new(), events: Sorter::new(MOST_HELD), count: 0 }
    }

    pub fn add_stack(&mut self, id: u32, frames: Vec<Frame>) {
        self.stack_indices.insert(id, self.tally.add_stack(frames) as u64);
    }

    /// A block that the event ends is gone whether or not the one that it makes `is_wanted`.
    pub fn add_event(&mut self, event: &Event, is_wanted: bool) -> io::Result<()> {
        let Event { time, address, old_address, size, .. } = *event;
        if address == 0 {
            return Ok(());
        }
        let stack = match is_wanted && !event.frees() {
            true => self.stack_indices.get(&event.stack).copied().unwrap_or(0),
            false => NO_BLOCK,
        };
        self.count += 1;
        self.events.push([time, self.count, address, old_address, size, stack])
    }

    pub fn finish(self) -> io::Result<Profile> {
        let Self { mut tally, events, .. } = self;
        events.for_each(|[time, _, address, old_address, size, stack]| {
            tally.profile.time = tally.profile.started.saturating_add(time);
            tally.free(old_address);
            // For an allocation too, since a trace has no events for the blocks of a heap's reset.
            tally.free(address);
            if stack != NO_BLOCK {
                tally.allocate(address, Amount { bytes: size, blocks: ONE_BLOCK }, stack as usize);
            }
        })?;
        Ok(tally.finish())
    }
}
