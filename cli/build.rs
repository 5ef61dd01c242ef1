//! Builds the C libraries so that the command can embed them.
//!
//! Stable cargo can't depend on another package's `cdylib`, so a nested cargo builds it. `library/`
//! holds links to the sources, which `cargo package` turns into copies: the same steps therefore
//! serve a checkout, a git install and a published crate. The manifests there have other names
//! because cargo leaves any folder with a `Cargo.toml` out of a package.

use std::collections::BTreeSet;
use std::error::Error;
use std::os::unix::fs::symlink;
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
    let (sources, workspace) = (out.join("sources"), out.join("workspace"));
    let library = env::current_dir()?.join("library");
    link_package(&library, &sources)?;
    fs::create_dir_all(&workspace)?;
    fs::write(workspace.join("Cargo.toml"), fs::read(library.join("workspace.toml"))?)?;
    // The first is a published crate's lock file, the second a checkout's. Cargo downloads only if
    // the outer build ignored that file, and so has other versions.
    if let Some(lock) = ["Cargo.lock", "../Cargo.lock"].into_iter().find(|l| Path::new(l).exists())
    {
        println!("cargo::rerun-if-changed={lock}");
        fs::write(workspace.join("Cargo.lock"), fs::read(lock)?)?;
    }

    let soname = concat!("libslimguard.so.", env!("CARGO_PKG_VERSION_MAJOR"));
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--release", "--target", &target]);
    cargo.args(["--package", "slimguard-capi", "--package", "slimguard-archive"]);
    cargo.arg("--manifest-path").arg(workspace.join("Cargo.toml"));
    // Sharing the outer build's folders would deadlock on their locks.
    cargo.envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|key| (key, out.join("target"))));
    // Clippy and coverage tools come as wrappers.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("RUSTC_WRAPPER");
    run(cargo.env("CARGO_ENCODED_RUSTFLAGS", compiler_flags(soname)?))?;

    let built = out.join("target").join(&target).join("release");
    let wrappers = wrappers_in(&fs::read(built.join("libslimguard.a"))?);
    for object in ["library/keep.rs", "library/copies.rs"] {
        let mut rustc = Command::new(env::var("RUSTC")?);
        rustc.args(["--edition=2024", "--crate-type=lib", "--emit=obj", "--target", &target]);
        run(rustc.arg(object).arg("--out-dir").arg(&built).env("WRAPPERS", &wrappers))?;
    }
    println!("cargo::rustc-env=SLIMGUARD_BUILT={}", built.display());
    println!("cargo::rustc-env=SLIMGUARD_SONAME={soname}");
    Ok(())
}

/// The names of libc's that the archive has a function for, with commas between them.
fn wrappers_in(archive: &[u8]) -> String {
    let symbols = archive.split(|&byte| byte == 0).filter_map(|text| str::from_utf8(text).ok());
    let names = symbols.filter_map(|symbol| symbol.strip_prefix("slimguard_wrapper_"));
    Vec::from_iter(BTreeSet::from_iter(names)).join(",")
}

/// Makes `to` a folder of links to what `from` has, with the manifests under their real name.
fn link_package(from: &Path, to: &Path) -> Result {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let (source, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        match name.to_str() {
            Some("capi" | "archive") => link_package(&source, &to.join(name))?,
            Some("manifest.toml") => symlink(source, to.join("Cargo.toml"))?,
            _ => symlink(source, to.join(name))?,
        }
    }
    Ok(())
}

/// The user's flags and linker, and the flags of an installed library, in cargo's encoding.
fn compiler_flags(soname: &str) -> Result<String> {
    let given = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let joined = given.replace("-C\x1f", "-C").replace("-Z\x1f", "-Z");
    let suits = |flag: &&str| !NOT_FOR_THE_LIBRARY.iter().any(|word| flag.contains(word));
    let mut flags: Vec<_> = joined.split_terminator('\x1f').filter(suits).map(Into::into).collect();
    flags.extend(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    flags.push("-Ctarget-feature=-crt-static".into());
    flags.push(format!("-Clink-arg=-Wl,-soname,{soname}"));
    Ok(flags.join("\x1f"))
}

fn run(command: &mut Command) -> Result {
    match command.stdout(io::stderr()).status()?.success() {
        true => Ok(()),
        false => Err(format!("the allocator library failed to build: {command:?}").into()),
    }
}
