//! Decides whether the entry points are assembly stubs, and how the shared library is linked.

use std::env;

fn main() {
    let is = |key: &str, wanted: &[&str]| env::var(key).is_ok_and(|v| wanted.contains(&&*v));
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(native_asm)");
    if is("CARGO_CFG_TARGET_ARCH", &["x86_64", "aarch64"])
        && is("CARGO_CFG_TARGET_ENV", &["gnu"])
        && env::var_os("CARGO_FEATURE_PORTABLE").is_none()
    {
        println!("cargo::rustc-cfg=native_asm");
    }
    // Blocks outlive any `dlclose`, so the code that frees them must too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
