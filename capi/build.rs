//! Decides whether the entry points are assembly stubs, and how the shared library is linked.

use std::env;

fn main() {
    let is = |key: &str, wanted: &[&str]| env::var(key).is_ok_and(|v| wanted.contains(&&*v));
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(native_asm, has_wrappers, shared)");
    let has_stubs = is("CARGO_CFG_TARGET_ARCH", &["x86_64", "aarch64"]);
    if has_stubs {
        println!("cargo::rustc-cfg=has_wrappers");
    }
    if has_stubs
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
    // The package in `archive` compiles the same source.
    if !is("CARGO_PKG_NAME", &["slimguard-capi"]) {
        return;
    }
    println!("cargo::rustc-cfg=shared");
    // The note in runtime.rs is lost if any other input lacks one, as Rust's own objects do. They
    // leave return addresses alone too. gold has no such flag.
    if is("CARGO_CFG_TARGET_ARCH", &["x86_64"]) && !flags.contains("=gold") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,shstk");
    }
    // Blocks outlive any `dlclose`, so the code that frees them must too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
