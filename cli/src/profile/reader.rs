//! Decodes the profile format of `docs/profiling.md`.
//!
//! This file uses only `std`, so that a fuzz target can include it with `#[path]`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, Read};

const MAGIC: &str = "slimguard profile ";
const VERSION: u64 = 1;
/// Many times the longest path with every byte escaped.
const LONGEST_LINE: u64 = 1 << 16;

/// Blocks are counted in thousandths.
pub const ONE_BLOCK: u64 = 1000;

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Foreign,
    Version(u64),
    LineEnds,
    Cut,
    /// The line with this number makes no sense.
    Damaged(u64),
    Checksum,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Foreign => f.write_str("not a slimguard trace or profile"),
            Self::Version(version) => write!(
                f,
                "the profile has format version {version}, and this slimguard reads version {VERSION}"
            ),
            Self::LineEnds => f.write_str("the profile's lines end in CR alone, not LF or CRLF"),
            Self::Cut => f.write_str("the profile is cut short"),
            Self::Damaged(line) => write!(f, "line {line} of the profile is damaged"),
            Self::Checksum => f.write_str("the profile is damaged: its checksum does not match"),
        }
    }
}

impl std::error::Error for Error {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    /// In lower-case hexadecimal.
    pub build_id: Option<String>,
    /// When it was known to be loaded, in milliseconds since the Unix epoch.
    pub seen: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    pub live: Amount,
    pub peak: Amount,
    pub allocated: Amount,
    /// Innermost first: the number of a module and an offset, or else 0 and an address.
    pub frames: Vec<(u64, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub pid: u64,
    /// How many more processes it was merged from.
    pub others: u64,
    /// Nanoseconds since the Unix epoch, as is `time`.
    pub started: u64,
    pub time: u64,
    pub interval: u64,
    pub lost: u64,
    pub program: String,
    pub modules: BTreeMap<u64, Module>,
    pub stacks: Vec<Stack>,
}

/// The lines that are not blank.
struct Lines<R> {
    input: R,
    number: u64,
    /// The checksum of the lines so far, without the latest and with it.
    checksums: [u64; 2],
}

impl<R: BufRead> Lines<R> {
    fn next(&mut self) -> Result<Option<String>, Error> {
        loop {
            let mut bytes = Vec::new();
            let mut part = self.input.by_ref().take(LONGEST_LINE);
            if part.read_until(b'\n', &mut bytes).map_err(Error::Io)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            let whole = Some(bytes).filter(|bytes| (bytes.len() as u64) < LONGEST_LINE);
            let text = whole.and_then(|bytes| String::from_utf8(bytes).ok());
            let text = text.ok_or(Error::Damaged(self.number))?;
            let line = text.trim_start_matches('\u{feff}').trim_ascii();
            if !line.is_empty() {
                self.checksums = [self.checksums[1], checksum(self.checksums[1], line)];
                return Ok(Some(line.into()));
            }
        }
    }
}

/// The checksum of no text.
pub const EMPTY_CHECKSUM: u64 = 0xcbf2_9ce4_8422_2325;

/// Adds text to a checksum: 64-bit FNV-1a of the bytes above the space.
pub fn checksum(before: u64, text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().filter(|&byte| byte > b' ').fold(before, step)
}

impl Profile {
    pub fn read(input: impl BufRead) -> Result<Self, Error> {
        let mut lines = Lines { input, number: 0, checksums: [EMPTY_CHECKSUM; 2] };
        let first = match lines.next() {
            Err(Error::Io(error)) => return Err(Error::Io(error)),
            first => first.ok().flatten().unwrap_or_default(),
        };
        match first.strip_prefix(MAGIC).ok_or(Error::Foreign)?.parse() {
            Ok(VERSION) => {}
            Ok(version) => return Err(Error::Version(version)),
            Err(_) if first.contains('\r') => return Err(Error::LineEnds),
            Err(_) => return Err(Error::Damaged(lines.number)),
        }
        let mut profile = Self::default();
        let end = loop {
            let line = lines.next()?.ok_or(Error::Cut)?;
            let (kind, rest) = line.split_once(' ').unwrap_or((&line, ""));
            if kind == "end" {
                break rest.to_owned();
            }
            if profile.add(kind, rest).is_none() {
                let damaged = Error::Damaged(lines.number);
                return Err(lines.next()?.map_or(Error::Cut, |_| damaged));
            }
        };
        if end.len() < 16 {
            return Err(Error::Cut);
        }
        if u64::from_str_radix(&end, 16) != Ok(lines.checksums[0]) {
            return Err(Error::Checksum);
        }
        lines.next()?.map_or(Ok(profile), |_| Err(Error::Damaged(lines.number)))
    }

    fn add(&mut self, kind: &str, rest: &str) -> Option<()> {
        match kind {
            "pid" => self.pid = rest.parse().ok()?,
            "others" => self.others = rest.parse().ok()?,
            "started" => self.started = rest.parse().ok()?,
            "time" => self.time = rest.parse().ok()?,
            "interval" => self.interval = rest.parse().ok()?,
            "lost" => self.lost = rest.parse().ok()?,
            "program" => self.program = unquote(rest)?,
            "module" => self.add_module(rest)?,
            "stack" => self.stacks.push(self.stack(rest)?),
            _ => {}
        }
        Some(())
    }

    fn add_module(&mut self, text: &str) -> Option<()> {
        let mut fields = text.splitn(4, ' ');
        let [number, seen] = [fields.next()?.parse().ok()?, fields.next()?.parse().ok()?];
        let build_id = Some(fields.next()?.to_ascii_lowercase()).filter(|id| id != "-");
        let is_hex = |id: &String| !id.is_empty() && id.bytes().all(|b| b.is_ascii_hexdigit());
        let is_valid = number != 0 && build_id.as_ref().is_none_or(is_hex);
        let module = Module { path: unquote(fields.next()?)?, build_id, seen: Some(seen) };
        (is_valid && self.modules.insert(number, module).is_none()).then_some(())
    }

    fn stack(&self, text: &str) -> Option<Stack> {
        let mut words = text.split_ascii_whitespace();
        let mut number = || words.next()?.parse().ok();
        let mut amount = || Some(Amount { bytes: number()?, blocks: number()? });
        let (live, peak, allocated) = (amount()?, amount()?, amount()?);
        let frame = |word: &str| {
            let (module, offset) = word.split_once('+')?;
            let module = module.parse().ok().filter(|n| *n == 0 || self.modules.contains_key(n))?;
            Some((module, u64::from_str_radix(offset, 16).ok()?))
        };
        Some(Stack { live, peak, allocated, frames: words.map(frame).collect::<Option<_>>()? })
    }
}

fn unquote(text: &str) -> Option<String> {
    let text = text.strip_prefix('"')?.strip_suffix('"')?;
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Some(String::from_utf8_lossy(&bytes).into_owned()),
            [b'\\', b'x', high, low, rest @ ..] => {
                let digit = |byte: &u8| char::from(*byte).to_digit(16);
                ((digit(high)? << 4 | digit(low)?) as u8, rest)
            }
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', byte @ (b'"' | b'\\'), rest @ ..] => (*byte, rest),
            [b'\\', ..] => return None,
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
    }
}
