//! The embedded libraries, and unpacking one for preloading.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::{os, preload};

pub struct Library {
    pub name: &'static str,
    pub bytes: &'static [u8],
}

pub static SHARED: Library = Library {
    name: "libslimguard.so",
    bytes: include_bytes!(concat!(env!("SLIMGUARD_BUILT"), "/libshared.so")),
};
/// The same, with checks of the functions that only read, and notes of the programs that are started.
pub static CHECKING: Library = Library {
    name: "libslimguard-check.so",
    bytes: include_bytes!(concat!(env!("SLIMGUARD_BUILT"), "/libchecking.so")),
};

/// Renames the file into place, so that programs which have the old one mapped are unharmed.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let folder = path.parent().context("it has no folder")?;
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(path)?;
    Ok(())
}

/// Unpacks a library where only this user can change it. It stays there, because the
/// program's descendants may load it long after we exit.
pub fn unpack(library: &Library) -> Result<PathBuf> {
    let from = |variable, rest| {
        let base = PathBuf::from(env::var_os(variable)?);
        base.is_absolute().then(|| base.join(rest))
    };
    let places = [
        from("XDG_CACHE_HOME", "slimguard"),
        from("HOME", ".cache/slimguard"),
        Some(env::temp_dir().join(format!("slimguard-{}", os::identity().0))),
    ];
    let mut reasons = String::new();
    for place in places.into_iter().flatten() {
        match unpack_in(&place, library) {
            Ok(library) => return Ok(library),
            Err(error) => reasons += &format!("\n    {}: {error:#}", place.display()),
        }
    }
    bail!("no safe place for the library; set XDG_CACHE_HOME to a folder of your own{reasons}")
}

fn unpack_in(place: &Path, &Library { name, bytes }: &Library) -> Result<PathBuf> {
    let mut hash = DefaultHasher::new();
    hash.write(bytes);
    let folder = place.join(format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), hash.finish()));
    DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
    let folder = folder.canonicalize()?;
    let user = os::identity().0;
    for ancestor in folder.ancestors() {
        let status = ancestor.metadata()?;
        let sticky = status.mode() & 0o1000 != 0 && ancestor != folder;
        let private = [0, user].contains(&status.uid()) && (status.mode() & 0o022 == 0 || sticky);
        ensure!(private, "other users can write to {}", ancestor.display());
    }
    let library = folder.join(name);
    let ours = |s: fs::Metadata| s.is_file() && s.uid() == user && s.mode() & 0o022 == 0;
    if !(library.symlink_metadata().is_ok_and(ours)
        && fs::read(&library).is_ok_and(|found| found == bytes))
    {
        replace(&library, bytes, 0o755)?;
    }
    // A file system mounted `noexec` would otherwise leave the program on glibc's allocator.
    preload::check_replaces_malloc(&library)?;
    Ok(library)
}
