//! Builds the C library so that the command can embed it.
//!
//! Stable cargo can't depend on another package's `cdylib`, so a nested cargo builds it. `library/`
//! holds links to the sources, which `cargo package` turns into copies: the same steps therefore
//! serve a checkout, a git install and a published crate. The manifests there have another name
//! because cargo leaves any folder with a `Cargo.toml` out of a package.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    println!("cargo::rerun-if-changed=library");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let workspace = out.join("library");
    copy_tree(Path::new("library"), &workspace)?;
    // The first is a published crate's lock file, the second a checkout's.
    if let Ok(lock) = fs::read("Cargo.lock").or_else(|_| fs::read("../Cargo.lock")) {
        fs::write(workspace.join("Cargo.lock"), lock)?;
    }
    let target = env::var("TARGET")?;
    // The outer build has normally downloaded all that is needed. If it ignored the lock file,
    // though, it has other versions than the lock file names.
    if !cargo(&workspace, &["fetch", "--offline", "--target", &target])?.output()?.status.success()
    {
        let _ = fs::remove_file(workspace.join("Cargo.lock"));
    }
    let build = ["build", "--offline", "--release", "-p", "slimguard-capi", "--target", &target];
    if !cargo(&workspace, &build)?.status()?.success() {
        return Err("the allocator library failed to build".into());
    }
    let built = workspace.join("target").join(target).join("release");
    println!("cargo::rustc-env=SLIMGUARD_BUILT={}", built.display());
    Ok(())
}

fn cargo(workspace: &Path, arguments: &[&str]) -> Result<Command> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(arguments).arg("--manifest-path").arg(workspace.join("Cargo.toml"));
    // Sharing the outer build's folders would deadlock on their locks.
    cargo.env("CARGO_TARGET_DIR", workspace.join("target"));
    cargo.env("CARGO_BUILD_BUILD_DIR", workspace.join("target"));
    // Clippy, coverage and sanitizers are meant for the command; their run-times need `malloc`.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("RUSTC_WRAPPER");
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        let target = env::var("TARGET")?.to_uppercase().replace('-', "_");
        cargo.env(format!("CARGO_TARGET_{target}_LINKER"), linker);
    }
    cargo.stdout(io::stderr());
    Ok(cargo)
}

/// Copies through links, and leaves unchanged files alone so that cargo doesn't rebuild them.
fn copy_tree(from: &Path, to: &Path) -> Result {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, name) = (entry.path(), entry.file_name());
        if source.is_dir() {
            copy_tree(&source, &to.join(name))?;
            continue;
        }
        let bytes = fs::read(&source).map_err(|e| format!("{}: {e}", source.display()))?;
        let (copy, bytes) = if name == "manifest.toml" {
            (to.join("Cargo.toml"), library_only(str::from_utf8(&bytes)?)?.into_bytes())
        } else {
            (to.join(name), bytes)
        };
        if fs::read(&copy).ok().as_ref() != Some(&bytes) {
            fs::write(copy, bytes)?;
        }
    }
    Ok(())
}

/// Drops the parts of a manifest that name files or crates which the library doesn't need.
fn library_only(manifest: &str) -> Result<String> {
    let mut manifest: toml::Table = manifest.parse()?;
    for key in ["dev-dependencies", "bench", "example", "test", "bin"] {
        manifest.remove(key);
    }
    if let Some(toml::Value::Table(targets)) = manifest.get_mut("target") {
        for target in targets.iter_mut().filter_map(|(_, target)| target.as_table_mut()) {
            target.remove("dev-dependencies");
        }
    }
    if let Some(toml::Value::Table(workspace)) = manifest.get_mut("workspace") {
        workspace.remove("default-members");
        workspace.insert("members".into(), vec!["capi"].into());
    }
    Ok(manifest.to_string())
}
