//! Text into a C stream or a C buffer.

use core::ffi::c_char;
use core::fmt::{self, Write};

/// A C stream that is open for writing.
pub struct Stream(*mut libc::FILE);

impl Stream {
    /// Null gives `None`.
    ///
    /// # Safety
    /// `file` is null, or open for writing for as long as the result is used.
    pub unsafe fn new(file: *mut libc::FILE) -> Option<Self> {
        (!file.is_null()).then_some(Self(file))
    }
}

impl Write for Stream {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: `new` was given an open stream.
        let written = unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), self.0) };
        if written == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Like `snprintf`: it cuts the text to fit with a NUL, and returns the length of all of it.
///
/// # Safety
/// `buffer` is null, or has `size` writable bytes.
pub unsafe fn print(buffer: *mut c_char, size: usize, text: impl fmt::Display) -> usize {
    struct Cut<F>(F);
    impl<F: FnMut(u8)> Write for Cut<F> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.bytes().for_each(&mut self.0);
            Ok(())
        }
    }
    let last = size.checked_sub(1).filter(|_| !buffer.is_null());
    let put = |at: usize, byte: u8| {
        if let Some(last) = last {
            // SAFETY: `last` is inside the buffer.
            unsafe { buffer.add(at.min(last)).write(byte as c_char) };
        }
    };
    let mut len = 0;
    let mut out = Cut(|byte| {
        put(len, byte);
        len += 1;
    });
    let _ = write!(out, "{text}");
    put(len, 0);
    len
}
