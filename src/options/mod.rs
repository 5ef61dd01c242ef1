//! The options. `list` has them all, `kind` their values, and `parse` reads them from text.

mod change;
mod error;
pub(crate) mod kind;
mod list;
pub(crate) mod parse;
#[cfg(test)]
mod tests;

pub use error::OptionError;
pub(crate) use kind::Path;
pub(crate) use list::{BUILT_IN, IDS, Id};
pub use list::{CheckCopies, GuardSide, OnFault, Options, Preset};
