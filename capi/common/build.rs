//! Decides whether the entry points are assembly stubs. It tells the packages that link the libraries where
//! this source and the header are, and which flags the shared one needs.

use std::env;

fn main() {
    let variable = |name| env::var(name).unwrap();
    let (arch, mut cfgs) = (variable("CARGO_CFG_TARGET_ARCH"), variable("DEP_SLIMGUARD_0_2_CFGS"));
    if arch == "x86_64" || arch == "aarch64" {
        cfgs += " has_wrappers";
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(has_wrappers, landing_pads, native_asm)");
    cfgs.split_whitespace().for_each(|cfg| println!("cargo::rustc-cfg={cfg}"));

    // Blocks outlive any `dlclose`, so the code that frees them must too.
    let mut flags = String::from("-Wl,-z,nodelete");
    // The note in runtime.rs is lost if any other input lacks one, as Rust's own objects do. They
    // leave return addresses alone too. gold has no such flag.
    if arch == "x86_64" && !variable("CARGO_ENCODED_RUSTFLAGS").contains("=gold") {
        flags += " -Wl,-z,shstk";
    }
    println!("cargo::metadata=link_flags={flags}");
    let source = variable("CARGO_MANIFEST_DIR");
    println!("cargo::metadata=source={source}");
    println!("cargo::metadata=header={source}/{}", variable("CARGO_PKG_README"));
}
