//! Messages, put together without allocating and written to the log.

mod audience;
mod log;

use core::fmt::{self, Write};

use audience::Censor;
pub(crate) use audience::remember_standard_error;
pub(crate) use log::{after_fork_in_child, close_log, expand, open_log};

pub(crate) use crate::escaped::Escaped;
use crate::sys::{Guard, Lock};

/// Room for a report with three deep stacks. Its pages are untouched until they are needed.
const SHARED_BYTES: usize = 32 << 10;
/// What a message makes do with, on its own stack, while every shared buffer is in use.
const OWN_BYTES: usize = 256;

/// These are only ever tried, so a message can be written from a signal handler or after a fork.
static SHARED: [Lock<[u8; SHARED_BYTES]>; 4] = [const { Lock::new([0; SHARED_BYTES]) }; 4];

/// Text for the log. It goes out in one `write` when dropped, or, if it outgrows its buffer, in
/// several that end at line breaks.
pub(crate) struct Message {
    shared: Option<Guard<'static, [u8; SHARED_BYTES]>>,
    own: [u8; OWN_BYTES],
    len: usize,
    /// If its reader must not learn addresses.
    censor: Option<Censor>,
}

impl Message {
    pub(crate) fn new() -> Self {
        let censor = (!log::has_file() && !audience::trusts_standard_error()).then(Censor::default);
        Self { shared: SHARED.iter().find_map(Lock::try_lock), own: [0; OWN_BYTES], len: 0, censor }
    }

    pub(crate) fn hides_addresses(&self) -> bool {
        self.censor.is_some()
    }

    fn buffer(&mut self) -> &mut [u8] {
        match &mut self.shared {
            Some(shared) => &mut **shared,
            None => &mut self.own,
        }
    }

    /// Writes out the whole lines of a full buffer, or all of it if it has none.
    fn make_room(&mut self) {
        let buffer = self.buffer();
        let lines = buffer.iter().rposition(|&byte| byte == b'\n').map_or(buffer.len(), |i| i + 1);
        log::write(&buffer[..lines]);
        buffer.copy_within(lines.., 0);
        self.len -= lines;
    }
}

/// It never fails: a log that can't be written to is no reason to stop.
impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            let Some(byte) = self.censor.as_mut().map_or(Some(byte), |it| it.pass(byte)) else {
                continue;
            };
            if self.len == self.buffer().len() {
                self.make_room();
            }
            let at = self.len;
            self.buffer()[at] = byte;
            self.len += 1;
        }
        Ok(())
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        let len = self.len;
        log::write(&self.buffer()[..len]);
    }
}

/// A number and its noun: `1 block`, `2 blocks`.
pub(crate) struct Plural(pub(crate) usize, pub(crate) &'static str);

impl fmt::Display for Plural {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

/// Up to `N` bytes, held in place.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Bytes<N> {
    pub(crate) const fn new() -> Self {
        Self { bytes: [0; N], len: 0 }
    }

    /// Appends all of `more`, or nothing if it doesn't fit.
    pub(crate) fn push(&mut self, more: &[u8]) -> fmt::Result {
        let room = self.bytes.get_mut(self.len..self.len + more.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(more);
        self.len += more.len();
        Ok(())
    }

    pub(crate) fn get(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

impl<const N: usize> Write for Bytes<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes())
    }
}

#[test]
fn outside_text_stays_on_its_line_and_in_its_quotes() {
    let shown = std::format!("{}", Escaped(b"caf\xc3\xa9 \"a\"\n\x1b[0m\xff\\\xc2\x9b"));
    assert_eq!(shown, r#"café \"a\"\n\x1b[0m\xff\\\x9b"#);
}
