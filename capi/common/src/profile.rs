//! The heap profile.

use core::ffi::c_int;

use allocator::{profile, raw};
use libc::FILE;

use allocator::c_library::stream::Stream;

/// Writes the heap profile as it is now, for `slimguard show`. Returns 0, EINVAL if `stream` is
/// NULL, or EIO if the stream fails or there is no memory.
///
/// # Safety
/// `stream` is open for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_profile_write(stream: *mut FILE) -> c_int {
    // SAFETY: the contract is the same.
    let Some(mut stream) = (unsafe { Stream::new(stream) }) else { return libc::EINVAL };
    raw::start();
    profile::write(&mut stream).map_or(libc::EIO, |()| 0)
}

/// Replaces the file that the `profile_file` option names with the heap profile as it is now.
///
/// Returns 0, EINVAL if the option is empty, EEXIST if it names something other than a regular
/// file, or the error that the system gave. After an error, an earlier file is as it was.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_profile_save() -> c_int {
    raw::start();
    profile::save().map_or_else(profile::Error::raw_os_error, |()| 0)
}
