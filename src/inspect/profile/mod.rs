//! The heap profile: which stacks hold memory, from a sample of the blocks in each heap whose
//! `profile` option is on.
//!
//! A profile is text, which `slimguard show` turns into a table, a flame graph or pprof's format.
//!
//! ```
//! use slimguard::{Options, SlimGuard, profile};
//!
//! // With no file, the profile is written only where the program asks.
//! #[global_allocator]
//! static ALLOCATOR: SlimGuard =
//!     SlimGuard::with_options(Options::new().with_profile(true).with_profile_file(""));
//!
//! fn main() {
//!     let cache = std::hint::black_box(vec![0u8; 64 << 20]);
//!     let mut response = String::new();
//!     profile::write(&mut response).unwrap();
//!     assert!(response.contains(&format!("stack {} ", cache.len())));
//! }
//! ```

mod error;
mod file;
mod format;
pub(super) mod hooks;
mod origin;
mod samples;
mod sampling;
pub(super) mod stream;
mod table;
#[cfg(test)]
mod tests;
mod turn;

use core::fmt;

pub use error::Error;
pub(crate) use hooks::{heap_cleared, released, sampled};
pub(crate) use sampling::next_interval;

/// Writes the profile as it is now. No lock is held meanwhile, so `out` may allocate or wait.
///
/// # Errors
/// If `out` fails, or there is no memory for a copy of the figures.
pub fn write(out: &mut dyn fmt::Write) -> fmt::Result {
    let snapshot = hooks::snapshot();
    hooks::save_if_waiting();
    snapshot.map_err(|_| fmt::Error)?.write(out)
}

/// Replaces the file that the `profile_file` option names with the profile as it is now.
///
/// # Errors
/// If the option is empty or the file can't be written. An earlier file then stays as it was.
pub fn save() -> Result<(), Error> {
    let result = hooks::save();
    hooks::save_if_waiting();
    result
}
