//! Decodes the trace format of `docs/trace-format.md`, one record at a time.
//!
//! This file uses only `std`, so that a fuzz target can include it with `#[path]`.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::io::{self, Read};

pub const MAGIC: &[u8; 8] = b"SLIMGTRC";
const VERSION: u32 = 1;

/// The functions' names, in the order of their codes.
pub const FUNCTIONS: [&str; 13] = [
    "malloc",
    "calloc",
    "realloc",
    "aligned",
    "free",
    "new",
    "new[]",
    "delete",
    "delete[]",
    "alloc",
    "alloc_zeroed",
    "realloc",
    "dealloc",
];

const EVENT: u8 = 1;
const RUN: u8 = 7;
const BUFFER: u8 = 8;
const BUILD: u8 = 9;
/// The most events in buffers that are held for the end. A writer has a fraction of this.
const MOST_UNWRITTEN: usize = 1 << 20;

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Foreign,
    Version(u32),
    /// The file ends inside the header or record at this offset.
    Cut(u64),
    Damaged(u64),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Foreign => f.write_str("not a slimguard trace"),
            Self::Version(version) => write!(
                f,
                "the trace has format version {version}, and this slimguard reads version {VERSION}"
            ),
            Self::Cut(offset) => write!(f, "the trace is cut short at byte {offset}"),
            Self::Damaged(offset) => write!(f, "the record at byte {offset} is damaged"),
        }
    }
}

impl std::error::Error for Error {}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub time: u64,
    pub thread: u32,
    pub heap: u32,
    pub stack: u32,
    pub function: &'static str,
    pub alignment: u64,
    pub address: u64,
    pub old_address: u64,
    pub size: u64,
}

impl Event {
    pub fn frees(&self) -> bool {
        matches!(self.function, "free" | "delete" | "delete[]" | "dealloc")
    }
}

pub struct Module {
    pub bias: u64,
    pub start: u64,
    pub end: u64,
    /// Empty if the addresses are in no module any more.
    pub path: String,
    pub build: Option<Build>,
}

/// Which build of its file a module is.
pub struct Build {
    /// When it was known to be loaded, in milliseconds since the Unix epoch.
    pub seen: u64,
    /// Empty if the linker made none.
    pub id: Vec<u8>,
}

pub enum Record {
    Event(Event),
    Stack { id: u32, frames: Vec<u64> },
    Module(Module),
    Heap { id: u32, name: String },
    Dropped(u64),
    End,
    Unknown,
}

pub struct Reader<R> {
    pub pid: u32,
    /// Nanoseconds since the Unix epoch.
    pub start_time: u64,
    input: R,
    offset: u64,
    buffer: Vec<u8>,
    /// Events that are decoded and come next.
    ready: VecDeque<Event>,
    /// Events from the file's buffers, which come last.
    unwritten: Vec<Event>,
    /// For each thread that has any of those, the time of its latest event outside the buffers.
    written_until: BTreeMap<u32, Option<u64>>,
    /// What the last record said about the module that follows it.
    build: Option<Build>,
    /// How the file ended, held back until the unwritten events have been given.
    ending: Option<Result<(), Error>>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self, Error> {
        let mut reader = Self {
            pid: 0,
            start_time: 0,
            input,
            offset: 24,
            buffer: Vec::new(),
            ready: VecDeque::new(),
            unwritten: Vec::new(),
            written_until: BTreeMap::new(),
            build: None,
            ending: None,
        };
        reader.fill(24)?;
        let mut header = Fields(reader.buffer.strip_prefix(MAGIC).ok_or(Error::Foreign)?);
        match header.u32().ok_or(Error::Cut(0))? {
            VERSION => {}
            version => return Err(Error::Version(version)),
        }
        (reader.pid, reader.start_time) = header.u32().zip(header.u64()).ok_or(Error::Cut(0))?;
        Ok(reader)
    }

