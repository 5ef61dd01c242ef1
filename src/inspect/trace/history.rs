//! The most recent events, kept in memory for the program to read.

use super::lane::BUFFER_BYTES;
use crate::os::window::Window;

const SLOTS: usize = 128;

/// A ring of the contents of full buffers. All zero bytes are an empty one.
pub(super) struct RecentEvents {
    memory: Option<Window>,
    /// The bytes and the events in each slot.
    held: [(u16, u16); SLOTS],
    /// The slot that is being filled.
    current: usize,
}

impl RecentEvents {
    pub(super) const fn new() -> Self {
        Self { memory: None, held: [(0, 0); SLOTS], current: 0 }
    }

    /// Adds records, and returns how many events are no longer held because of that.
    pub(super) fn keep(&mut self, records: &[u8], events: u64) -> u64 {
        self.memory = self.memory.take().or_else(|| Window::private(SLOTS * BUFFER_BYTES));
        let mut displaced = 0;
        if usize::from(self.held[self.current % SLOTS].0) + records.len() > BUFFER_BYTES {
            self.current = (self.current + 1) % SLOTS;
            displaced = core::mem::take(&mut self.held[self.current]).1;
        }
        let held = &mut self.held[self.current % SLOTS];
        let start = self.current * BUFFER_BYTES + usize::from(held.0);
        let memory = self.memory.as_deref_mut().unwrap_or_default();
        let Some(room) = memory.get_mut(start..start + records.len()) else { return events };
        room.copy_from_slice(records);
        *held = (held.0 + records.len() as u16, held.1 + events as u16);
        displaced.into()
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let slots = self.memory.as_deref().unwrap_or_default().chunks(BUFFER_BYTES);
        slots.zip(&self.held).filter_map(|(slot, &(len, _))| slot.get(..len.into()))
    }
}
