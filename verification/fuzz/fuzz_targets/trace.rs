//! The trace reader: any file gives records and then an end or an error, however it is delivered.
#![no_main]

#[path = "../../../cli/src/trace/reader.rs"]
#[expect(dead_code, reason = "not every field is compared")]
mod reader;

use std::io::{self, Read};

use reader::{Error, Reader, Record};

const HEADER: &[u8; 24] = b"SLIMGTRC\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// Delivers one byte at a time, as a pipe may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

/// A line for each record, and how the file ended.
fn read(file: impl Read, len: usize) -> (Vec<String>, Result<(), String>) {
    let mut lines = Vec::new();
    let outcome = Reader::new(file).and_then(|mut reader| {
        while let Some(record) = reader.record()? {
            lines.push(describe(record));
            assert!(HEADER.len() + 3 * lines.len() <= len, "more records than the file can hold");
        }
        Ok(())
    });
    if let Err(Error::Cut(offset) | Error::Damaged(offset)) = outcome {
        assert!(offset < len as u64, "an error beyond the end of the file");
    }
    (lines, outcome.map_err(|error| error.to_string()))
}

fn describe(record: Record) -> String {
    match record {
        Record::Event(event) => {
            assert!(event.alignment.is_power_of_two());
            format!("{} {} {} {}", event.function, event.time, event.address, event.size)
        }
        Record::Stack { id, frames } => format!("stack {id} {frames:?}"),
        Record::Module(module) => format!("module {} {}", module.start, module.path),
        Record::Heap { id, name } => format!("heap {id} {name}"),
        Record::Dropped(count) => format!("dropped {count}"),
        Record::End => "end".into(),
        Record::Unknown => "unknown".into(),
    }
}

/// Turns buffers into records of an unknown kind. Their events come last, so a cut brings them forward.
fn without_buffers(file: &[u8]) -> Vec<u8> {
    const BUFFER: u8 = 8;
    let (mut file, mut at) = (file.to_vec(), HEADER.len());
    while let Some([kind, low, high]) = file.get_mut(at..at + 3) {
        *kind = if *kind == BUFFER { u8::MAX } else { *kind };
        at += 3 + usize::from(u16::from_le_bytes([*low, *high]));
    }
    file
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for file in [input, &[HEADER, input].concat()] {
        let whole = read(file, file.len());
        assert_eq!(read(Trickle(file), file.len()), whole);
        let file = without_buffers(file);
        let (whole, cut) = (read(&*file, file.len()), &file[..file.len() * 3 / 4]);
        assert!(whole.0.starts_with(&read(cut, cut.len()).0), "a cut file has other records");
    }
});
