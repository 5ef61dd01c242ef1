//! Unit tests of `sys`, of which this is a child.

mod canary;
mod fence;
mod index;
mod lock;
mod store;
