//! The embedded library, and unpacking it for preloading.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::{os, preload};

pub static SHARED: &[u8] = include_bytes!(concat!(env!("SLIMGUARD_BUILT"), "/libshared.so"));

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

/// Unpacks the shared library where only this user can change it. It stays there, because the
/// program's descendants may load it long after we exit.
pub fn unpack() -> Result<PathBuf> {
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
        match unpack_in(&place) {
            Ok(library) => return Ok(library),
            Err(error) => reasons += &format!("\n    {}: {error:#}", place.display()),
        }
    }
    bail!("no safe place for the library; set XDG_CACHE_HOME to a folder of your own{reasons}")
}

fn unpack_in(place: &Path) -> Result<PathBuf> {
    let mut hash = DefaultHasher::new();
    hash.write(SHARED);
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
    let library = folder.join("libslimguard.so");
    let ours = |s: fs::Metadata| s.is_file() && s.uid() == user && s.mode() & 0o022 == 0;
    if !(library.symlink_metadata().is_ok_and(ours)
        && fs::read(&library).is_ok_and(|bytes| bytes == SHARED))
    {
        replace(&library, SHARED, 0o755)?;
    }
    // A file system mounted `noexec` would otherwise leave the program on glibc's allocator.
    preload::check_replaces_malloc(&library)?;
    Ok(library)
}
