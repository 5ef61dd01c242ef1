//! What start-up, the log and diagnostics ask of the system beyond the heap's own calls: files, clocks,
//! signals and `/proc`. Nothing here allocates.

pub(crate) mod bytes;
pub(crate) mod clock;
pub(crate) mod context;
pub(crate) mod environment;
pub(crate) mod file;
pub(crate) mod identity;
pub(crate) mod limits;
pub(crate) mod maps;
pub(crate) mod precautions;
pub(crate) mod probe;
mod quiet;
pub(crate) mod sandbox;
pub(crate) mod signal;
pub(crate) mod status;
pub(crate) mod tasks;
pub(crate) mod threads;
pub(crate) mod window;
