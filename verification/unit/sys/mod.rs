//! Unit tests of `sys`, of which this is a child.

mod fence;
mod hash;
mod index;
mod lock;
mod random;
mod store;
