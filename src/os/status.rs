//! What the kernel knows of a file: its identity, its kind, and who may use it.

use super::bytes::Bytes;
use super::file::Descriptor;
use crate::sys::syscall;

#[derive(Clone, Copy)]
pub(crate) struct Status(libc::stat);

impl Status {
    fn at(directory: i32, path: &[u8], flags: i32) -> Option<Self> {
        let mut name = Bytes::<1025>::new();
        name.push(path).and_then(|()| name.push(&[0])).ok()?;
        let (name, flags) =
            (name.get().as_ptr() as usize, (flags | libc::AT_NO_AUTOMOUNT) as usize);
        // SAFETY: zeros are a `stat`, and the kernel reads the name and writes no more than one.
        unsafe {
            let mut status: libc::stat = core::mem::zeroed();
            let arguments = [directory as usize, name, &raw mut status as usize, flags, 0, 0];
            syscall(libc::SYS_newfstatat, arguments).ok().map(|_| Self(status))
        }
    }

    /// Of the file that `path` leads to.
    pub(crate) fn of(path: &[u8]) -> Option<Self> {
        Self::at(libc::AT_FDCWD, path, 0)
    }

    /// As [`Self::of`], without following a last symbolic link.
    pub(crate) fn of_link(path: &[u8]) -> Option<Self> {
        Self::at(libc::AT_FDCWD, path, libc::AT_SYMLINK_NOFOLLOW)
    }

    pub(crate) fn of_open(file: Descriptor) -> Option<Self> {
        Self::at(file.0 as i32, b"", libc::AT_EMPTY_PATH)
    }

    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        (self.0.st_dev, self.0.st_ino) == (other.0.st_dev, other.0.st_ino)
    }

    pub(crate) fn is_regular(&self) -> bool {
        self.0.st_mode & libc::S_IFMT == libc::S_IFREG
    }

    pub(crate) fn is_link(&self) -> bool {
        self.0.st_mode & libc::S_IFMT == libc::S_IFLNK
    }

    /// Whether only root can change it. The group's bits also bound any access control list.
    pub(crate) fn is_roots_alone(&self) -> bool {
        self.0.st_uid == 0 && self.0.st_mode & (libc::S_IWGRP | libc::S_IWOTH) == 0
    }

    pub(crate) fn is_readable_by_all(&self) -> bool {
        self.0.st_mode & libc::S_IROTH != 0
    }
}
