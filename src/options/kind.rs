//! The kinds of value that options take: how each is read, written and described.

use core::fmt;

use libc::{SIGHUP, SIGPWR, SIGQUIT, SIGURG, SIGUSR1, SIGUSR2, SIGWINCH};

use crate::escaped::Escaped;

/// Signals that nothing else in a healthy process raises, and that a handler may return from.
const SIGNALS: [i32; 7] = [SIGUSR1, SIGUSR2, SIGHUP, SIGQUIT, SIGURG, SIGWINCH, SIGPWR];
const SIGNAL_NAMES: [&str; 7] = ["USR1", "USR2", "HUP", "QUIT", "URG", "WINCH", "PWR"];
const FIRST_REAL_TIME_SIGNAL: usize = 34;
const LAST_REAL_TIME_SIGNAL: usize = 64;

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Switch,
    /// One of these words, as its index.
    Word(&'static [&'static str]),
    /// From zero to this.
    Count(usize),
    /// Zero, or from two to this.
    OneIn(usize),
    /// From the first to the second.
    Size(usize, usize),
    SizeOrAll,
    Signal,
    Path,
}

impl Kind {
    pub(crate) const PRESET: Self = Self::Word(&["light", "default", "strict", "debug", "fast"]);
    pub(crate) const ON_FAULT: Self = Self::Word(&["abort", "report"]);
    pub(crate) const COPIES: Self = Self::Word(&["off", "writes", "all", "most"]);
    pub(crate) const SIDE: Self = Self::Word(&["after", "before"]);
    pub(crate) const ANY_SIZE: Self = Self::Size(0, usize::MAX);

    pub(crate) const fn allows(self, n: usize) -> bool {
        match self {
            Self::Switch => n <= 1,
            Self::Word(words) => n < words.len(),
            Self::Count(max) => n <= max,
            Self::OneIn(max) => n != 1 && n <= max,
            Self::Size(min, max) => min <= n && n <= max,
            Self::SizeOrAll => true,
            Self::Signal => {
                matches!(n, 0 | FIRST_REAL_TIME_SIGNAL..=LAST_REAL_TIME_SIGNAL)
                    || signal_name(n).is_some()
            }
            Self::Path => false,
        }
    }

    pub(crate) const fn parse(self, text: &[u8]) -> Option<usize> {
        let off = position(text, &["off", "false", "no", "none", "0"]).is_some();
        let number = match self {
            Self::Word(words) if off => position(b"off", words),
            Self::Word(words) => position(text, words),
            _ if off => Some(0),
            Self::Switch if position(text, &["on", "true", "yes", "1"]).is_some() => Some(1),
            Self::Switch | Self::Path => None,
            Self::SizeOrAll if same_word(text, "all") => Some(usize::MAX),
            Self::Size(..) | Self::SizeOrAll => size(text),
            Self::Count(_) | Self::OneIn(_) => decimal(text),
            Self::Signal => signal(text),
        };
        match number {
            Some(number) if self.allows(number) => Some(number),
            _ => None,
        }
    }
}

/// What is allowed.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Switch => f.write_str("on or off"),
            Self::Word(words) => words.iter().enumerate().try_for_each(|(i, word)| match i {
                0 => f.write_str(word),
                _ if i + 1 == words.len() => write!(f, " or {word}"),
                _ => write!(f, ", {word}"),
            }),
            Self::Count(max) => write!(f, "0 to {max}"),
            Self::OneIn(max) => write!(f, "0, or 2 to {max}"),
            Self::Size(_, usize::MAX) => f.write_str("a size such as 0, 64K or 32M"),
            Self::Size(min, max) => write!(f, "a size from {} to {}", Size(min), Size(max)),
            Self::SizeOrAll => f.write_str("a size such as 0, 256 or 4K, or all"),
            Self::Signal => {
                f.write_str("off, ")?;
                SIGNAL_NAMES.iter().try_for_each(|name| write!(f, "{name}, "))?;
                write!(f, "or {FIRST_REAL_TIME_SIGNAL} to {LAST_REAL_TIME_SIGNAL}")
            }
            Self::Path => write!(f, "a path of at most {} bytes", Path::MAX),
        }
    }
}

/// Whether a byte ends a setting.
pub(crate) const fn is_separator(byte: u8) -> bool {
    matches!(byte, b',' | b':') || byte.is_ascii_whitespace()
}

/// Compares with a word, whatever the letter case and with `-` for `_`.
pub(crate) const fn same_word(text: &[u8], word: &str) -> bool {
    let (mut text, mut word) = (text, word.as_bytes());
    while let ([typed, rest @ ..], [letter, others @ ..]) = (text, word)
        && (typed.eq_ignore_ascii_case(letter) || *typed == b'-' && *letter == b'_')
    {
        (text, word) = (rest, others);
    }
    text.is_empty() && word.is_empty()
}

