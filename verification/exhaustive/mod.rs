//! Checks that go through every value of a finite domain. It is a child of `sys`.
//!
//! The long ones are ignored by default, and each has a quick form that is not:
//!
//! ```text
//! cargo test -p slimguard --lib --profile exhaustive exhaustive:: -- --include-ignored
//! ```

mod bytes;
mod canaries;
mod modes;
