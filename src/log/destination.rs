//! Where messages go: standard error, or the file of the `log` option.
//!
//! Daemons close descriptors that they don't know and then reuse the numbers, and a report gives
//! away addresses. So a descriptor of ours is written to only while it still has our file open.
//! Standard error is the program's to redirect, so what goes there depends on its [reader](super::audience).

use core::ffi::CStr;
use core::fmt::{self, Write};

use crate::escaped::Escaped;
use crate::os::bytes::Bytes;
use crate::os::file::{self, Descriptor};
use crate::os::identity;
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, Relaxed};
use crate::sys::{Errno, SetOnce};

const PATH_BYTES: usize = 1024;

/// The log's file, as it was named at start-up.
#[derive(Clone, Copy)]
struct Location {
    /// What a relative path is relative to, with a final slash.
    directory: Bytes<PATH_BYTES>,
    template: &'static [u8],
}

/// A descriptor of our own, and the file that it had open.
struct Kept {
    /// Zero is none, since ours have high numbers.
    number: AtomicU32,
    fingerprint: AtomicU64,
}

static LOCATION: SetOnce<Location> = SetOnce::new();
/// The log's file if there is a `LOCATION`. Otherwise a copy of standard error, or none.
static KEPT: Kept = Kept { number: AtomicU32::new(0), fingerprint: AtomicU64::new(0) };

impl Location {
    fn new(template: &'static [u8]) -> Self {
        let mut directory = Bytes::new();
        if !template.starts_with(b"/")
            && let Some(path) = file::working_directory(&mut [0; PATH_BYTES / 4 * 3])
        {
            let _ = directory.push(path).and_then(|()| directory.push(b"/"));
        }
        Self { directory, template }
    }

    #[inline(never)]
    fn open(&self) -> Result<Descriptor, Errno> {
        let mut path = self.directory;
        let too_long = Errno(libc::ENAMETOOLONG);
        expand(&mut path, self.template, identity::process_id()).map_err(|_| too_long)?;
        path.push(&[0]).map_err(|_| too_long)?;
        let path = CStr::from_bytes_until_nul(path.get()).map_err(|_| too_long)?;
        Descriptor::open(path, libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND)
    }
}

/// Appends `template` with the pid for each `%p`.
pub(crate) fn expand<const N: usize>(
    path: &mut Bytes<N>,
    mut template: &[u8],
    pid: u32,
) -> fmt::Result {
    loop {
        template = match template {
            [b'%', b'p', rest @ ..] => write!(path, "{pid}").map(|()| rest)?,
            [byte, rest @ ..] => path.push(&[*byte]).map(|()| rest)?,
            [] => return Ok(()),
        };
    }
}

impl Kept {
    fn keep_duplicate(&self, file: Descriptor) {
        if let Some(copy) = file.duplicate_high() {
            self.fingerprint.store(copy.fingerprint().unwrap_or(0), Relaxed);
            self.number.store(copy.0, Relaxed);
        }
    }

    /// The descriptor, unless the program has closed or reused it.
    fn get(&self) -> Option<Descriptor> {
        let file = Some(Descriptor(self.number.load(Relaxed))).filter(|file| file.0 != 0)?;
        match file.fingerprint() {
            Ok(found) => (found == self.fingerprint.load(Relaxed)).then_some(file),
            Err(Errno(libc::EBADF)) => None,
            // A sandbox is in the way.
            Err(_) => (LOCATION.get().is_none() || file.is_write_only()).then_some(file),
        }
    }

    fn close(&self) {
        if let Some(file) = self.get() {
            file.close();
        }
        self.number.store(0, Relaxed);
    }
}

pub(super) fn keep_standard_error() {
    KEPT.keep_duplicate(Descriptor::STANDARD_ERROR);
}

#[inline(never)]
pub(super) fn open_file(template: &'static [u8]) -> Result<(), Errno> {
    let location = Location::new(template);
    let file = location.open()?;
    KEPT.keep_duplicate(file);
    file.close();
    LOCATION.set(location);
    Ok(())
}

/// Gives up our descriptor, before this code is unloaded.
pub(crate) fn close_log() {
    KEPT.close();
}

/// Moves to the child's own file. If it can't be opened, the child shares its parent's.
pub(crate) fn after_fork_in_child() {
    if let Some(location) = LOCATION.get()
        && location.template.windows(2).any(|pair| pair == b"%p")
        && let Ok(file) = location.open()
    {
        KEPT.close();
        KEPT.keep_duplicate(file);
        file.close();
    }
}

pub(super) fn has_file() -> bool {
    LOCATION.get().is_some()
}

pub(super) fn write(bytes: &[u8]) {
    if bytes.is_empty() {
        return;
    }
    let location = LOCATION.get();
    if location.is_none() && Descriptor::STANDARD_ERROR.write_all(bytes) != Err(Errno(libc::EBADF))
    {
        return;
    }
    let mut written = Ok(());
    if let Some(file) = KEPT.get() {
        written = file.write_all(bytes);
    } else if let Some(Ok(file)) = location.map(Location::open) {
        written = file.write_all(bytes);
        file.close();
    }
    if let (Some(location), Err(error)) = (location, written) {
        complain_once(location.template, error);
    }
}

#[cold]
#[inline(never)]
fn complain_once(template: &[u8], error: Errno) {
    static COMPLAINED: AtomicBool = AtomicBool::new(false);
    if !COMPLAINED.swap(true, Relaxed) {
        let (path, reason, number) = (Escaped(template), error.reason(), error.0);
        let mut line = Bytes::<1200>::new();
        let _ = writeln!(line, "slimguard: can't write log \"{path}\": {reason} (errno {number})");
        let _ = Descriptor::STANDARD_ERROR.write_all(line.get());
    }
}

#[test]
fn each_percent_p_becomes_the_pid() {
    let mut path = Bytes::<16>::new();
    assert_eq!(expand(&mut path, b"%p/%%p.%d%", 42), Ok(()));
    assert_eq!(path.get(), b"42/%42.%d%");
    assert!(expand(&mut path, b"%p%p%p%p", 42).is_err());
}
