//! Why blocks could not be listed.

use core::fmt;

/// Why there is no list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// There is no memory for it.
    OutOfMemory,
    /// The search for lost blocks needs `/proc` and a free file descriptor.
    NoMemoryMap,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfMemory => "there is no memory for the list of blocks",
            Self::NoMemoryMap => "/proc/self/maps can't be read",
        })
    }
}

impl core::error::Error for Error {}
