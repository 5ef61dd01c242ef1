//! Decides whether the target gets the assembly paths or the portable ones.

use std::env;

fn main() {
    let is = |key: &str, wanted: &[&str]| env::var(key).is_ok_and(|v| wanted.contains(&&*v));
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(loom)");
    println!("cargo::rustc-check-cfg=cfg(native_asm)");
    println!("cargo::rustc-check-cfg=cfg(fuzzing)");
    if is("CARGO_CFG_TARGET_ARCH", &["x86_64", "aarch64"])
        && is("CARGO_CFG_TARGET_ENV", &["gnu"])
        && env::var_os("CARGO_FEATURE_PORTABLE").is_none()
    {
        println!("cargo::rustc-cfg=native_asm");
    }
    // These unstable flags give every function a landing pad for indirect calls, bar the naked ones.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    println!("cargo::rustc-check-cfg=cfg(landing_pads)");
    if flags.contains("cf-protection") || flags.contains("branch-protection") {
        println!("cargo::rustc-cfg=landing_pads");
    }
}
