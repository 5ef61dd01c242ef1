//! The files that `show` reads: traces and profiles, told apart by their first bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};

use super::reader::{Error, MAGIC, Reader, Record};
use crate::profile::reader::Profile;
use crate::text;

pub enum Input {
    Trace(Trace),
    Profile(Profile),
}

pub struct Trace {
    name: String,
    pub reader: Reader<Box<dyn BufRead>>,
}

pub fn open(path: &Path) -> Result<Input> {
    let name = path.display().to_string();
    let read = || -> Result<Input> {
        let mut file: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(path)?),
        };
        let mut start = Vec::new();
        file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_trace = start == MAGIC;
        let whole = Box::new(BufReader::with_capacity(1 << 16, io::Cursor::new(start).chain(file)));
        Ok(match is_trace {
            true => Input::Trace(Trace { name: name.clone(), reader: Reader::new(whole as _)? }),
            false => Input::Profile(Profile::read(whole)?),
        })
    };
    read().with_context(|| name.clone())
}

/// How a trace ended.
#[must_use]
pub struct Ending {
    name: String,
    problem: Option<Error>,
    has_marker: bool,
    dropped: u64,
}

impl Trace {
    /// Shows `visit` the events, and the records that they refer to.
    pub fn for_each(
        mut self,
        mut visit: impl FnMut(Record) -> io::Result<()>,
    ) -> io::Result<Ending> {
        let (mut has_marker, mut dropped) = (false, 0u64);
        let problem = loop {
            match self.reader.record() {
                Ok(Some(Record::Dropped(count))) => dropped = dropped.saturating_add(count),
                Ok(Some(Record::End)) => has_marker = true,
                Ok(Some(record)) => visit(record)?,
                Ok(None) => break None,
                Err(error) => break Some(error),
            }
        };
        Ok(Ending { name: self.name, problem, has_marker, dropped })
    }
}

impl Ending {
    pub fn report(self) -> Result<()> {
        if self.dropped != 0 {
            text::warn(format_args!("the recorder dropped {}", text::count(self.dropped, "event")));
        }
        match self.problem {
            Some(cut @ Error::Cut(_)) => text::warn(format_args!("{cut}; read up to there")),
            Some(error) => return Err(error).context(self.name),
            None if !self.has_marker => text::warn(
                "the trace has no end marker: the process did not reach exit(), or the file is cut short",
            ),
            None => {}
        }
        Ok(())
    }
}
