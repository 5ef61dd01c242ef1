//! Messages, put together without allocating and written to the log.

mod audience;
mod destination;

use core::fmt::{self, Write};

use audience::Censor;
pub(crate) use audience::remember_standard_error;
pub(crate) use destination::{after_fork_in_child, close_log, expand};

pub(crate) use crate::escaped::Escaped;
use crate::sys::{Lock, LockGuard};

/// Room for a report with three deep stacks. Its pages are untouched until they are needed.
const SHARED_BYTES: usize = 32 << 10;
/// What a message makes do with, on its own stack, while every shared buffer is in use.
const OWN_BYTES: usize = 256;

/// These are only ever tried, so a message can be written from a signal handler or after a fork.
static SHARED: [Lock<[u8; SHARED_BYTES]>; 4] = [const { Lock::new([0; SHARED_BYTES]) }; 4];

/// Text for the log. It goes out in one `write` when dropped, or, if it outgrows its buffer, in
/// several that end at line breaks.
pub(crate) struct Message {
    shared: Option<LockGuard<'static, [u8; SHARED_BYTES]>>,
    own: [u8; OWN_BYTES],
    len: usize,
    /// If its reader must not learn addresses.
    censor: Option<Censor>,
}

impl Message {
    pub(crate) fn new() -> Self {
        let censor =
            (!destination::has_file() && !audience::trusts_standard_error()).then(Censor::default);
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
        destination::write(&buffer[..lines]);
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
        destination::write(&self.buffer()[..len]);
    }
}

/// Opens the log now, while the process may still open files. Without one, `writes_at_exit` keeps a
/// duplicate of standard error, because many programs close theirs in `atexit`.
pub(crate) fn open_log(template: Option<&'static [u8]>, writes_at_exit: bool) {
    if let Some(template) = template {
        let Err(error) = destination::open_file(template) else { return };
        let (path, reason, number) = (Escaped(template), error.reason(), error.0);
        let _ = writeln!(
            Message::new(),
            "slimguard: can't open log \"{path}\": {reason} (errno {number}); using standard error"
        );
    }
    if writes_at_exit {
        destination::keep_standard_error();
    }
}

/// A number and its noun: `1 block`, `2 blocks`.
pub(crate) struct Plural(pub(crate) usize, pub(crate) &'static str);

impl fmt::Display for Plural {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

#[test]
fn outside_text_stays_on_its_line_and_in_its_quotes() {
    let shown = std::format!("{}", Escaped(b"caf\xc3\xa9 \"a\"\n\x1b[0m\xff\\\xc2\x9b"));
    assert_eq!(shown, r#"café \"a\"\n\x1b[0m\xff\\\x9b"#);
}
