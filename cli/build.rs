//! Builds the C libraries so that the command can embed them.
//!
//! Stable cargo can't hand over another package's `cdylib`, so a nested cargo builds it. The build scripts of
//! `slimguard` and `slimguard-c` say where their sources are. The same steps therefore serve a checkout, a git
//! install and a published crate.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Compiler flags that suit only the command: the run-times of the first three call `malloc`, and
/// the last rules out a shared library.
const NOT_FOR_THE_LIBRARY: [&str; 4] =
    ["instrument-coverage", "profile-generate", "sanitizer", "crt-static"];

fn main() -> Result {
    println!("cargo::rerun-if-changed=library");
    println!("cargo::rerun-if-env-changed=SLIMGUARD_DEFAULT_OPTIONS");
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    let workspace = out.join("workspace");
    fs::create_dir_all(&workspace)?;
    fs::write(workspace.join("Cargo.toml"), manifest()?)?;
    for root in ["shared.rs", "checking.rs", "archive.rs"] {
        fs::write(workspace.join(root), fs::read(Path::new("library").join(root))?)?;
    }
    // The first is a published crate's lock file, the second a checkout's. Cargo downloads only if
    // the outer build ignored that file, and so has other versions.
    if let Some(lock) = ["Cargo.lock", "../Cargo.lock"].into_iter().find(|l| Path::new(l).exists())
    {
        println!("cargo::rerun-if-changed={lock}");
        fs::write(workspace.join("Cargo.lock"), fs::read(lock)?)?;
    }

    let soname = concat!("libslimguard.so.", env!("CARGO_PKG_VERSION_MAJOR"));
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--release", "--examples", "--target", &target]);
    cargo.arg("--manifest-path").arg(workspace.join("Cargo.toml"));
    // Sharing the outer build's folders would deadlock on their locks.
    cargo.envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|key| (key, out.join("target"))));
    // Clippy and coverage tools come as wrappers.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("RUSTC_WRAPPER");
    run(cargo.env("CARGO_ENCODED_RUSTFLAGS", compiler_flags(soname)?))?;

    let built = out.join("target").join(&target).join("release/examples");
    let wrappers = wrappers_in(&fs::read(built.join("libarchive.a"))?);
    for object in ["library/keep.rs", "library/copies.rs"] {
        let mut rustc = Command::new(env::var("RUSTC")?);
        rustc.args(["--edition=2024", "--crate-type=lib", "--emit=obj", "--target", &target]);
        run(rustc.arg(object).arg("--out-dir").arg(&built).env("WRAPPERS", &wrappers))?;
    }
    println!("cargo::rustc-env=SLIMGUARD_BUILT={}", built.display());
    println!("cargo::rustc-env=SLIMGUARD_HEADER={}", env::var("DEP_SLIMGUARD_C_HEADER")?);
    println!("cargo::rustc-env=SLIMGUARD_SONAME={soname}");
    Ok(())
}

/// The names of libc's that the archive has a function for, with commas between them.
fn wrappers_in(archive: &[u8]) -> String {
    let symbols = archive.split(|&byte| byte == 0).filter_map(|text| str::from_utf8(text).ok());
    let names = symbols.filter_map(|symbol| symbol.strip_prefix("slimguard_wrapper_"));
    Vec::from_iter(BTreeSet::from_iter(names)).join(",")
}

/// The manifest of the nested build. It has cargo run this script again when a source changes.
fn manifest() -> Result<String> {
    let mut sources = String::new();
    for (package, links) in [("slimguard", "SLIMGUARD_0_2"), ("slimguard-c", "SLIMGUARD_C")] {
        let folder = env::var(format!("DEP_{links}_SOURCE"))?;
        for part in ["Cargo.toml", "build.rs", "src"] {
            println!("cargo::rerun-if-changed={folder}/{part}");
        }
        let quoted = folder.replace('\\', "\\\\").replace('"', "\\\"");
        sources += &format!("{package} = {{ path = \"{quoted}\" }}\n");
    }
    // Published packages name each other by version, and the patch leads those names to the same folders.
    let start = fs::read_to_string("library/workspace.toml")?;
    Ok(format!("{start}\n[dependencies]\n{sources}\n[patch.crates-io]\n{sources}"))
}

/// The user's flags and linker, and the flags of an installed library, in cargo's encoding.
fn compiler_flags(soname: &str) -> Result<String> {
    let given = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let joined = given.replace("-C\x1f", "-C").replace("-Z\x1f", "-Z");
    let suits = |flag: &&str| !NOT_FOR_THE_LIBRARY.iter().any(|word| flag.contains(word));
    let mut flags: Vec<_> = joined.split_terminator('\x1f').filter(suits).map(Into::into).collect();
    flags.extend(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    flags.push("-Ctarget-feature=-crt-static".into());
    let for_linker = format!("-Wl,-soname,{soname} {}", env::var("DEP_SLIMGUARD_C_LINK_FLAGS")?);
    flags.extend(for_linker.split(' ').map(|flag| format!("-Clink-arg={flag}")));
    Ok(flags.join("\x1f"))
}

fn run(command: &mut Command) -> Result {
    match command.stdout(io::stderr()).status()?.success() {
        true => Ok(()),
        false => Err(format!("the allocator library failed to build: {command:?}").into()),
    }
}
