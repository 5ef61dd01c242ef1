//! Chooses and opens the trace file of a process, without harming that of another process or of
//! the program that ran before `exec`.

use core::ffi::CStr;
use core::fmt::{self, Write};

use super::format::{self, HEADER_BYTES};
use crate::log;
use crate::os::bytes::Bytes;
use crate::os::file::{self, Descriptor};
use crate::os::{clock, identity, sandbox};
use crate::sys::Errno;

const PATH_BYTES: usize = 1024;
const TOO_LONG: Errno = Errno(libc::ENAMETOOLONG);

pub(super) type Path = Bytes<PATH_BYTES>;

/// Appends `name`, after the working directory if it is relative.
#[inline(never)]
pub(super) fn absolute(path: &mut Path, name: &[u8]) -> fmt::Result {
    if !name.starts_with(b"/")
        && let Some(directory) = file::working_directory(&mut [0; PATH_BYTES])
    {
        path.push(directory)?;
        path.push(b"/")?;
    }
    path.push(name)
}

fn with_suffix(path: &Path, suffix: fmt::Arguments) -> Result<Path, Errno> {
    let mut longer = *path;
    longer.write_fmt(suffix).map(|()| longer).map_err(|_| TOO_LONG)
}

fn with_nul<T>(path: &Path, work: impl FnOnce(&CStr) -> Result<T, Errno>) -> Result<T, Errno> {
    let path = with_suffix(path, format_args!("\0"))?;
    work(CStr::from_bytes_until_nul(path.get()).map_err(|_| TOO_LONG)?)
}

fn open_high(path: &Path, flags: i32) -> Result<Descriptor, Errno> {
    let low = with_nul(path, |path| Descriptor::open(path, flags | libc::O_APPEND))?;
    Ok(low.duplicate_high().inspect(|_| low.close()).unwrap_or(low))
}

/// Mapping a file takes the right to read it, but a pipe must not have us as a reader.
pub(super) fn reopen(path: &Path) -> Result<Descriptor, Errno> {
    let special = with_nul(path, file::is_regular) == Ok(false);
    open_high(path, if special { libc::O_WRONLY } else { libc::O_RDWR | libc::O_CREAT })
}

/// Opens an empty file for this process, and leaves its name in `path`.
pub(super) fn open(path: &mut Path, template: &[u8], forked: bool) -> Result<Descriptor, Errno> {
    let pid = identity::process_id();
    log::expand(path, template, pid).map_err(|_| TOO_LONG)?;
    if !sandbox::allows(&[libc::SYS_openat, libc::SYS_fstat, libc::SYS_flock, libc::SYS_ftruncate])
    {
        return Err(sandbox::FORBIDDEN);
    }
    let regular = with_nul(path, file::is_regular) != Ok(false);
    let own = with_suffix(path, format_args!(".{pid}"))?;
    let shared = !template.windows(2).any(|pair| pair == b"%p");
    if !(shared && (forked || written_here(&own).is_some())) {
        match claim(path) {
            Err(Errno(libc::EBUSY)) => {}
            result => return result,
        }
    }
    // The name is another process's. There is no other to derive from that of a pipe or device.
    if !regular {
        return Err(Errno(libc::EBUSY));
    }
    *path = own;
    claim(path)
}

fn claim(path: &Path) -> Result<Descriptor, Errno> {
    if written_here(path) == Some(true) {
        keep_earlier_program(path)?;
    }
    let descriptor = reopen(path)?;
    // The lock lasts while the file is open or mapped. Emptying a mapped file would be fatal.
    if descriptor.try_lock() == Err(Errno(libc::EWOULDBLOCK)) {
        descriptor.close();
        return Err(Errno(libc::EBUSY));
    }
    let _ = descriptor.truncate(0);
    Ok(descriptor)
}

/// If this very process wrote the file, before an `exec`: whether it has any records.
fn written_here(path: &Path) -> Option<bool> {
    if with_nul(path, file::is_regular) != Ok(true) {
        return None;
    }
    let mut start = [0; HEADER_BYTES + 1];
    let len = with_nul(path, |path| file::read_start(path, &mut start)).ok()?;
    let time = u64::from_le_bytes(*start[..HEADER_BYTES].last_chunk()?);
    // A pid alone won't do: in a container, each run has the same.
    let ours = start[..HEADER_BYTES] == format::header(identity::process_id(), time)
        && clock::process_start().is_none_or(|born| time >= born);
    ours.then_some(len > HEADER_BYTES)
}

fn keep_earlier_program(path: &Path) -> Result<(), Errno> {
    for number in 1.. {
        let kept = with_suffix(path, format_args!(".exec{number}"))?;
        if written_here(&kept).is_none() {
            return with_nul(path, |from| with_nul(&kept, |to| file::rename(from, to)));
        }
    }
    Ok(())
}
