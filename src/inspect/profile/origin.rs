//! The process as it started, before it could change its directory or fork.

use crate::os::bytes::Bytes;
use crate::os::{clock, file, identity};
use crate::sync::{AtomicU64, Relaxed};
use crate::sys::SetOnce;

const PATH_BYTES: usize = 1024;

pub(super) type Path = Bytes<PATH_BYTES>;

#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// With a final slash, or empty if it is unknown.
    directory: Path,
    pub(super) pid: u32,
}

pub(super) static ORIGIN: SetOnce<Origin> = SetOnce::new();
/// When this instance of the allocator started, in nanoseconds since the Unix epoch.
pub(super) static STARTED: AtomicU64 = AtomicU64::new(0);

pub(super) fn remember(with_directory: bool) {
    STARTED.store(clock::calendar(), Relaxed);
    let mut directory = Path::new();
    if with_directory && let Some(path) = file::working_directory(&mut [0; PATH_BYTES / 4 * 3]) {
        let _ = directory.push(path).and_then(|()| directory.push(b"/"));
    }
    ORIGIN.set(Origin { directory, pid: identity::process_id() });
}

/// What goes before a path to make it absolute, as far as that is known.
pub(super) fn directory_of(path: &[u8]) -> &'static [u8] {
    ORIGIN.get().filter(|_| !path.starts_with(b"/")).map_or(&[], |origin| origin.directory.get())
}
