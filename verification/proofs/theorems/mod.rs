//! Theorems about `src/logic`. Each is a function whose assertions are proved for all arguments
//! that meet its `requires`, and so are its `ensures`.
#![allow(dead_code, unused_variables, reason = "nothing is run, and lemmas have no body")]
#![allow(
    clippy::manual_is_multiple_of,
    clippy::manual_range_contains,
    clippy::partialeq_to_none,
    reason = "the translator takes the plain forms"
)]

#[path = "../../../src/logic/mod.rs"]
mod logic;

mod arithmetic;
mod blocks;
mod draws;
mod life;
mod records;
mod slots;
mod terms;
