//! Writes the trace file, with each heap, module and stack before the first event that needs it.

use core::fmt::Write;

use super::format::{self, HEADER_BYTES, PREFIX_BYTES};
use super::lane::BUFFER_BYTES;
use super::path::{self, Path};
use crate::inspect::stack::{self, KnownModule, Location, StackId};
use crate::log::{Escaped, Message};
use crate::os::file::Descriptor;
use crate::os::window::Window;
use crate::os::{clock, identity, probe, sandbox};
use crate::sys::{Errno, MappedVec};

static ZEROS: [u8; 1024] = [0; 1024];

pub(super) struct File {
    descriptor: Descriptor,
    fingerprint: u64,
    header: [u8; HEADER_BYTES],
    is_regular: bool,
    path: Path,
    /// The bytes in whole records.
    len: usize,
    /// The events that could not be written, and that the file doesn't tell of yet.
    unreported: u64,
    complained: bool,
    /// Part of a record could not be taken back, so no other may follow.
    is_torn: bool,
    /// The modules that a reader knows of at the end of the file.
    modules: MappedVec<&'static KnownModule>,
}

fn complain(action: &str, path: &[u8], error: Errno) {
    let (path, reason, number) = (Escaped(path), error.reason(), error.0);
    let _ = writeln!(
        Message::new(),
        "slimguard: can't {action} the trace file \"{path}\": {reason} (errno {number})"
    );
}

impl File {
    /// Starts this process's file, or says why that failed.
    pub(super) fn create(template: &[u8], forked: bool) -> Option<Self> {
        let mut path = Path::new();
        let opened = path::open(&mut path, template, forked);
        let descriptor = opened.map_err(|error| complain("open", path.get(), error)).ok()?;
        let header = format::header(identity::process_id(), clock::calendar());
        let mut file = Self {
            descriptor,
            fingerprint: descriptor.fingerprint().unwrap_or(0),
            header,
            is_regular: descriptor.is_regular(),
            path,
            len: 0,
            unreported: 0,
            complained: false,
            is_torn: false,
            modules: MappedVec::new(),
        };
        file.append([&header[..]]).map(|()| file)
    }

    /// Daemons close descriptors that they don't know, and then reuse the numbers.
    fn is_ours(&self, descriptor: Descriptor) -> bool {
        match descriptor.fingerprint() {
            Ok(found) => found == self.fingerprint,
            Err(Errno(libc::EBADF)) => false,
            // A sandbox is in the way.
            Err(_) => {
                self.len == 0 || descriptor.is_write_only() || self.has_our_header(descriptor)
            }
        }
    }

    fn has_our_header(&self, descriptor: Descriptor) -> bool {
        let start = Window::of_file(descriptor, 0, HEADER_BYTES);
        start
            .is_some_and(|start| probe::is_readable(start.as_ptr().addr()) && *start == self.header)
    }

    fn descriptor(&mut self) -> Result<Descriptor, Errno> {
        if !self.is_ours(self.descriptor) {
            let reopened = path::reopen(&self.path)?;
            if !self.is_ours(reopened) {
                reopened.close();
                return Err(Errno(libc::ESTALE));
            }
            self.descriptor = reopened;
        }
        Ok(self.descriptor)
    }

    /// Appends all of the parts, or nothing.
    fn append<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> Option<()> {
        if self.is_torn {
            return None;
        }
        let written = self.descriptor().and_then(|descriptor| {
            let written = descriptor.write_parts(parts);
            written.inspect_err(|_| self.is_torn = descriptor.truncate(self.len).is_err())
        });
        match written {
            Ok(len) => self.len += len,
            Err(_) if self.complained => {}
            Err(error) => {
                self.complained = true;
                complain("write", self.path.get(), error);
            }
        }
        written.ok().map(drop)
    }

    fn record(&mut self, kind: u8, body: &[&[u8]]) -> Option<()> {
        let prefix = format::prefix(kind, body.iter().map(|part| part.len()).sum());
        self.append([&prefix[..]].into_iter().chain(body.iter().copied()))
    }

    /// Appends records of events, and returns whether that worked.
    pub(super) fn events(&mut self, records: &[u8], count: u64) -> bool {
        let written = self.report_dropped().and_then(|()| self.append([records])).is_some();
        self.note_dropped(if written { 0 } else { count });
        written
    }

    pub(super) fn note_dropped(&mut self, count: u64) {
        self.unreported += count;
    }

    fn report_dropped(&mut self) -> Option<()> {
        if self.unreported != 0 {
            self.record(format::DROPPED, &[&self.unreported.to_le_bytes()])?;
            self.unreported = 0;
        }
        Some(())
    }

    pub(super) fn end(&mut self) {
        let _ = self.report_dropped().and_then(|()| self.record(format::END, &[]));
    }

    /// A buffer that is part of the file, so that the events in it outlive the process.
    pub(super) fn buffer(&mut self) -> Option<Window> {
        if !self.is_regular {
            return None;
        }
        let (start, prefix) =
            (self.len + PREFIX_BYTES, format::prefix(format::BUFFER, BUFFER_BYTES));
        let body = core::iter::repeat_n(&ZEROS[..], BUFFER_BYTES / ZEROS.len());
        self.append([&prefix[..]].into_iter().chain(body))?;
        Window::of_file(self.descriptor, start, BUFFER_BYTES)
    }

    pub(super) fn heap(&mut self, id: u32, name: &str) -> Option<()> {
        self.record(format::HEAP, &[&id.to_le_bytes(), name.as_bytes()])
    }

    pub(super) fn stack(&mut self, id: StackId) -> Option<()> {
        const FRAMES_AT: usize = PREFIX_BYTES + 4;
        let mut record = [0; FRAMES_AT + 8 * stack::MAX_DEPTH];
        stack::locations(id).try_for_each(|location| self.module(location))?;
        let frames = stack::frames(id);
        record[..PREFIX_BYTES]
            .copy_from_slice(&format::prefix(format::STACK, 4 + 8 * frames.len()));
        record[PREFIX_BYTES..FRAMES_AT].copy_from_slice(&id.0.to_le_bytes());
        for (bytes, frame) in record[FRAMES_AT..].chunks_exact_mut(8).zip(frames) {
            bytes.copy_from_slice(&frame.wrapping_sub(1).to_le_bytes());
        }
        self.append([record.get(..FRAMES_AT + 8 * frames.len())?])
    }

    /// Makes sure that a reader takes a frame to be in its own module, and in no earlier one.
    fn module(&mut self, Location { instruction, module }: Location) -> Option<()> {
        let written = self.modules.iter().find(|old| old.contains(instruction));
        if written.map(|old| old.id) == module.map(|module| module.id) {
            return Some(());
        }
        let (mut path, mut addresses) =
            (Path::new(), [0, instruction, instruction.saturating_add(1)]);
        if let Some(module) = module {
            if path::absolute(&mut path, module.path).is_err() {
                path = Path::new();
            }
            addresses = [module.bias, module.start, module.end];
            self.record(format::BUILD, &[&module.seen.0.to_le_bytes(), module.build_id])?;
        }
        let [bias, start, end] = addresses.map(usize::to_le_bytes);
        self.record(format::MODULE, &[&bias, &start, &end, path.get()])?;
        self.modules.retain(|old| old.end <= addresses[1] || addresses[2] <= old.start);
        module.map_or(Some(()), |module| self.modules.push(module))
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if sandbox::allows(&[libc::SYS_close]) && self.is_ours(self.descriptor) {
            self.descriptor.close();
        }
    }
}