    /// The next record, or `None` if the file ends between two records. Runs and buffers are
    /// given as their events.
    pub fn record(&mut self) -> Result<Option<Record>, Error> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                if let Some(until) = self.written_until.get_mut(&event.thread) {
                    *until = Some(event.time);
                }
                return Ok(Some(Record::Event(event)));
            }
            if let Some(ending) = self.ending.take() {
                return ending.map(|()| None);
            }
            match self.next_in_file() {
                Ok(Some(Record::Unknown)) => {}
                Ok(Some(record)) => return Ok(Some(record)),
                ending => {
                    self.ending = Some(ending.map(drop));
                    // The process may have died after writing a buffer out and before emptying it.
                    let until = std::mem::take(&mut self.written_until);
                    self.unwritten.retain(|event| Some(event.time) > until[&event.thread]);
                    self.unwritten.sort_by_key(|event| event.time);
                    self.ready.extend(self.unwritten.drain(..));
                }
            }
        }
    }

    /// Decodes one record. Events are put aside, and give `Unknown`.
    fn next_in_file(&mut self) -> Result<Option<Record>, Error> {
        let start = self.offset;
        self.fill(3)?;
        let (kind, length) = match self.buffer[..] {
            [] => return Ok(None),
            // A file system may fill the unwritten end of a file with zeros after a crash.
            [kind @ 1..=255, low, high] => (kind, u16::from_le_bytes([low, high])),
            _ => return Err(Error::Cut(start)),
        };
        self.fill(length)?;
        if self.buffer.len() < length.into() {
            return Err(Error::Cut(start));
        }
        self.offset += 3 + u64::from(length);
        let (mut body, build) = (Fields(&self.buffer), self.build.take());
        let record = match kind {
            EVENT | RUN => events(kind, body, &mut self.ready).map(|()| Record::Unknown),
            BUFFER => {
                buffered(body).filter(|_| self.unwritten.len() < MOST_UNWRITTEN).map(|found| {
                    for event in found {
                        self.written_until.entry(event.thread).or_default();
                        self.unwritten.push(event);
                    }
                    Record::Unknown
                })
            }
            BUILD => body.u64().map(|seen| {
                self.build = Some(Build { seen, id: body.0.to_vec() });
                Record::Unknown
            }),
            _ => decode(kind, body, build),
        };
        record.map(Some).ok_or(Error::Damaged(start))
    }

    fn fill(&mut self, length: u16) -> Result<(), Error> {
        self.buffer.clear();
        let mut part = self.input.by_ref().take(length.into());
        part.read_to_end(&mut self.buffer).map(drop).map_err(Error::Io)
    }
}

fn events(kind: u8, mut body: Fields, into: &mut VecDeque<Event>) -> Option<()> {
    let (mut time, thread, heap) = (body.u64()?, body.u32()?, body.u32()?);
    if kind == EVENT {
        into.push_back(Event {
            time,
            thread,
            heap,
            stack: body.u32()?,
            function: FUNCTIONS.get(usize::from(body.u8()?))?,
            alignment: 1u64.checked_shl(body.u8()?.into())?,
            address: body.u64()?,
            old_address: body.u64()?,
            size: body.u64()?,
        });
    }
    while kind == RUN && !body.0.is_empty() {
        time = time.checked_add(body.u16()?.into())?;
        let (call, block) = (body.u32()?, body.u64()?);
        into.push_back(Event {
            time,
            thread,
            heap,
            stack: call & 0xff_ffff,
            function: FUNCTIONS.get(call as usize >> 24 & 15)?,
            alignment: 1 << (call >> 28),
            address: block & 0xffff_ffff_ffff,
            old_address: 0,
            size: block >> 48,
        });
    }
    Some(())
}

fn buffered(mut body: Fields) -> Option<VecDeque<Event>> {
    let used = body.u16()?.into();
    let (mut records, mut found) = (Fields(body.0.get(..used)?), VecDeque::new());
    while let Some(kind) = records.u8() {
        // The length of the last run may already count an event that was never finished.
        let length = usize::from(records.u16()?).min(records.0.len());
        events(kind, Fields(records.0.split_off(..length)?), &mut found)?;
    }
    Some(found)
}

fn decode(kind: u8, mut body: Fields, build: Option<Build>) -> Option<Record> {
    Some(match kind {
        2 => Record::Stack { id: body.u32()?, frames: std::iter::from_fn(|| body.u64()).collect() },
        3 => Record::Module(Module {
            bias: body.u64()?,
            start: body.u64()?,
            end: body.u64()?,
            path: body.text(),
            build,
        }),
        4 => Record::Heap { id: body.u32()?, name: body.text() },
        5 => Record::Dropped(body.u64()?),
        6 => Record::End,
        _ => Record::Unknown,
    })
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn u8(&mut self) -> Option<u8> {
        self.take().map(u8::from_le_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn text(self) -> String {
        String::from_utf8_lossy(self.0).into_owned()
    }
}
