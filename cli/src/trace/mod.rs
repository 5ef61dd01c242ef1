//! Recording and reading traces.

mod reader;
pub mod record;
pub mod show;
