//! Passes on the linker's flags that `slimguard-c` asks for.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for flag in std::env::var("DEP_SLIMGUARD_C_LINK_FLAGS").unwrap().split_whitespace() {
        println!("cargo::rustc-cdylib-link-arg={flag}");
    }
}
