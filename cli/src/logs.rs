//! Reads the library's logs while the program runs, and cuts them into messages.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::mem;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::report::{LEAKS_END, LEAKS_START};
use crate::symbols::{Footer, Frame, Symbols};
use crate::text::{self, BAD, BOLD, SOURCE, printable};

/// Is given the lines of each message.
pub type Receiver<'a> = &'a mut dyn FnMut(&[String], &mut Symbols);

/// A private folder of logs. Files, unlike a pipe, never block or kill a program that outlives us.
pub struct Logs {
    folder: TempDir,
    logs: BTreeMap<PathBuf, Log>,
}

#[derive(Default)]
struct Log {
    position: u64,
    /// The last message, which may have more to come.
    message: Vec<String>,
}

impl Logs {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("slimguard-log-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir();
        let folder = folder.context("cannot make a folder for the log")?;
        Ok(Self { folder, logs: BTreeMap::new() })
    }

    /// A fault is one write, so processes can share a log; a leak report is not.
    pub fn path(&self, for_each_process: bool) -> PathBuf {
        self.folder.path().join(if for_each_process { "%p" } else { "log" })
    }

    /// Whether no process has opened a log.
    pub fn is_empty(&self) -> bool {
        self.logs.is_empty()
    }

    /// Passes on the messages that are whole, or with `is_last` all of them.
    pub fn read(&mut self, is_last: bool, receive: Receiver) {
        // Not kept between reads: a long-lived program may rebuild and rerun its children.
        let mut symbols = Symbols::default();
        let mut pass_on = |message: Vec<String>| {
            if !message.is_empty() {
                receive(&message, &mut symbols);
            }
        };
        for entry in fs::read_dir(self.folder.path()).into_iter().flatten().flatten() {
            let log = self.logs.entry(entry.path()).or_default();
            let length = entry.metadata().map_or(0, |status| status.len());
            let has_grown = length > log.position;
            if has_grown {
                log.read(&entry.path(), length, is_last, &mut pass_on);
            }
            // Even a single write can be seen in part, so a message ends when the file rests.
            if is_last || !(has_grown || log.is_in_leak_report()) {
                pass_on(mem::take(&mut log.message));
            }
        }
    }
}

impl Log {
    fn is_in_leak_report(&self) -> bool {
        self.message.first().is_some_and(|line| line.starts_with(LEAKS_START))
    }

    fn read(&mut self, path: &Path, end: u64, is_last: bool, mut pass_on: impl FnMut(Vec<String>)) {
        let Ok(mut file) = File::open(path).map(BufReader::new) else { return };
        let mut bytes = Vec::new();
        let _ = file.seek(SeekFrom::Start(self.position));
        while self.position < end
            && file.read_until(b'\n', &mut bytes).is_ok_and(|read| read != 0)
            && (is_last || bytes.ends_with(b"\n"))
        {
            self.position += bytes.len() as u64;
            let line = String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(&bytes));
            let is_end = line.starts_with(LEAKS_END);
            if line.starts_with("slimguard:") && !is_end {
                pass_on(mem::take(&mut self.message));
            }
            self.message.push(line.into_owned());
            if is_end {
                pass_on(mem::take(&mut self.message));
            }
            bytes.clear();
        }
    }
}

/// A message as the user sees it.
pub fn render(lines: &[String], symbols: &mut Symbols) -> String {
    let footer = Footer::of(lines.iter().map(String::as_str));
    let lines = lines.iter().filter(|line| !Footer::is_advice(line));
    lines.map(|line| explain(line, &footer, symbols)).collect()
}

pub fn show(lines: &[String], symbols: &mut Symbols) {
    text::to_stderr(&render(lines, symbols));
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
