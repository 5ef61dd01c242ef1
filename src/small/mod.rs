//! Small blocks: slots in slabs, drawn at random from a pool.

#[cfg(any(test, fuzzing))]
pub(crate) mod audit;
pub(crate) mod bin;
#[expect(unsafe_code, reason = "reads blocks that belong to other threads")]
pub(crate) mod examine;
pub(crate) mod ledger;
#[expect(unsafe_code, reason = "writes canaries, wipes and verifies")]
pub(crate) mod life;
pub(crate) mod pool;
#[expect(unsafe_code, reason = "writes canaries, wipes and verifies")]
pub(crate) mod quick;
#[expect(unsafe_code, reason = "discards, closes and unmaps pages")]
mod release;
#[expect(unsafe_code, reason = "installs guard pages")]
pub(crate) mod shelf;
pub(crate) mod slab;
#[cfg(test)]
#[expect(unsafe_code, reason = "writes to slots")]
mod tests;
