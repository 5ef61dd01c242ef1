//! What only diagnostics ask of the system: files, clocks, signals and `/proc`.

pub(crate) mod abort;
pub(crate) mod clock;
pub(crate) mod context;
pub(crate) mod environment;
pub(crate) mod file;
pub(crate) mod identity;
pub(crate) mod maps;
pub(crate) mod probe;
pub(crate) mod quiet;
pub(crate) mod sandbox;
pub(crate) mod signal;
pub(crate) mod status;
pub(crate) mod tasks;
pub(crate) mod threads;
pub(crate) mod window;
