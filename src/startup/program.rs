//! Which program this is, for a tree of processes that share their options and their log.

use core::fmt::{self, Write};

use crate::escaped::Escaped;
use crate::os::bytes::Bytes;
use crate::os::{environment, file};
use crate::sys::SetOnce;

/// A longer command line is cut, so that a report still fits in one write.
const COMMAND_BYTES: usize = 2048;

/// The arguments, each followed by a NUL.
static COMMAND: SetOnce<Bytes<COMMAND_BYTES>> = SetOnce::new();

/// Reads the command line now, before a sandbox forbids it or the program writes over it.
#[inline(never)]
pub(super) fn remember_command() {
    let (mut buffer, mut command) = ([0; COMMAND_BYTES], Bytes::new());
    if let Ok(len) = file::read_start(c"/proc/self/cmdline", &mut buffer)
        && command.push(buffer.get(..len).unwrap_or_default()).is_ok()
    {
        COMMAND.set(command);
    }
}

/// Writes a report's line for `show_command`, if that is on.
pub(crate) fn write_command(out: &mut dyn Write) -> fmt::Result {
    let Some(command) = COMMAND.get().map(Bytes::get) else { return Ok(()) };
    out.write_str("    command:")?;
    let mut words = command.strip_suffix(&[0]).unwrap_or(command).split(|&byte| byte == 0);
    words.try_for_each(|word| write!(out, " \"{}\"", Escaped(word)))?;
    out.write_str(if command.len() == COMMAND_BYTES { " \"...\"\n" } else { "\n" })
}

/// Whether the command's `--only` has patterns, one to a line, and none is for this program.
#[inline(never)]
pub(super) fn is_left_out() -> bool {
    environment::with_variable("SLIMGUARD_ONLY", |patterns| {
        !patterns.is_empty() && !is_in(patterns)
    })
}

#[inline(never)]
fn is_in(patterns: &[u8]) -> bool {
    let mut buffer = [0; 1024];
    let executable = file::read_link(c"/proc/self/exe", &mut buffer);
    // The two differ for a script, and for a symbolic link.
    [executable, environment::executed_path()].into_iter().flatten().any(|path| {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        let mut patterns = patterns.split(|&byte| byte == b'\n');
        patterns.any(|pattern| matches(pattern, if pattern.contains(&b'/') { path } else { name }))
    })
}

/// Matches `*` and `?`. libc's `fnmatch` may allocate, and this runs in the first `malloc`.
pub(super) fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // What follows the last `*`, and the text that is left if that takes no more.
    let mut star: Option<(&[u8], &[u8])> = None;
    loop {
        (pattern, text) = match (pattern, text, star) {
            ([], [], _) => return true,
            ([b'*', rest @ ..], ..) => *star.insert((rest, text)),
            ([b'?', rest @ ..], [_, more @ ..], _) => {
                // The rest of a character in UTF-8.
                (rest, &more[more.iter().take_while(|&byte| byte >> 6 == 0b10).count()..])
            }
            ([wanted, rest @ ..], [byte, more @ ..], _) if wanted == byte => (rest, more),
            (.., Some((rest, [_, more @ ..]))) => *star.insert((rest, more)),
            _ => return false,
        };
    }
}

#[test]
fn a_pattern_must_match_the_whole_name() {
    let matches = |pattern: &str, text: &str| matches(pattern.as_bytes(), text.as_bytes());
    for (pattern, text) in [("test_*", "test_"), ("*a*b", "aabab"), ("caf?", "café"), ("**", "")] {
        assert!(matches(pattern, text), "{pattern}");
    }
    for (pattern, text) in [("test", "test_a"), ("test_*", "a_test_b"), ("*a", "ab"), ("?", "")] {
        assert!(!matches(pattern, text), "{pattern}");
    }
}
