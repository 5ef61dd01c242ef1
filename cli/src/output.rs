//! Files that a command writes once its program has run.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A file that is opened before the run, so that a bad path wastes none, and changed only after it,
/// so that a failed run loses no earlier result.
pub struct Output {
    path: PathBuf,
    file: File,
    /// We made the file, and have not written it.
    is_placeholder: bool,
}

impl Output {
    pub fn open(path: &Path) -> Result<Self> {
        let is_placeholder = path.symlink_metadata().is_err();
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| cannot_write(path))?;
        Ok(Self { path: path.into(), file, is_placeholder })
    }

    /// Whether writing one would wipe out the other.
    pub fn is_same_file(&self, other: &Self) -> bool {
        let identity = |output: &Self| {
            let status = output.file.metadata().ok().filter(|status| status.is_file())?;
            Some((status.dev(), status.ino()))
        };
        identity(self).is_some() && identity(self) == identity(other)
    }

    /// Whether `path` leads to this file.
    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |status: fs::Metadata| (status.dev(), status.ino());
        path.metadata().is_ok_and(|other| {
            self.file.metadata().is_ok_and(|own| identity(own) == identity(other))
        })
    }

    pub fn write(mut self, contents: impl AsRef<[u8]>) -> Result<()> {
        let mut replace = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.write_all(contents.as_ref())
        };
        replace().with_context(|| cannot_write(&self.path))?;
        self.is_placeholder = false;
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_placeholder && self.file.metadata().is_ok_and(|status| status.len() == 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
