//! Messages, colours and units.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use anstyle::{AnsiColor, Style};

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const SOURCE: Style = AnsiColor::Cyan.on_default();
pub const BOLD: Style = Style::new().bold();

/// Writes a message of our own to standard error.
pub fn say(style: Style, message: impl Display) {
    to_stderr(&format!("{style}slimguard:{style:#} {message}\n"));
}

pub fn warn(message: impl Display) {
    say(WARNING, format_args!("warning: {message}"));
}

/// Uses one write, so that the program's output can't split the text, and survives a closed stream.
pub fn to_stderr(styled: &str) {
    let choice = anstream::AutoStream::choice(&std::io::stderr());
    let mut buffer = anstream::AutoStream::new(Vec::new(), choice);
    let _ = buffer.write_all(styled.as_bytes());
    let _ = std::io::stderr().write_all(&buffer.into_inner());
}

/// Escapes what a terminal would obey or XML would refuse.
pub fn printable(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') {
            result.extend(c.escape_default());
        } else {
            result.push(c);
        }
    }
    result
}

pub fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Such as `12.5 MiB`.
pub fn bytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// Quotes a CSV field, and keeps a spreadsheet from taking it for a formula.
pub fn csv_field(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", printable(text).replace('"', "\"\""))
}

/// Parses `250ms` or `1.5s`; a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let (number, scale) =
        [("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)]
            .into_iter()
            .find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)))
            .unwrap_or((text, 1.0));
    let seconds = number.parse::<f64>().ok();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds * scale).ok())
        .ok_or_else(|| "expected a time such as 1.5s, 20ms, 100us or 2m".into())
}

pub fn interval(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        time if time < Duration::from_millis(1) => Err("the least interval is 1ms".into()),
        time => Ok(time),
    }
}

/// Parses `4096`, `0x1000` or `4K`.
pub fn number(text: &str) -> Result<u64, String> {
    let value = match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => {
            let (digits, shift) = [('K', 10), ('M', 20), ('G', 30)]
                .into_iter()
                .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))
                .unwrap_or((text, 0));
            digits.parse::<u64>().ok().and_then(|n| n.checked_mul(1 << shift))
        }
    };
    value.ok_or_else(|| "expected a number such as 4096, 0x1000 or 4K".into())
}
