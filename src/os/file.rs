//! Descriptors and paths, for the log and the trace.
//!
//! Reading a file is always tried. Every other call but `write` is left out in a sandbox that may
//! kill for it, and then fails.

use core::ffi::CStr;

use super::quiet;
use super::sandbox::{self, call};
use crate::sys::{Errno, syscall};

/// A descriptor. The program may close or reuse any of them at any time, so none is owned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Descriptor(pub(crate) u32);

impl Descriptor {
    pub(crate) const STANDARD_ERROR: Self = Self(2);

    /// A file that this creates is private to its owner, since reports give away addresses.
    pub(crate) fn open(path: &CStr, flags: i32) -> Result<Self, Errno> {
        if flags & (libc::O_ACCMODE | libc::O_PATH) != 0 && !sandbox::allows(&[libc::SYS_openat]) {
            return Err(sandbox::FORBIDDEN);
        }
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
            unsafe { call(libc::SYS_fcntl, arguments) }.ok().map(|number| Self(number as u32))
        })
    }

    pub(crate) fn close(self) {
        // SAFETY: it touches no memory.
        let _ = unsafe { syscall(libc::SYS_close, [self.0 as usize, 0, 0, 0, 0, 0]) };
    }

    /// A number that tells the open file from others, made of its device and inode.
    pub(crate) fn fingerprint(self) -> Result<u64, Errno> {
        self.status().map(|status| status.st_dev.rotate_left(40) ^ status.st_ino)
    }

    /// Whether it is open for writing alone, as a socket never is. This stands in for the
    /// fingerprint in a sandbox, since it takes only calls that the heap makes too.
    pub(crate) fn is_write_only(self) -> bool {
        self.try_mapping() == Err(Errno(libc::EACCES))
    }

    /// False for most files and pipes, and for a closed descriptor. It too takes only the heap's calls.
    pub(crate) fn may_be_socket(self) -> bool {
        !matches!(self.try_mapping(), Ok(_) | Err(Errno(libc::EACCES | libc::EBADF)))
    }

    /// The mapping is writable because a TCP socket allows one that is not.
    fn try_mapping(self) -> Result<usize, Errno> {
        let (access, flags) =
            ((libc::PROT_READ | libc::PROT_WRITE) as usize, libc::MAP_PRIVATE as usize);
        // SAFETY: the kernel chooses the address, and nothing has used the mapping.
        unsafe {
            syscall(libc::SYS_mmap, [0, 1, access, flags, self.0 as usize, 0])
                .inspect(|&start| _ = syscall(libc::SYS_munmap, [start, 1, 0, 0, 0, 0]))
        }
    }

    pub(crate) fn is_socket(self) -> Result<bool, Errno> {
        self.status().map(|status| status.st_mode & libc::S_IFMT == libc::S_IFSOCK)
    }

    pub(crate) fn is_regular(self) -> bool {
        self.status().is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFREG)
    }

    fn status(self) -> Result<libc::stat, Errno> {
        // SAFETY: zeros are a `stat`, and the kernel writes no more than one.
        let status = unsafe {
            let mut status: libc::stat = core::mem::zeroed();
            call(libc::SYS_fstat, [self.0 as usize, &raw mut status as usize, 0, 0, 0, 0])?;
            status
        };
        Ok(status)
    }

    pub(crate) fn truncate(self, len: usize) -> Result<(), Errno> {
        // SAFETY: it touches no memory.
        unsafe { call(libc::SYS_ftruncate, [self.0 as usize, len, 0, 0, 0, 0]) }.map(drop)
    }

    /// Takes the file's advisory lock, unless another open file has it.
    pub(crate) fn try_lock(self) -> Result<(), Errno> {
        let operation = (libc::LOCK_EX | libc::LOCK_NB) as usize;
        // SAFETY: it touches no memory.
        unsafe { call(libc::SYS_flock, [self.0 as usize, operation, 0, 0, 0, 0]) }.map(drop)
    }

    pub(crate) fn read_at(self, buffer: &mut [u8], offset: usize) -> Result<usize, Errno> {
        let arguments = [self.0 as usize, buffer.as_mut_ptr() as usize, buffer.len(), offset, 0, 0];
        // SAFETY: the kernel writes no more than the length given.
        unsafe { syscall(libc::SYS_pread64, arguments) }
    }

    pub(crate) fn read(self, buffer: &mut [u8]) -> Result<usize, Errno> {
        let arguments = [self.0 as usize, buffer.as_mut_ptr() as usize, buffer.len(), 0, 0, 0];
        // SAFETY: the kernel writes no more than the length given.
        unsafe { syscall(libc::SYS_read, arguments) }
    }

    pub(crate) fn write_all(self, bytes: &[u8]) -> Result<(), Errno> {
        self.write_parts([bytes]).map(drop)
    }

    /// Writes all of each part, and returns the sum of their lengths.
    pub(crate) fn write_parts<'a>(
        self,
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<usize, Errno> {
        let write = |len, part: &[u8]| self.write_part(part).map(|()| len + part.len());
        quiet::without_signals(|| parts.into_iter().try_fold(0, write))
    }

    fn write_part(self, mut bytes: &[u8]) -> Result<(), Errno> {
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

impl Errno {
    /// Why a file could not be opened or written. `strerror` may allocate.
    pub(crate) fn reason(self) -> &'static str {
        match self.0 {
            libc::ENOENT | libc::ENOTDIR => "no such directory",
            libc::EACCES | libc::EPERM => "permission denied",
            libc::EISDIR => "it is a directory",
            libc::EROFS => "read-only file system",
            libc::ENAMETOOLONG => "the path is too long",
            libc::ENOSPC | libc::EDQUOT => "no space is left",
            libc::EFBIG => "the file is too large",
            libc::EPIPE => "its reader has gone",
            libc::ENOSYS => "a sandbox forbids it",
            libc::EBUSY => "another process is writing it",
            libc::ESTALE => "it has been replaced",
            _ => "failed",
        }
    }
}

/// Reads the start of a file.
pub(crate) fn read_start(path: &CStr, buffer: &mut [u8]) -> Result<usize, Errno> {
    let file = Descriptor::open(path, libc::O_RDONLY)?;
    let len = file.read(buffer);
    file.close();
    len
}

/// Whether a path leads to a regular file.
pub(crate) fn is_regular(path: &CStr) -> Result<bool, Errno> {
    let file = Descriptor::open(path, libc::O_PATH)?;
    let regular = file.is_regular();
    file.close();
    Ok(regular)
}

pub(crate) fn rename(from: &CStr, to: &CStr) -> Result<(), Errno> {
    let here = libc::AT_FDCWD as usize;
    let arguments = [here, from.as_ptr() as usize, here, to.as_ptr() as usize, 0, 0];
    // SAFETY: the kernel only reads the paths.
    unsafe { call(libc::SYS_renameat2, arguments) }.map(drop)
}

pub(crate) fn remove(path: &CStr) -> Result<(), Errno> {
    let arguments = [libc::AT_FDCWD as usize, path.as_ptr() as usize, 0, 0, 0, 0];
    // SAFETY: the kernel only reads the path.
    unsafe { call(libc::SYS_unlinkat, arguments) }.map(drop)
}

/// The absolute path of the working directory, if it fits.
pub(crate) fn working_directory(buffer: &mut [u8]) -> Option<&[u8]> {
    let arguments = [buffer.as_mut_ptr() as usize, buffer.len(), 0, 0, 0, 0];
    // SAFETY: the kernel writes no more than the length given.
    let len = unsafe { call(libc::SYS_getcwd, arguments) }.ok()?;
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
