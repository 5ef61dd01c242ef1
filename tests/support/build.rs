//! Nested builds. Each product is made once in a test process, however many tests ask for it.

use super::setting;
use std::collections::BTreeMap;
use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// `libslimguard.so`, built for release from the current sources.
pub fn library() -> PathBuf {
    c_library("slimguard-capi", "libslimguard.so", &[])
}

/// `libslimguard.a`, built for release from the current sources.
pub fn static_library() -> PathBuf {
    c_library("slimguard-archive", "libslimguard.a", &[])
}

/// The shared library with other default options. Optimising it would take long, and show nothing more.
pub fn library_with_defaults(options: &str) -> PathBuf {
    let variables =
        [("SLIMGUARD_DEFAULT_OPTIONS", options), ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")];
    c_library("slimguard-capi", "libslimguard.so", &variables)
}

fn c_library(package: &str, file: &str, variables: &[(&str, &str)]) -> PathBuf {
    let folder = once(&unique(package, variables), |folder| {
        let features = setting("FEATURES").unwrap_or_default();
        let _lock = lock("library");
        let mut cargo = cargo(root(), "library");
        cargo.args(["--package", package, "--features", &features]);
        succeed(cargo.envs(variables.iter().copied()));
        fs::create_dir_all(folder).unwrap();
        publish(&folder.join(file), |to| copy(&products("library").join(file), to));
    });
    folder.join(file)
}

/// The program built from the C or C++ file `tests/fixtures/<source>`.
pub fn fixture(source: &str) -> PathBuf {
    fixture_with(source, &[])
}

/// As [`fixture`], with more arguments for the compiler, such as `-shared` or a library.
pub fn fixture_with(source: &str, flags: &[&str]) -> PathBuf {
    once(&unique(source, flags), |program| {
        publish(program, |to| {
            let mut compiler = compiler(source);
            // Without these the compiler deletes the very calls and mistakes under test.
            compiler.args(["-O0", "-fno-builtin", "-U_FORTIFY_SOURCE"]);
            compiler.args(["-g", "-fPIC", "-rdynamic", "-pthread", "-Wall", "-Wextra", "-Werror"]);
            succeed(compiler.args(flags).arg("-ldl").arg("-o").arg(to));
        });
    })
}

/// As [`fixture`], linked to the shared library so that it can call `slimguard_*` functions.
pub fn linked_fixture(source: &str) -> PathBuf {
    fixture_with(source, &[library().to_str().unwrap()])
}

/// The target's compiler, given `tests/fixtures/<source>` and the folder of `slimguard.h`.
pub fn compiler(source: &str) -> Command {
    let (variable, usual, standard) = match source.ends_with(".c") {
        true => ("CC", "cc", "-std=gnu11"),
        false => ("CXX", "c++", "-std=gnu++17"),
    };
    let mut compiler = Command::new(setting(variable).unwrap_or(usual.into()));
    compiler.arg(standard).arg("-I").arg(root().join("capi/include"));
    compiler.arg(root().join("tests/fixtures").join(source));
    compiler
}

/// `tests/fixtures/rust/<name>.rs`, built with LTO against `slimguard` and `libc`.
/// It is a `cdylib` if the name ends in `plugin`, and otherwise a program.
pub fn rust_fixture(name: &str) -> PathBuf {
    rust_product("tests/fixtures/rust", name, "lto = true")
}

/// `examples/<name>.rs`, built without optimisation, as `cargo run --example` builds it.
pub fn rust_example(name: &str) -> PathBuf {
    rust_product("examples", name, "opt-level = 0")
}

fn rust_product(folder: &str, name: &str, profile: &str) -> PathBuf {
    once(&format!("rust-{name}"), |product| {
        let _lock = lock("rust");
        let (kind, file) = match name.ends_with("plugin") {
            true => ("cdylib", format!("lib{name}.so")),
            false => ("bin", name.to_owned()),
        };
        let package = workshop().join("rust-package");
        let source = root().join(format!("{folder}/{name}.rs"));
        let features = Vec::from_iter(setting("FEATURES"));
        let manifest = format!(
            "[workspace]\n\
             [package]\nname = 'fixtures'\nedition = '2024'\n\
             [dependencies]\n\
             slimguard = {{ path = {root:?}, features = {features:?} }}\n\
             libc = {{ version = '0.2', default-features = false }}\n\
             [[example]]\nname = {name:?}\npath = {source:?}\ncrate-type = [{kind:?}]\n\
             [profile.release]\npanic = 'abort'\n{profile}\n",
            root = root(),
        );
        fs::create_dir_all(&package).unwrap();
        fs::write(package.join("Cargo.toml"), manifest).unwrap();
        copy(&root().join("Cargo.lock"), &package.join("Cargo.lock"));
        succeed(cargo(&package, "rust").args(["--offline", "--example", name]));
        publish(product, |to| copy(&products("rust").join("examples").join(file), to));
    })
}

/// An empty folder for the files of one test.
pub fn scratch(name: &str) -> PathBuf {
    let folder = workshop().join("scratch").join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Runs a tool of the host, which must succeed, and gives what it printed.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn workshop() -> PathBuf {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(setting("TARGET").unwrap_or("host".into()));
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// A release build in a target folder of its own, because the outer cargo may hold the usual one.
fn cargo(package: &Path, name: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(package).args(["build", "--release", "--quiet", "--target-dir"]);
    cargo.arg(workshop().join(format!("{name}-target")));
    if let Some(target) = setting("TARGET") {
        cargo.args(["--target", &target]);
    }
    cargo
}

fn products(name: &str) -> PathBuf {
    let target = setting("TARGET").unwrap_or_default();
    workshop().join(format!("{name}-target")).join(target).join("release")
}

/// Keeps other threads and processes out of a target folder until its product is copied away.
fn lock(name: &str) -> fs::File {
    let file = fs::File::create(workshop().join(format!("{name}.lock"))).unwrap();
    // SAFETY: `file` owns the descriptor.
    assert_eq!(unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) }, 0);
    file
}

fn once(name: &str, make: impl FnOnce(&Path)) -> PathBuf {
    static MADE: Mutex<BTreeMap<String, &OnceLock<()>>> = Mutex::new(BTreeMap::new());
    let made =
        *MADE.lock().unwrap().entry(name.into()).or_insert_with(|| Box::leak(Box::default()));
    let path = workshop().join(name);
    made.get_or_init(|| make(&path));
    path
}

fn unique(name: &str, variant: impl std::hash::Hash) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(variant);
    format!("{}-{:08x}", name.replace(['.', '/'], "_"), hash as u32)
}

/// Replaces `path` in one step, because another test process may be running the old file.
fn publish(path: &Path, write: impl FnOnce(&Path)) {
    let draft = path.with_extension(format!("draft{}", std::process::id()));
    write(&draft);
    fs::rename(draft, path).unwrap();
}

/// Copies in another process. A descriptor of ours would leak into the child that another test is
/// just forking, and running the copy would then fail with `ETXTBSY`.
pub fn copy(from: &Path, to: &Path) {
    succeed(Command::new("cp").arg(from).arg(to));
}
