//! Unit tests of `sys`, of which this is a child.

mod canary;
mod index;
mod lock;
mod store;
