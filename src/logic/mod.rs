//! The allocator's arithmetic: safe code over numbers and indices, with no addresses and no state
//! of its own. It is kept to plain loops and branches, because this is what gets proved.
//!
//! The `//@` comments are contracts, which `scripts/prove` checks. `verification/proofs/theorems/terms.rs`
//! defines their words, and `docs/verification.md` their form.
#![forbid(unsafe_code)]
#![expect(clippy::manual_range_contains, reason = "the prover reads plain comparisons")]

pub(crate) mod bitmap;
pub(crate) mod class;
pub(crate) mod geometry;
pub(crate) mod ledger;
pub(crate) mod pool;
pub(crate) mod record;
