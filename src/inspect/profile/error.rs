//! Why the profile could not be saved.

use core::fmt;

use super::file;
use crate::sys::Errno;

/// Why the profile's file was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub(super) Errno);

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
