//! What an ELF file says of its symbols, its build and the files that go with it.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::gimli::{EndianSlice, NativeEndian, Reader};
use object::{Object as _, ObjectSection, ObjectSymbol, ReadRef};

use super::Build;

/// The most that a compressed table of symbols may unpack to.
const LARGEST_TABLE: u64 = 256 << 20;

/// Start, size and name. Sizes keep a stripped function from taking its neighbour's name.
pub type Symbol = (u64, u64, String);

type Object<'a> = object::File<'a, &'a object::ReadCache<File>>;

/// Opens nothing but a regular file, since a log can name any path.
pub fn parse<T>(path: &Path, read: impl FnOnce(&Object) -> T) -> Option<T> {
    let data = object::ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
    Some(read(&object::File::parse(&data).ok()?))
}

/// A supplement in DWARF 5's form has a checksum in place of a build id.
pub fn build_of(file: &Object) -> Build {
    let checksum = || debug_sup(file).filter(|it| it.0).map(|(.., checksum)| checksum);
    file.build_id().ok().flatten().map(Build::of).or_else(checksum).unwrap_or_default()
}

pub fn symbols_of<'a, R: ReadRef<'a>>(file: &object::File<'a, R>) -> Vec<Symbol> {
    (file.symbols().chain(file.dynamic_symbols()))
        .filter(|symbol| symbol.is_definition() && symbol.size() != 0)
        .filter_map(|s| Some((s.address(), s.size(), s.name().ok()?.to_owned())))
        .collect()
}

/// The symbols that a stripped file keeps in `.gnu_debugdata`, as an ELF file in xz.
pub fn mini_debug_info(file: &Object) -> Option<Vec<Symbol>> {
    let (packed, mut bytes) = (file.section_by_name(".gnu_debugdata")?.data().ok()?, Vec::new());
    lzma_rust2::XzReader::new(packed, false).take(LARGEST_TABLE).read_to_end(&mut bytes).ok()?;
    Some(symbols_of(&object::File::parse(&*bytes).ok()?))
}

/// The path and the build of the file into which dwz moved what several debug files share.
pub fn supplement_of(file: &Object) -> Option<(PathBuf, Build)> {
    let gnu = file
        .gnu_debugaltlink()
        .ok()
        .flatten()
        .map(|(path, id)| (OsStr::from_bytes(path).into(), Build::of(id)));
    gnu.or_else(|| debug_sup(file).filter(|it| !it.0).map(|(_, path, checksum)| (path, checksum)))
}

/// After a version, `.debug_sup` has whether this file is itself the supplement, the path of that, and its checksum.
fn debug_sup(file: &Object) -> Option<(bool, PathBuf, Build)> {
    let section = file.section_by_name(".debug_sup")?.uncompressed_data().ok()?;
    let [_, _, is_supplement, rest @ ..] = &*section else { return None };
    let path = CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    let mut rest = EndianSlice::new(&rest[path.len() + 1..], NativeEndian);
    let len = rest.read_uleb128().ok()?;
    Some((
        *is_supplement != 0,
        OsStr::from_bytes(path).into(),
        Build::of(rest.get(..len as usize)?),
    ))
}
