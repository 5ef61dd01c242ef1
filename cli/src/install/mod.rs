//! `slimguard install`: the libraries, and what build systems and people need to use them.

mod build_systems;
mod manual;

use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::library::{self, CHECKING, SHARED};
use crate::os::Exit;

static STATIC: &[u8] = include_bytes!(concat!(env!("SLIMGUARD_BUILT"), "/libarchive.a"));
static KEEP: &[u8] = include_bytes!(concat!(env!("SLIMGUARD_BUILT"), "/keep.o"));
static COPIES: &[u8] = include_bytes!(concat!(env!("SLIMGUARD_BUILT"), "/copies.o"));
static HEADER: &[u8] = include_bytes!(env!("SLIMGUARD_HEADER"));

const SONAME: &str = env!("SLIMGUARD_SONAME");
const SHARED_NAME: &str = concat!("libslimguard.so.", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard install --prefix ~/.local
  cc app.c $(PKG_CONFIG_PATH=~/.local/lib/pkgconfig pkg-config --cflags --libs slimguard)
  DESTDIR=/tmp/stage slimguard install --prefix /usr --libdir lib64")]
pub struct Args {
    /// The folder that gets lib/, include/ and share/man/; the variable DESTDIR stages it elsewhere
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    prefix: PathBuf,
    /// The folder for the libraries, absolute or relative to the prefix
    #[arg(long, value_name = "DIR", default_value = "lib", value_hint = clap::ValueHint::DirPath)]
    libdir: PathBuf,
}

enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Link(&'static str),
}

fn data(bytes: impl Into<Vec<u8>>) -> Content {
    Content::File { bytes: bytes.into(), mode: 0o644 }
}

/// `command` is the definition of the whole command, for its man pages.
pub fn run(args: &Args, command: clap::Command) -> Result<Exit> {
    let prefix: PathBuf = path::absolute(&args.prefix)?.components().collect();
    let lib: PathBuf = prefix.join(&args.libdir).components().collect();
    let cmake = lib.join("cmake/slimguard");
    // A link comes after its target, so that an upgrade never leaves one dangling.
    let mut files = vec![
        (lib.join(SHARED_NAME), Content::File { bytes: SHARED.bytes.into(), mode: 0o755 }),
        (lib.join(SONAME), Content::Link(SHARED_NAME)),
        (lib.join("libslimguard.so"), Content::Link(SONAME)),
        // It has the same soname, so it is kept where `ldconfig` doesn't look.
        (
            lib.join("slimguard").join(CHECKING.name),
            Content::File { bytes: CHECKING.bytes.into(), mode: 0o755 },
        ),
        (lib.join("libslimguard.a"), data(STATIC)),
        (lib.join("libslimguard-keep.a"), data(KEEP)),
        (lib.join("libslimguard-copies.so"), data(COPIES)),
        (lib.join("libslimguard-copies.a"), data("!<arch>\n")),
        (prefix.join("include/slimguard.h"), data(HEADER)),
        (lib.join("pkgconfig/slimguard.pc"), data(build_systems::pkg_config(&prefix, &lib)?)),
        (cmake.join("slimguard-config.cmake"), data(build_systems::cmake(&prefix, &lib)?)),
        (cmake.join("slimguard-config-version.cmake"), data(build_systems::cmake_version())),
    ];
    for (name, page) in manual::pages(command)? {
        files.push((prefix.join("share/man").join(name), data(page)));
    }

    let stage = env::var_os("DESTDIR").unwrap_or_default();
    let mut written = Vec::new();
    for (path, content) in files {
        let path = PathBuf::from([&stage, path.as_os_str()].join("".as_ref()));
        match content {
            Content::File { bytes, mode } => library::replace(&path, &bytes, mode),
            Content::Link(target) => replace_link(&path, target),
        }
        .with_context(|| format!("cannot write {}", path.display()))?;
        writeln!(written, "{}", path.display())?;
    }
    // Only now, so that a closed pipe can't leave half an installation.
    io::stdout().write_all(&written)?;
    Ok(Exit::SUCCESS)
}

/// Renames the link into place, so that a program that starts meanwhile finds a library.
fn replace_link(path: &Path, target: &str) -> Result<()> {
    let draft = tempfile::tempdir_in(path.parent().context("it has no folder")?)?;
    let link = draft.path().join("link");
    symlink(target, &link)?;
    Ok(fs::rename(link, path)?)
}
