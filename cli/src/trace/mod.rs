//! Recording and reading traces.

pub mod modules;
mod reader;
pub mod record;
pub mod show;
