//! From the addresses of a running process to its modules. Their build ids are read from its memory, so they
//! are right for a file that has been replaced, or is in another mount namespace.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use object::Endianness;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use super::maps::{Mapping, Maps};
use super::process::Process;
use crate::symbols::{Build, Frame};

/// Linkers put the headers and the notes at the start of a file.
const HEADERS: u64 = 64 << 10;
/// How long the list of mappings is taken to hold, if it has the address and if not.
const FRESH: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(20)];

pub struct Modules {
    maps: Maps,
    read_at: Instant,
    /// By where its file starts: the bias of a module, and its build.
    known: HashMap<(u64, String), Option<(u64, Build)>>,
}

impl Modules {
    pub fn new(process: &Process) -> Self {
        Self { maps: Maps(process.maps.0.clone()), read_at: Instant::now(), known: HashMap::new() }
    }

    pub fn frame(&mut self, process: &Process, return_address: u64) -> Frame {
        let address = return_address.wrapping_sub(1);
        let has_code = self.maps.at(address).is_some_and(|mapping| mapping.access.contains('x'));
        if self.read_at.elapsed() > FRESH[usize::from(!has_code)] {
            let text = fs::read(process.folder.join("maps")).ok().filter(|_| !process.has_ended());
            text.inspect(|text| self.maps = Maps::parse(text));
            self.read_at = Instant::now();
        }
        self.in_module(process, address).unwrap_or(Frame { offset: address, ..Frame::default() })
    }

    fn in_module(&mut self, process: &Process, address: u64) -> Option<Frame> {
        let at = self.maps.position(address)?;
        let path = Some(&self.maps.0[at].path).filter(|path| path.starts_with('/'))?;
        let first = self.maps.0[..=at].iter().rfind(|it| it.path == *path && it.offset == 0)?;
        let known = self
            .known
            .entry((first.range.start, path.clone()))
            .or_insert_with(|| describe(process, first));
        let ((bias, build), path) =
            (known.clone()?, path.strip_suffix(" (deleted)").unwrap_or(path));
        Some(Frame {
            module: Some(path.into()),
            offset: address.wrapping_sub(bias),
            symbol: None,
            build,
        })
    }
}

fn describe(process: &Process, first: &Mapping) -> Option<(u64, Build)> {
    let bytes = process
        .bytes(first.range.start, HEADERS.min(first.range.end - first.range.start) as usize)
        .ok()?;
    let header = FileHeader64::<Endianness>::parse(&*bytes).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, &*bytes).ok()?;
    let loaded = segments.iter().find(|segment| segment.p_type(endian) == PT_LOAD)?;
    let bias = first
        .range
        .start
        .wrapping_sub(loaded.p_vaddr(endian))
        .wrapping_add(loaded.p_offset(endian));
    let notes = segments.iter().filter_map(|segment| segment.notes(endian, &*bytes).ok()?);
    let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
    let id =
        notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID);
    // Without a build id, only a file that is still the one which was loaded will do.
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .ok()
        .filter(|_| !first.path.ends_with(" (deleted)"));
    Some((bias, id.map_or(Build::LoadedBy(now.unwrap_or_default()), |note| Build::of(note.desc()))))
}
