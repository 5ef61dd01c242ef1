//! Builds the release library and the programs in `tests/fixtures`, and runs one process per case.
//!
//! ```ignore
//! let outcome = preloaded(fixture("misuse.c")).args(["double_free", "24", "1"]).options("preset=strict").run();
//! outcome.aborted_with("double free").says("block of 24 bytes");
//! ```
//!
//! The tests themselves always run on the host. These variables choose what they test:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SLIMGUARD_TEST_TARGET` | The Rust target of the library and the Rust fixtures |
//! | `SLIMGUARD_TEST_CC`, `SLIMGUARD_TEST_CXX` | The C and C++ compilers for that target |
//! | `SLIMGUARD_TEST_RUNNER` | The qemu-user command that runs its programs |
//! | `SLIMGUARD_TEST_FEATURES` | Cargo features, such as `portable` |
#![allow(dead_code, unused_imports, reason = "each test binary uses its own part of the harness")]

mod build;
mod run;
mod skips;

pub use build::*;
pub use run::*;
pub use skips::*;

/// The presets that are meant for production.
pub const PRESETS: [&str; 4] = ["preset=fast", "preset=light", "preset=default", "preset=strict"];

/// The value of `SLIMGUARD_TEST_<name>`.
pub fn setting(name: &str) -> Option<String> {
    std::env::var(format!("SLIMGUARD_TEST_{name}")).ok().filter(|value| !value.is_empty())
}

/// Whether the fixtures run under an emulator.
pub fn emulated() -> bool {
    setting("RUNNER").is_some()
}

/// Whether the host's own programs can load the library under test.
pub fn native() -> bool {
    setting("TARGET").is_none()
}

/// Whether the fixtures use musl.
pub fn musl() -> bool {
    setting("TARGET").map_or(cfg!(target_env = "musl"), |target| target.contains("musl"))
}

/// Whether the library is built without assembly, and so without C++ operators of its own.
pub fn portable() -> bool {
    setting("FEATURES").is_some_and(|features| features.contains("portable"))
        || musl()
        || !cfg!(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))
}
