//! Rust programs that were written for each release. README.md describes this folder.

// Later releases use its macros and its global allocator.
#[macro_use]
mod c3ef182;
#[path = "8577fcf.rs"]
mod release_8577fcf;
