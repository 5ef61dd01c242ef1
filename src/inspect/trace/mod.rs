//! The trace: a record of every call on each heap whose `trace` option is on.
//!
//! The most recent events, about 300,000 of them, are kept in memory. With the `trace_file` option
//! all of them also go to a file, which `slimguard show` reads.
//!
//! ```
//! use slimguard::{Options, SlimGuard, trace};
//!
//! #[global_allocator]
//! static ALLOCATOR: SlimGuard = SlimGuard::with_options(Options::new().with_trace(true));
//!
//! fn main() {
//!     trace::clear();
//!     let block = std::hint::black_box(vec![1u8; 1234]);
//!     let events = trace::events().unwrap();
//!     let event = events.iter().find(|event| event.size == 1234).unwrap();
//!     assert_eq!(event.address, block.as_ptr() as usize);
//! }
//! ```

mod clock;
mod event;
mod file;
mod format;
mod history;
mod lane;
mod path;
pub(super) mod recorder;
#[cfg(test)]
mod tests;

use core::fmt;
use core::ops::Deref;

pub use event::Event;

pub use crate::call::Function;
use crate::sys::MappedVec;

/// A copy of the events in memory, oldest first. It dereferences to a slice.
pub struct Events(MappedVec<Event>);

impl Deref for Events {
    type Target = [Event];
    fn deref(&self) -> &[Event] {
        &self.0
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Copies the events in memory, or gives `None` if there is no memory for the copy. The copy is
/// in no heap, so making it adds no event.
pub fn events() -> Option<Events> {
    let mut events = MappedVec::new();
    recorder::read(|event| events.push(event))?;
    events.sort_unstable_by_key(|event: &Event| event.time);
    Some(Events(events))
}

/// Forgets the events in memory and sets [`dropped`] to zero. A file keeps its events.
pub fn clear() {
    recorder::clear();
}

/// How many events were lost since the last [`clear`]: with a file, those that could not be
/// written, and without one, those that newer events pushed out of memory.
pub fn dropped() -> u64 {
    recorder::dropped()
}
