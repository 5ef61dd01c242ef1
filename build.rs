//! Decides whether the target gets the assembly paths or the portable ones, and tells the packages that
//! build on this one what it decided and where its source is.

use std::env;

fn main() {
    let is = |key: &str, wanted: &[&str]| env::var(key).is_ok_and(|v| wanted.contains(&&*v));
    let mut cfgs = Vec::new();
    if is("CARGO_CFG_TARGET_ARCH", &["x86_64", "aarch64"])
        && is("CARGO_CFG_TARGET_ENV", &["gnu"])
        && env::var_os("CARGO_FEATURE_PORTABLE").is_none()
    {
        cfgs.push("native_asm");
    }
    // These unstable flags give every function a landing pad for indirect calls, bar the naked ones.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    if flags.contains("cf-protection") || flags.contains("branch-protection") {
        cfgs.push("landing_pads");
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(fuzzing, landing_pads, loom, native_asm)");
    cfgs.iter().for_each(|cfg| println!("cargo::rustc-cfg={cfg}"));
    println!("cargo::metadata=cfgs={}", cfgs.join(" "));
    println!("cargo::metadata=source={}", env::var("CARGO_MANIFEST_DIR").unwrap());
}
