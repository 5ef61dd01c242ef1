//! Reads the library's logs while the program runs: shows faults, and collects leak reports.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::symbols::{Footer, Frame, Symbols};
use crate::text::{self, BAD, BOLD, SOURCE, printable};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl Amount {
    /// Parses the start of `24 bytes in 2 blocks`.
    fn parse(text: &str) -> Option<Self> {
        match text.split_whitespace().take(4).collect::<Vec<_>>()[..] {
            [bytes, "byte" | "bytes", "in", blocks] => {
                Some(Self { bytes: bytes.parse().ok()?, blocks: blocks.parse().ok()? })
            }
            _ => None,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in {}", text::count(self.bytes, "byte"), text::count(self.blocks, "block"))
    }
}

/// One process's leak report.
#[derive(Default)]
pub struct LeakReport {
    pub pid: i32,
    pub lost: Amount,
    pub reachable: Amount,
    pub groups: Vec<(Amount, Vec<Frame>)>,
    pub complete: bool,
    footer: Footer,
}

#[derive(Default)]
struct Log {
    position: u64,
    leaks: Vec<LeakReport>,
}

impl Log {
    /// Takes the line if it belongs to a leak report.
    fn take_leak_line(&mut self, line: &str) -> Option<()> {
        if let Some(pid) = line.strip_prefix("slimguard: leak report (pid ") {
            let pid = pid.strip_suffix(')')?.parse().ok()?;
            self.leaks.push(LeakReport { pid, ..LeakReport::default() });
            return Some(());
        }
        let report = self.leaks.last_mut().filter(|report| !report.complete)?;
        if line.starts_with("slimguard: end of leak report") {
            report.complete = true;
            let frames = report.groups.iter_mut().flat_map(|group| &mut group.1);
            frames.for_each(|frame| report.footer.identify(frame));
        } else if let Some(total) = line.strip_prefix("    lost: ") {
            report.lost = Amount::parse(total)?;
        } else if let Some(total) = line.strip_prefix("    still reachable: ") {
            report.reachable = Amount::parse(total)?;
        } else if let Some(amount) = Amount::parse(line) {
            report.groups.push((amount, Vec::new()));
        } else if !report.footer.take_line(line) {
            report.groups.last_mut()?.1.push(Frame::parse(line)?);
        }
        Some(())
    }
}

/// A private folder of logs. Files, unlike a pipe, never block or kill a program that outlives us.
pub struct Logs {
    folder: TempDir,
    collect_leaks: bool,
    logs: BTreeMap<PathBuf, Log>,
}

impl Logs {
    pub fn new(collect_leaks: bool) -> Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::Builder::new()
            .prefix("slimguard-log-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir();
        let folder = folder.context("cannot make a folder for the log")?;
        Ok(Self { folder, collect_leaks, logs: BTreeMap::new() })
    }

    /// A fault is one write, so processes can share a log; a leak report is not.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join(if self.collect_leaks { "%p" } else { "log" })
    }

    pub fn poll(&mut self) {
        self.read(false);
    }

    pub fn finish(mut self) -> Vec<LeakReport> {
        self.read(true);
        self.logs.into_values().flat_map(|log| log.leaks).collect()
    }

    fn read(&mut self, last: bool) {
        // Not kept between reads: a long-lived program may rebuild and rerun its children.
        let mut symbols = Symbols::default();
        for entry in fs::read_dir(self.folder.path()).into_iter().flatten().flatten() {
            let log = self.logs.entry(entry.path()).or_default();
            let Ok(length) = entry.metadata().map(|status| status.len()) else { continue };
            if length <= log.position {
                continue;
            }
            let Ok(mut file) = File::open(entry.path()).map(BufReader::new) else { continue };
            let (mut shown, mut bytes) = (Vec::new(), Vec::new());
            let _ = file.seek(SeekFrom::Start(log.position));
            while log.position < length
                && file.read_until(b'\n', &mut bytes).is_ok_and(|read| read != 0)
                && (last || bytes.ends_with(b"\n"))
            {
                log.position += bytes.len() as u64;
                let line = String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(&bytes));
                if line.starts_with("slimguard:") {
                    show(&std::mem::take(&mut shown), &mut symbols);
                }
                if !(self.collect_leaks && log.take_leak_line(&line).is_some()) {
                    shown.push(line.into_owned());
                }
                bytes.clear();
            }
            show(&shown, &mut symbols);
        }
    }
}

/// Shows one message of the log.
fn show(lines: &[String], symbols: &mut Symbols) {
    let footer = Footer::of(lines.iter().map(String::as_str));
    let lines = lines.iter().filter(|line| !Footer::is_advice(line));
    text::to_stderr(&lines.map(|line| explain(line, &footer, symbols)).collect::<String>());
}

/// A line of the log as the user sees it.
fn explain(line: &str, footer: &Footer, symbols: &mut Symbols) -> String {
    let Some(mut frame) = Frame::parse(line) else {
        let line = printable(line);
        let style = if line.contains(", thread ") { BAD } else { BOLD };
        let heading = line.starts_with("slimguard:");
        return if heading { format!("{style}{line}{style:#}\n") } else { line + "\n" };
    };
    footer.identify(&mut frame);
    let index = line.split_whitespace().next().unwrap_or_default();
    let places = symbols.resolve(&frame);
    let mut text = String::new();
    for (i, place) in places.iter().enumerate() {
        let style = if place.line.is_some() { SOURCE } else { anstyle::Style::new() };
        let inlined = if i + 1 < places.len() { " (inlined)" } else { "" };
        text += &format!("      {index} {style}{place}{style:#}{inlined}\n");
    }
    text
}
