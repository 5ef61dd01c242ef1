//! Cargo wants a target; only the dependencies of this package matter.
