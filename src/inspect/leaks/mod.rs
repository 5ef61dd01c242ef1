//! Lists of live blocks, grouped by where they were allocated.
//!
//! A block's call site and checkpoint are recorded only while its heap has `leaks`, `trace` or a
//! `stack_depth`. Other blocks are listed with an empty stack, and count as older than every
//! checkpoint.
//!
//! ```
//! use slimguard::leaks::{self, Checkpoint};
//! use slimguard::{Options, SlimGuard};
//!
//! #[global_allocator]
//! static ALLOCATOR: SlimGuard = SlimGuard::with_options(Options::new().with_stack_depth(8));
//!
//! fn main() {
//!     let before = Checkpoint::now();
//!     std::mem::forget(std::hint::black_box(vec![0u8; 100]));
//!     let found = leaks::live(before).unwrap();
//!     assert_eq!((found.bytes(), found.blocks()), (100, 1));
//!     print!("{found}");
//! }
//! ```

mod census;
mod error;
#[expect(unsafe_code, reason = "calls functions of the program's")]
pub(crate) mod hints;
#[expect(unsafe_code, reason = "frees the blocks of a list")]
mod list;
pub(crate) mod report;
mod roots;
#[expect(unsafe_code, reason = "reads all the memory of the process")]
mod search;

pub use census::Checkpoint;
use census::{Census, Verdict};
pub use error::Error;
pub use list::{Leaks, Site};

use crate::inspect::stack;
use crate::os::threads::{Saved, StillThread};
use crate::sync::Relaxed;

/// The live blocks of all heaps that came after `since`.
pub fn live(since: Checkpoint) -> Result<Leaks, Error> {
    let census = Census::of_each_heap().ok_or(Error::OutOfMemory)?;
    let wanted = |entry: &census::Occupant| entry.verdict != Verdict::Busy && entry.since >= since;
    Leaks::new(census, wanted, false).ok_or(Error::OutOfMemory)
}

/// The [`live`] blocks that no pointer leads to, from any thread, static or mapping.
///
/// Other threads are paused during the search, by a signal that can end a sleep early.
pub fn lost(since: Checkpoint) -> Result<Leaks, Error> {
    stack::below_the_program(move |stack| lost_from(stack, since))
}

pub(crate) fn lost_from(stack: usize, since: Checkpoint) -> Result<Leaks, Error> {
    let census = search::run(StillThread::this(stack, Saved::OnStack));
    let wanted = |entry: &census::Occupant| {
        matches!(entry.verdict, Verdict::Lost(_)) && entry.since >= since
    };
    Leaks::new(census?, wanted, true).ok_or(Error::OutOfMemory)
}

pub(super) fn after_fork_in_child() {
    roots::IS_FORKED.store(true, Relaxed);
}
