//! Unit tests of `heap`, of which this is a child.

mod cache;
mod draws;
mod hold;
mod stock;