pub(super) const fn position(text: &[u8], words: &[&str]) -> Option<usize> {
    let mut i = 0;
    while i < words.len() {
        if same_word(text, words[i]) {
            return Some(i);
        }
        i += 1;
    }
    None
}

const fn decimal(text: &[u8]) -> Option<usize> {
    let ([b'0'..=b'9', ..], Ok(text)) = (text, str::from_utf8(text)) else { return None };
    if let Ok(number) = usize::from_str_radix(text, 10) { Some(number) } else { None }
}

/// `64`, `64K`, `64KB` or `64KiB`; units are powers of 1024.
const fn size(text: &[u8]) -> Option<usize> {
    let text = match text {
        [.., b'A'..=b'z', b'i' | b'I', b'b' | b'B'] => text.split_at(text.len() - 2).0,
        [text @ .., b'b' | b'B'] | text => text,
    };
    let has_unit = matches!(text, [.., last] if !last.is_ascii_digit());
    let (digits, unit) = text.split_at(text.len() - has_unit as usize);
    let Some(number) = decimal(digits) else { return None };
    match position(unit, &UNITS) {
        Some(power) => number.checked_mul(1 << (10 * power)),
        None => None,
    }
}

const fn signal(text: &[u8]) -> Option<usize> {
    let name = match text.split_at_checked(3) {
        Some((prefix, name)) if same_word(prefix, "SIG") => name,
        _ => text,
    };
    if let Some(at) = position(name, &SIGNAL_NAMES) {
        Some(SIGNALS[at] as usize)
    } else {
        decimal(text)
    }
}

const fn signal_name(number: usize) -> Option<&'static str> {
    let mut i = 0;
    while i < SIGNALS.len() {
        if SIGNALS[i] as usize == number {
            return Some(SIGNAL_NAMES[i]);
        }
        i += 1;
    }
    None
}

/// A size in the largest unit that divides it.
struct Size(usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = if self.0 == 0 { 0 } else { (self.0.trailing_zeros() as usize / 10).min(4) };
        write!(f, "{}{}", self.0 >> (10 * power), UNITS[power])
    }
}

/// An option's value.
#[derive(PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Number(Kind, usize),
    Path(&'a Path),
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(Kind::Switch | Kind::Signal, 0) => f.write_str("off"),
            Self::Number(Kind::Switch, _) => f.write_str("on"),
            Self::Number(Kind::Word(words), n) => f.write_str(words.get(n).unwrap_or(&"")),
            Self::Number(Kind::SizeOrAll, usize::MAX) => f.write_str("all"),
            Self::Number(Kind::Size(..) | Kind::SizeOrAll, n) => Size(n).fmt(f),
            Self::Number(kind, n) => match signal_name(n) {
                Some(name) if kind == Kind::Signal => f.write_str(name),
                _ => write!(f, "{n}"),
            },
            Self::Path(path) => {
                let path = path.get().unwrap_or_default();
                let has_separator = path.iter().any(|&byte| is_separator(byte));
                let quote = if has_separator || path.is_empty() { "\"" } else { "" };
                // The parser knows no escapes, so a backslash stays as it is unless it could pass for one.
                match str::from_utf8(path) {
                    Ok(text) if !text.contains(|c: char| c == '"' || c.is_control()) => {
                        write!(f, "{quote}{text}{quote}")
                    }
                    _ => write!(f, "{quote}{}{quote}", Escaped(path)),
                }
            }
        }
    }
}

/// A path in which `%p` stands for the process id. It is held in place, so that options are
/// `Copy` and outlive the text that they came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Path {
    len: u8,
    bytes: [u8; Self::MAX],
}

impl Path {
    const MAX: usize = u8::MAX as usize;
    pub(crate) const NONE: Self = Self { len: 0, bytes: [0; Self::MAX] };

    /// Empty text is no path.
    pub(crate) const fn new(text: &[u8]) -> Option<Self> {
        let mut path = Self::NONE;
        while (path.len as usize) < text.len() {
            let at = path.len as usize;
            if at == Self::MAX || text[at] == 0 {
                return None;
            }
            path.bytes[at] = text[at];
            path.len += 1;
        }
        Some(path)
    }

    pub(crate) const fn get(&self) -> Option<&[u8]> {
        if self.len == 0 { None } else { Some(self.bytes.split_at(self.len as usize).0) }
    }
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", Escaped(self.get().unwrap_or_default()))
    }
}
