//! Puts a profile in its file, whole or not at all. Nothing stays open in between.

use core::ffi::CStr;
use core::fmt::{self, Write};

use super::format::{self, Snapshot};
use super::origin::{self, ORIGIN, Path, STARTED, directory_of};
use crate::log;
use crate::os::bytes::Bytes;
use crate::os::file::{self, Descriptor};
use crate::os::window::Window;
use crate::os::{identity, precautions};
use crate::startup;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::Errno;

const BUFFER_BYTES: usize = 32 << 10;
const TOO_LONG: Errno = Errno(libc::ENAMETOOLONG);

/// Whether writing has been kept from killing the program, which start-up does if `profile` is on.
static IS_PROTECTED: AtomicBool = AtomicBool::new(false);

/// The `profile_file` option.
pub(super) fn template() -> Option<&'static [u8]> {
    startup::process()?.profile_file()
}

/// A process that starts without a profile makes no system call for it.
#[inline(never)]
pub(super) fn start(is_on: bool) {
    IS_PROTECTED.store(is_on, Relaxed);
    origin::remember(is_on);
}

fn terminated<'a>(path: &'a mut Path, suffix: fmt::Arguments) -> Result<&'a CStr, Errno> {
    write!(path, "{suffix}\0").map_err(|_| TOO_LONG)?;
    CStr::from_bytes_until_nul(path.get()).map_err(|_| TOO_LONG)
}

/// The name of this process's file.
#[inline(never)]
fn name() -> Result<Path, Errno> {
    let (template, origin) = template().zip(ORIGIN.get()).ok_or(Errno(libc::EINVAL))?;
    // A child that was made without the fork handlers still has its parent's number.
    identity::start();
    let (mut path, pid) = (Path::new(), identity::process_id());
    let absolute = path.push(directory_of(template));
    absolute.and_then(|()| log::expand(&mut path, template, pid)).map_err(|_| TOO_LONG)?;
    if pid != origin.pid && !template.windows(2).any(|pair| pair == b"%p") {
        write!(path, ".{pid}").map_err(|_| TOO_LONG)?;
    }
    let mut copy = path;
    let plain = terminated(&mut copy, format_args!(""))?;
    // Renaming would replace a device, a pipe or a link, and not write to it.
    let found = Descriptor::open(plain, libc::O_PATH | libc::O_NOFOLLOW);
    match found.map(|found| (found.is_regular(), found.close()).0) {
        Ok(false) => return Err(Errno(libc::EEXIST)),
        Ok(true) if is_of_later_instance(plain) == Some(true) => {
            path.push(b".1").map_err(|_| TOO_LONG)?;
        }
        _ => {}
    }
    Ok(path)
}

/// A Rust program that has this crate, and runs with the library preloaded, has two allocators.
/// Its own starts later and has most of the blocks, so that one keeps the name.
fn is_of_later_instance(path: &CStr) -> Option<bool> {
    let (mut ours, mut theirs) = (Bytes::<64>::new(), [0; 64]);
    format::write_start(&mut ours).ok()?;
    file::read_start(path, &mut theirs).ok()?;
    let started = theirs.strip_prefix(ours.get())?.split(|&byte| byte == b'\n').next()?;
    Some(str::from_utf8(started).ok()?.parse::<u64>().ok()? > STARTED.load(Relaxed))
}

pub(super) fn save(snapshot: fn() -> Result<Snapshot, Errno>) -> Result<(), Errno> {
    if template().is_some() && !IS_PROTECTED.swap(true, Relaxed) {
        precautions::before_system_calls();
    }
    let mut path = name()?;
    let (snapshot, mut draft) = (snapshot()?, path);
    let draft = terminated(&mut draft, format_args!(".{}.tmp", identity::process_id()))?;
    let path = terminated(&mut path, format_args!(""))?;
    let bytes = Window::private(BUFFER_BYTES).ok_or(Errno(libc::ENOMEM))?;
    // A new file, since someone else may have put a link under this name.
    let _ = file::remove(draft);
    let descriptor = Descriptor::open(draft, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL)?;
    let mut out = Buffered { descriptor, bytes, len: 0, error: Errno(libc::EIO) };
    let written = snapshot.write(&mut out).and_then(|()| out.flush()).map_err(|_| out.error);
    descriptor.close();
    written.and_then(|()| file::rename(draft, path)).inspect_err(|_| _ = file::remove(draft))
}

struct Buffered {
    descriptor: Descriptor,
    bytes: Window,
    len: usize,
    /// Why writing failed, if it did.
    error: Errno,
}

impl Buffered {
    fn flush(&mut self) -> fmt::Result {
        let result = self.descriptor.write_all(self.bytes.get(..self.len).unwrap_or_default());
        self.len = 0;
        result.map_err(|error| self.error = error).map_err(|()| fmt::Error)
    }
}

impl Write for Buffered {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.len + text.len() > BUFFER_BYTES {
            self.flush()?;
        }
        let room = self.bytes.get_mut(self.len..self.len + text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}
