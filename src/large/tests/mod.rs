//! Tests of the parts that keep track of large blocks. Most use ranges that are not mapped.

mod addresses;
mod blocks;
mod index;
mod stock;
mod table;
