//! Tests of the whole allocator that need its private items. Only tests and fuzz targets have this module.

#[cfg(all(test, loom))]
pub(crate) mod models;
pub mod spec;
#[cfg(test)]
pub(crate) mod support;
