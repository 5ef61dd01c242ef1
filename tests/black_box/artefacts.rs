//! The Rust programs that other tests run.
//!
//! Tests start in order of their names. This module comes first, so that these builds use the second core while
//! every other test is waiting for the C library to be built.

use crate::support::*;

#[test]
fn the_rust_fixtures_carry_the_allocator_and_need_no_library_of_ours() {
    // Rust programs are static on musl, where a plugin can't be built beside them.
    for name in
        ["global", "inspect", "bare", "plugin"].into_iter().filter(|&it| it != "plugin" || !musl())
    {
        let product = std::fs::read(rust_fixture(name)).unwrap();
        let has = |text: &str| product.windows(text.len()).any(|bytes| bytes == text.as_bytes());
        assert!(has("SLIMGUARD_OPTIONS") && !has("libslimguard.so"), "{name}");
    }
}
