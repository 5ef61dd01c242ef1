//! The executable specification, and what drives the real allocator against it.
//!
//! | Module | Job |
//! |---|---|
//! | `script` | The calls that a program can make, valid or not, and how bytes spell them |
//! | `model`, `heaps`, `misuse`, `bounds`, `marks`, `quiet` | What each call must do |
//! | `audit` | The invariants of the allocator's own data, and their agreement with the model |
//! | `system`, `host` | A simulated operating system that may fail at any call |
//! | `isolate` | A fresh process for each case |
//! | `sampled`, `bounded`, `scenarios` | Random scripts, every short one, and a few long ones |
#![cfg_attr(loom, allow(dead_code, reason = "the models stand in for the system"))]

pub(crate) mod audit;
#[cfg(test)]
mod bounded;
mod bounds;
pub(crate) mod contents;
mod heaps;
mod isolate;
mod machine;
mod marks;
mod misuse;
mod model;
mod pages;
mod quiet;
mod ranges;
#[cfg(test)]
mod sampled;
#[cfg(test)]
mod scenarios;
mod script;
pub(crate) mod system;

/// Runs the script that `input` spells in a fresh process, with or without its misuse. The input
/// decides every address and random choice; only recorded stacks and times are real.
///
/// With `most_work`, in units of about one short block, steps stop repeating their allocation when
/// half of it is done, and the script ends when all is. `at_end` runs in that process after the
/// last check.
///
/// # Errors
/// If the allocator breaks the specification, with the script and what went wrong.
pub fn run(
    input: &[u8],
    with_misuse: bool,
    most_work: Option<usize>,
    at_end: impl FnOnce(),
) -> Result<(), std::string::String> {
    let script = script::Script::decode(input, with_misuse);
    let outcome = isolate::in_child(|| {
        model::run(&script, most_work);
        at_end();
    });
    outcome.map_err(|complaint| std::format!("{script}{complaint}"))
}
