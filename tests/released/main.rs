//! Rust programs that were written for each release. README.md describes this folder.

mod c3ef182;
