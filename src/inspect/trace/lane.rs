//! A buffer of recent events, which a few threads share.

use core::sync::atomic::compiler_fence;

use super::clock::Clock;
use super::event::Event;
use super::format::{self, CELL_BYTES, EVENT_BYTES, PREFIX_BYTES, RUN_BYTES};
use crate::HeapId;
use crate::inspect::view::Handle;
use crate::os::window::Window;
use crate::sync::SeqCst;

/// The length of a buffer: a count of the bytes in use, and then records.
pub(super) const BUFFER_BYTES: usize = 32 << 10;
const COUNT_BYTES: usize = 2;
/// The most that one event adds, as a record of its own or as the start of a run.
const MOST_BYTES: usize = EVENT_BYTES;
const _: () = assert!(RUN_BYTES + CELL_BYTES <= MOST_BYTES);

/// All zero bytes are an empty one.
pub(super) struct Lane {
    buffer: Option<Window>,
    used: usize,
    events: u64,
    run: Run,
    /// The time of the latest event.
    time: u64,
    clock: Clock,
}

/// The last record, if it is a run. Otherwise the thread is zero, which no thread is.
struct Run {
    start: usize,
    thread: u32,
    heap: HeapId,
}

const NO_RUN: Run = Run { start: 0, thread: 0, heap: HeapId(Handle::DEFAULT) };

impl Lane {
    pub(super) const fn new() -> Self {
        Self { buffer: None, used: 0, events: 0, run: NO_RUN, time: 0, clock: Clock::new() }
    }

    pub(super) fn provide(&mut self, buffer: impl FnOnce() -> Option<Window>) {
        self.buffer = self.buffer.take().or_else(buffer);
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.buffer.is_some() && COUNT_BYTES + self.used + MOST_BYTES <= BUFFER_BYTES
    }

    /// Stamps the event with the time and appends it, if there is room.
    #[inline]
    pub(super) fn push(&mut self, mut event: Event) -> Option<()> {
        let (count, records) = self.buffer.as_mut()?.split_first_chunk_mut::<COUNT_BYTES>()?;
        let room = records.get_mut(self.used..)?.first_chunk_mut::<MOST_BYTES>()?;
        // No two events of a thread share a time, which lets a reader spot one that it has seen.
        event.time = self.clock.now().max(self.time + 1);
        let delay = u16::try_from(event.time - core::mem::replace(&mut self.time, event.time));
        if format::fits_cell(&event) {
            match delay {
                Ok(delay) if (self.run.thread, self.run.heap) == (event.thread, event.heap) => {
                    room[..CELL_BYTES].copy_from_slice(&format::cell(&event, delay));
                    self.used += CELL_BYTES;
                }
                _ => {
                    room[..RUN_BYTES].copy_from_slice(&format::run(&event));
                    room[RUN_BYTES..][..CELL_BYTES].copy_from_slice(&format::cell(&event, 0));
                    self.run = Run { start: self.used, thread: event.thread, heap: event.heap };
                    self.used += RUN_BYTES + CELL_BYTES;
                }
            }
            let len = (self.used - self.run.start - PREFIX_BYTES) as u16;
            *records.get_mut(self.run.start + 1..)?.first_chunk_mut()? = len.to_le_bytes();
        } else {
            *room = format::event(&event);
            self.run = NO_RUN;
            self.used += EVENT_BYTES;
        }
        // The process may be killed at any instruction, so the count goes last.
        compiler_fence(SeqCst);
        *count = (self.used as u16).to_le_bytes();
        self.events += 1;
        Some(())
    }

    pub(super) fn records(&self) -> &[u8] {
        let buffer = self.buffer.as_deref().unwrap_or_default();
        buffer.get(COUNT_BYTES..COUNT_BYTES + self.used).unwrap_or_default()
    }

    /// Gives the records and the number of events in them to `take`, and starts afresh.
    pub(super) fn drain(&mut self, take: impl FnOnce(&[u8], u64)) {
        if self.used != 0 {
            take(self.records(), self.events);
            if let Some(count) = self.buffer.as_mut().and_then(|bytes| bytes.first_chunk_mut()) {
                *count = [0; COUNT_BYTES];
            }
            (self.used, self.events, self.run) = (0, 0, NO_RUN);
        }
    }
}
