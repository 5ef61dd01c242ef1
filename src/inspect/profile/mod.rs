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

mod file;
mod format;
pub(super) mod hooks;
mod ledger;
mod sampling;
mod table;
#[cfg(test)]
mod tests;
mod turn;

use core::fmt;

pub(crate) use hooks::{heap_cleared, released, sampled};
pub(crate) use sampling::next_interval;

use crate::sys::Errno;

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

/// Why the profile's file was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(Errno);

impl Error {
    /// The value for `errno`: `EINVAL` if `profile_file` is empty, `EEXIST` if it names something
    /// other than a regular file, or what the system gave.
    pub fn raw_os_error(self) -> i32 {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.0.0 {
            libc::EINVAL if file::template().is_none() => "profile_file is empty",
            libc::EEXIST => "it is not a regular file",
            libc::EBUSY => "a signal handler interrupted the profiler",
            libc::ENOMEM => "out of memory",
            _ => self.0.reason(),
        };
        write!(f, "can't write the profile: {reason} (errno {})", self.0.0)
    }
}

impl core::error::Error for Error {}
