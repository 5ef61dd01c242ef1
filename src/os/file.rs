//! Descriptors and paths, for the log.

use core::ffi::CStr;

use super::{Errno, syscall};

/// A descriptor. The program may close or reuse any of them at any time, so none is owned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Descriptor(pub(crate) u32);

impl Descriptor {
    pub(crate) const STANDARD_ERROR: Self = Self(2);

    /// A file that this creates is private to its owner, since reports give away addresses.
    pub(crate) fn open(path: &CStr, flags: i32) -> Result<Self, Errno> {
        let flags = (flags | libc::O_CLOEXEC | libc::O_NOCTTY) as usize;
        let arguments = [libc::AT_FDCWD as usize, path.as_ptr() as usize, flags, 0o600, 0, 0];
        // SAFETY: the kernel only reads the path.
        unsafe { syscall(libc::SYS_openat, arguments) }.map(|number| Self(number as u32))
    }

    /// A copy with a high number, out of the way of those that programs and shells count on.
    pub(crate) fn duplicate_high(self) -> Option<Self> {
        [1000, 200, 20, 3].into_iter().find_map(|lowest| {
            let arguments = [self.0 as usize, libc::F_DUPFD_CLOEXEC as usize, lowest, 0, 0, 0];
            // SAFETY: it touches no memory.
            unsafe { syscall(libc::SYS_fcntl, arguments) }.ok().map(|number| Self(number as u32))
        })
    }

    pub(crate) fn close(self) {
        // SAFETY: it touches no memory.
        let _ = unsafe { syscall(libc::SYS_close, [self.0 as usize, 0, 0, 0, 0, 0]) };
    }

    /// A number that tells the open file from others, made of its device and inode.
    pub(crate) fn fingerprint(self) -> Result<u64, Errno> {
        // SAFETY: zeros are a `stat`, and the kernel writes no more than one.
        let status = unsafe {
            let mut status: libc::stat = core::mem::zeroed();
            syscall(libc::SYS_fstat, [self.0 as usize, &raw mut status as usize, 0, 0, 0, 0])?;
            status
        };
        Ok(status.st_dev.rotate_left(40) ^ status.st_ino)
    }

    pub(crate) fn read(self, buffer: &mut [u8]) -> Result<usize, Errno> {
        let arguments = [self.0 as usize, buffer.as_mut_ptr() as usize, buffer.len(), 0, 0, 0];
        // SAFETY: the kernel writes no more than the length given.
        unsafe { syscall(libc::SYS_read, arguments) }
    }

    pub(crate) fn write_all(self, mut bytes: &[u8]) -> Result<(), Errno> {
        while !bytes.is_empty() {
            let arguments = [self.0 as usize, bytes.as_ptr() as usize, bytes.len(), 0, 0, 0];
            // SAFETY: the kernel reads no more than the length given.
            match unsafe { syscall(libc::SYS_write, arguments) } {
                Ok(0) => return Err(Errno(libc::EIO)),
                Ok(written) => bytes = bytes.get(written..).unwrap_or_default(),
                Err(Errno(libc::EINTR)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The absolute path of the working directory, if it fits.
pub(crate) fn working_directory(buffer: &mut [u8]) -> Option<&[u8]> {
    let arguments = [buffer.as_mut_ptr() as usize, buffer.len(), 0, 0, 0, 0];
    // SAFETY: the kernel writes no more than the length given.
    let len = unsafe { syscall(libc::SYS_getcwd, arguments) }.ok()?;
    buffer.get(..len.checked_sub(1)?).filter(|path| path.starts_with(b"/"))
}

/// What a symbolic link points to, if it fits.
pub(crate) fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let (start, room) = (buffer.as_mut_ptr() as usize, buffer.len());
    let arguments = [libc::AT_FDCWD as usize, path.as_ptr() as usize, start, room, 0, 0];
    // SAFETY: the kernel writes no more than the length given.
    let len = unsafe { syscall(libc::SYS_readlinkat, arguments) }.ok()?;
    buffer.get(..len).filter(|_| len < room)
}
