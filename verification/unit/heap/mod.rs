//! Unit tests of `heap`, of which this is a child.

mod draws;
mod hold;
mod stock;
