//! A short buffer, for paths and lines.

use core::fmt::{self, Write};

/// Up to `N` bytes, held in place.
#[derive(Clone, Copy)]
pub struct Bytes<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Bytes<N> {
    /// No bytes.
    #[expect(clippy::new_without_default, reason = "nothing needs it")]
    pub const fn new() -> Self {
        Self { bytes: [0; N], len: 0 }
    }

    /// Appends all of `more`, or nothing if it doesn't fit.
    pub fn push(&mut self, more: &[u8]) -> fmt::Result {
        let room = self.bytes.get_mut(self.len..self.len + more.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(more);
        self.len += more.len();
        Ok(())
    }

    /// All that was appended.
    pub fn get(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

impl<const N: usize> Write for Bytes<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes())
    }
}
