//! `slimguard symbolize`.
//!
//! A report names its builds after its frames. So a frame, and all that follows it, is held back
//! until its report has ended.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::os::Exit;
use crate::symbols::{Footer, Frame, Search, Symbols};

/// A longer line is passed on in pieces.
const LONGEST_LINE: u64 = 1 << 20;
/// Reports of older versions have no last line. Their frames go out once this much is held back,
/// or once a pipe has kept us waiting for this long.
const MOST_HELD_BYTES: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard symbolize /var/log/server-faults.log
  journalctl -u server -f | slimguard symbolize
  ./crashes 2>&1 | slimguard symbolize
  slimguard symbolize --debug-dir symbols --sysroot /mnt/image faults.log")]
pub struct Args {
    /// The log; standard input if there is none, or for -
    file: Option<PathBuf>,
    #[command(flatten)]
    search: Search,
}

pub fn run(args: &Args) -> Result<Exit> {
    let path = args.file.as_ref().filter(|path| path.as_os_str() != "-");
    let name = || path.map_or("standard input".into(), |path| path.display().to_string());
    let standard_input = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let file = path.map_or_else(standard_input, File::open).with_context(name)?;
    let patience = if file.metadata()?.is_file() { Duration::MAX } else { PATIENCE };
    let lines = read_in_background(file);

    let mut copy = Copier::new(BufWriter::new(io::stdout().lock()), args.search.clone());
    let mut waited = Duration::ZERO;
    let ending = loop {
        let mut line = lines.recv_timeout(Duration::ZERO);
        if matches!(line, Err(RecvTimeoutError::Timeout)) {
            copy.out.flush()?;
            let start = Instant::now();
            line = lines.recv_timeout(patience.saturating_sub(waited));
            waited += start.elapsed();
        }
        let before = copy.written;
        match line {
            // A carriage return alone ends a line too.
            Ok(Ok(line)) => (line.chunk_by(|&a, &b| a != b'\r' || b == b'\n'))
                .try_for_each(|line| copy.take(line))?,
            Err(RecvTimeoutError::Timeout) => copy.end_all_reports()?,
            Err(RecvTimeoutError::Disconnected) => break Ok(Exit::SUCCESS),
            Ok(Err(error)) => break Err(error).with_context(name),
        }
        if copy.held.is_empty() || copy.written != before {
            waited = Duration::ZERO;
        }
    };
    copy.end_all_reports()?;
    copy.out.flush()?;
    ending
}

fn read_in_background(file: File) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::sync_channel(1024);
    let mut input = BufReader::new(file);
    let mut read = move |sender: &mpsc::SyncSender<_>| {
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = input.fill_buf()? {
            return Err(io::Error::other("the text is in UTF-16; convert it to UTF-8"));
        }
        loop {
            let mut line = Vec::new();
            input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
            if line.is_empty() || sender.send(Ok(line)).is_err() {
                return Ok(());
            }
        }
    };
    std::thread::spawn(move || read(&sender).map_err(|error| sender.send(Err(error))));
    receiver
}

struct Line {
    bytes: Vec<u8>,
    /// The frame on it, and where that starts.
    frame: Option<(usize, Frame)>,
    is_waiting: bool,
}

/// A report that has not ended.
#[derive(Default)]
struct Report {
    /// The numbers of its lines that have frames.
    frames: Vec<usize>,
    footer: Footer,
}

struct Copier<W> {
    out: W,
    symbols: Symbols,
    /// The number of lines that have gone out, and so that of the first one in `held`.
    written: usize,
    held: VecDeque<Line>,
    held_bytes: usize,
    /// A journal mixes the lines of processes, and tells them apart by `[PID]`.
    reports: HashMap<Option<u32>, Report>,
}

impl<W: Write> Copier<W> {
    fn new(out: W, search: Search) -> Self {
        let (symbols, reports) = (Symbols::elsewhere(search), HashMap::new());
        Self { out, symbols, written: 0, held: VecDeque::new(), held_bytes: 0, reports }
    }

    fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        // What the library writes is UTF-8, whatever the prefix is.
        let text = bytes.utf8_chunks().last().map_or("", |chunk| chunk.valid());
        let text = if bytes.ends_with(text.as_bytes()) { text } else { "" };
        let frame = find(text, "#", |rest| Frame::parse(rest).filter(|f| f.module.is_some()));
        let is_footer = |rest| Footer::default().take_line(rest).then_some(rest);
        let footer = || find(text, "module ", is_footer).or(find(text, "program \"", is_footer));
        if let Some((at, _)) = frame {
            let report = self.reports.entry(process(&text[..at])).or_default();
            report.frames.push(self.written + self.held.len());
        } else if let Some((at, rest)) = footer() {
            let process = process(&text[..at]);
            if let Some(Report { footer, .. }) = self.reports.get_mut(&process)
                && footer.take_line(rest)
                && footer.origin.is_some()
            {
                self.end_report(process);
            }
        } else if let Some((at, ())) =
            find(text, "slimguard: ", |rest| rest.contains(" (pid ").then_some(()))
        {
            self.end_report(process(&text[..at]));
        }
        let frame = frame.map(|(at, frame)| (bytes.len() - text.len() + at, frame));
        self.held.push_back(Line { bytes: bytes.into(), is_waiting: frame.is_some(), frame });
        self.held_bytes += size_of::<Line>() + bytes.len();
        if self.held_bytes > MOST_HELD_BYTES { self.end_all_reports() } else { self.write() }
    }

    fn end_report(&mut self, process: Option<u32>) {
        let Report { frames, footer } = self.reports.remove(&process).unwrap_or_default();
        for number in frames {
            let line = &mut self.held[number - self.written];
            line.frame.iter_mut().for_each(|(_, frame)| footer.identify(frame));
            line.is_waiting = false;
        }
    }

    fn end_all_reports(&mut self) -> io::Result<()> {
        Vec::from_iter(self.reports.keys().copied()).into_iter().for_each(|p| self.end_report(p));
        self.write()
    }

    fn write(&mut self) -> io::Result<()> {
        while self.held.front().is_some_and(|line| !line.is_waiting)
            && let Some(Line { bytes, frame, .. }) = self.held.pop_front()
        {
            self.written += 1;
            self.held_bytes -= size_of::<Line>() + bytes.len();
            match frame {
                Some((at, frame)) => self.write_frame(&bytes, at, &frame)?,
                None => self.out.write_all(&bytes)?,
            }
        }
        Ok(())
    }

    /// Writes a line for each function in the frame, or the line as it is if nothing is gained.
    fn write_frame(&mut self, line: &[u8], at: usize, frame: &Frame) -> io::Result<()> {
        let places = self.symbols.resolve(frame);
        let has_new_name = frame.symbol.is_none() && places.iter().any(|p| p.function.is_some());
        if !has_new_name && places.iter().all(|place| place.line.is_none()) {
            return self.out.write_all(line);
        }
        let index = line[at..].iter().take_while(|&&byte| byte != b' ').count();
        let (start, end) = (&line[..=at + index], &line[line.trim_ascii_end().len()..]);
        for (i, place) in places.iter().enumerate() {
            let is_inlined = i + 1 < places.len();
            self.out.write_all(start)?;
            write!(self.out, "{place}{}", if is_inlined { " (inlined)" } else { "" })?;
            let is_open = !end.ends_with(b"\n") && !end.ends_with(b"\r");
            self.out.write_all(if is_inlined && is_open { b"\n" } else { end })?;
        }
        Ok(())
    }
}

/// The place where `start` begins something that `parse` takes. The library indents its lines, and
/// a prefix or a path may have `start` in it too, so an indented place wins, and then the last.
fn find<'a, T>(
    text: &'a str,
    start: &str,
    parse: impl Fn(&'a str) -> Option<T>,
) -> Option<(usize, T)> {
    /// This keeps the work for a line in proportion to its length.
    const MOST_TRIES: usize = 8;
    let places = text.rmatch_indices(start).take(MOST_TRIES).map(|(at, _)| at);
    let found = places.filter_map(|at| Some((at, parse(&text[at..])?)));
    found.max_by_key(|&(at, _)| (text[..at].ends_with("    "), at))
}

/// The `[PID]` in a prefix.
fn process(prefix: &str) -> Option<u32> {
    prefix.rsplit('[').find_map(|rest| rest.split_once("]:")?.0.parse().ok())
}
