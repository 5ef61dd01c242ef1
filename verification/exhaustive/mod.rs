//! Checks that go through every value of a finite domain. Those of size classes are in
//! `heap::exhaustive`.
//!
//! The long ones are ignored by default, and each has a quick form that is not:
//!
//! ```text
//! cargo test --lib --profile exhaustive exhaustive:: -- --include-ignored
//! ```

mod blocks;
mod bytes;
mod canaries;
mod geometry;
mod modes;
mod records;
