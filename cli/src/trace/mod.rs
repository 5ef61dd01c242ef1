//! Recording and reading traces.

mod input;
pub mod modules;
pub mod reader;
pub mod record;
pub mod show;
